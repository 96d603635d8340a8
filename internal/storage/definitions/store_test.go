package definitions

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

const dir = "data"

var (
	must  = vfstest.Must
	paths = [2]string{"data/definitions.a", "data/definitions.b"}
)

func open(t testing.TB, fsys *memfs.FS) (*Store, Report) {
	t.Helper()
	s, report, err := Open(fsys, dir)
	must(t, err)
	return s, report
}

func contents(s *Store) map[string][]byte { return maps.Collect(s.All()) }
func same(a, b map[string][]byte) bool    { return maps.EqualFunc(a, b, bytes.Equal) }

func wantSound(t *testing.T, fsys *memfs.FS, want map[string][]byte) {
	t.Helper()
	if s, report := open(t, fsys); !same(contents(s), want) || !report.Trusted || len(report.Problems) > 0 {
		t.Fatalf("found %.8q, %+v\nwant  %.8q", contents(s), report, want)
	}
}

// wantMirrored checks that each copy alone holds the map after a power cut.
func wantMirrored(t *testing.T, fsys *memfs.FS, want map[string][]byte) {
	t.Helper()
	for seed, path := range paths {
		cut := fsys.PowerCut(vfstest.Rand(seed))
		must(t, cut.Remove(path))
		if s, report := open(t, cut); !same(contents(s), want) {
			t.Fatalf("without %s: found %.8q, %+v\nwant %.8q", path, contents(s), report, want)
		}
	}
}

func TestFreshFolderIsUntrustedUntilRepaired(t *testing.T) {
	fsys := memfs.New()
	s, report := open(t, fsys)
	if report.Trusted || len(report.Problems) > 0 || s.Sequence() != 0 || fsys.UsedBytes() != 0 {
		t.Errorf("%+v, sequence %d, %d bytes used", report, s.Sequence(), fsys.UsedBytes())
	}
	must(t, s.Repair())
	wantSound(t, fsys, nil)

	writes := fsys.Counts().Writes
	s, _ = open(t, fsys)
	must(t, s.Repair())
	if fsys.Counts().Writes != writes || fsys.OpenFiles() != 0 {
		t.Errorf("a second Repair wrote, or left %d files open", fsys.OpenFiles())
	}
}

func TestChangesAreKeptAndListedByKey(t *testing.T) {
	fsys := memfs.New()
	s, _ := open(t, fsys)
	value := []byte("1")
	must(t, errors.Join(s.Put("z", value), s.Put("", nil), s.Put("m", value), s.Put("gone", value)))
	value[0] = '2'
	must(t, errors.Join(s.Put("m", value), s.Delete("gone"), s.Delete("never there")))

	reopened, _ := open(t, fsys)
	for _, s := range []*Store{s, reopened} {
		var got string
		for key, value := range s.All() {
			got += fmt.Sprintf("%s=%s ", key, value)
		}
		if got != "= m=2 z=1 " || s.Sequence() != 6 {
			t.Errorf("got %q, sequence %d", got, s.Sequence())
		}
	}
}

func TestSequenceSurvivesCompactionAndRestarts(t *testing.T) {
	fsys := memfs.New()
	s, _ := open(t, fsys)
	s.SkipTo(1000)
	s.SkipTo(5)
	must(t, s.Repair())
	s, _ = open(t, fsys)
	for range 300 {
		must(t, errors.Join(s.Put("key", []byte("value")), s.Delete("key")))
	}
	if s, _ = open(t, fsys); s.Sequence() != 1600 || fsys.UsedBytes() != 3*4096 {
		t.Errorf("sequence %d, %d bytes used", s.Sequence(), fsys.UsedBytes())
	}
}

func TestPutCostsTheSameAtAnySize(t *testing.T) {
	t.Parallel()
	const puts, entryBytes = 3000, 64
	fsys := memfs.New()
	s, _ := open(t, fsys)
	for i := range puts {
		must(t, s.Put(fmt.Sprint("queue-", i), make([]byte, 39)))
	}
	if counts := fsys.Counts(); counts.WrittenBytes > 2*puts*entryBytes*5 || counts.Syncs > 2*puts+20 {
		t.Errorf("%+v", counts)
	}
}

func TestFailedChangeLeavesNoTrace(t *testing.T) {
	for name, change := range map[string]func(s *Store) error{
		"new key":    func(s *Store) error { return s.Put("new", []byte("x")) },
		"replace":    func(s *Store) error { return s.Put("old", []byte("x")) },
		"compacting": func(s *Store) error { return s.Put("new", make([]byte, 5000)) },
		"delete":     func(s *Store) error { return s.Delete("old") },
	} {
		t.Run(name, func(t *testing.T) {
			for n, failed := 0, true; failed; n++ {
				fsys := memfs.New()
				s, _ := open(t, fsys)
				must(t, s.Put("old", []byte("value")))
				before := contents(s)
				stop := vfstest.FailNth(fsys, n, syscall.EIO)
				err := change(s)
				failed = stop()
				if (err != nil) != same(contents(s), before) || s.Sequence() < 2 {
					t.Fatalf("operation %d: error %v, map %.8q, sequence %d", n, err, contents(s), s.Sequence())
				}
				wantSound(t, fsys, contents(s))
				must(t, s.Put("later", nil))
				wantMirrored(t, fsys, contents(s))
			}
		})
	}
}

func TestDeleteFailsOnlyIfBothCopiesDo(t *testing.T) {
	for failing, wantErr := range map[string]error{"definitions.b": nil, "definitions": syscall.EIO} {
		fsys := memfs.New()
		s, _ := open(t, fsys)
		must(t, errors.Join(s.Put("x", nil), s.Put("y", nil)))
		fsys.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpWrite && strings.Contains(op.Path, failing) {
				return syscall.EIO
			}
			return nil
		})
		err, putErr := s.Delete("x"), s.Put("z", nil)
		if _, kept := contents(s)["x"]; !errors.Is(err, wantErr) || kept != (err != nil) || putErr == nil {
			t.Errorf("with %s failing: Delete %v, kept %v, Put %v", failing, err, kept, putErr)
		}
		wantSound(t, fsys, contents(s))
	}
}

func TestDeleteWorksOnAFullDisk(t *testing.T) {
	for name, harm := range map[string]func(fsys *memfs.FS){
		"after a failed Put":  func(*memfs.FS) {},
		"with a damaged copy": func(fsys *memfs.FS) { vfstest.Edit(t, fsys, paths[0], vfstest.Zero(0, 100)) },
		"with both copies torn": func(fsys *memfs.FS) {
			vfstest.Edit(t, fsys, paths[0], vfstest.Flip(4000))
			vfstest.Edit(t, fsys, paths[1], vfstest.Flip(4000))
		},
	} {
		t.Run(name, func(t *testing.T) {
			fsys := memfs.New()
			s, _ := open(t, fsys)
			for i := range 30 {
				must(t, s.Put(fmt.Sprint("queue-", i), make([]byte, 75)))
			}
			harm(fsys)
			vfstest.Fill(fsys)
			s, _ = open(t, fsys)
			if err := s.Put("large", make([]byte, 5000)); !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("Put on a full disk: %v", err)
			}
			for key := range s.All() {
				must(t, s.Delete(key))
			}
			if s, report := open(t, fsys.PowerCut(vfstest.Rand(1))); len(contents(s)) != 0 || !report.Trusted {
				t.Errorf("found %.8q, %+v", contents(s), report)
			}
		})
	}
}

func TestPowerCutAtEveryOperation(t *testing.T) {
	t.Parallel()
	for seed := range 8 {
		fsys, rng := memfs.New(), vfstest.Rand(seed)
		s, _ := open(t, fsys)
		for step := range 30 {
			before, sequence := contents(s), s.Sequence()
			key, value := fmt.Sprint(rng.IntN(5)), bytes.Repeat([]byte{byte(step)}, rng.IntN(700))
			cuts, kills := vfstest.Crashes(fsys, rng, func() {
				if step%4 == 3 {
					must(t, s.Delete(key))
				} else {
					must(t, s.Put(key, value))
				}
			})
			for _, cut := range cuts {
				after, report := open(t, cut)
				if !same(contents(after), before) && !same(contents(after), contents(s)) ||
					len(report.Problems) > 0 || !report.Trusted && sequence > 0 || after.Sequence() < sequence {
					t.Fatalf("seed %d, step %d: found %.4q, %+v", seed, step, contents(after), report)
				}
			}
			wantMirrored(t, fsys, contents(s))

			if crashes := slices.Concat(cuts, kills); len(crashes) > 0 && rng.IntN(3) == 0 {
				fsys = crashes[rng.IntN(len(crashes))]
				s, _ = open(t, fsys)
				cuts, _ = vfstest.Crashes(fsys, rng, func() { must(t, s.Repair()) })
				for _, cut := range cuts {
					if after, report := open(t, cut); len(report.Problems) > 0 || after.Sequence() < sequence {
						t.Fatalf("seed %d, step %d, during Repair: %+v", seed, step, report)
					}
				}
				wantMirrored(t, fsys, contents(s))
			}
		}
	}
}
