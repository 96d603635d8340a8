package definitions

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"runnel/internal/storage/journal"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// sample has a snapshot, and then a put, a replacement and a deletion.
func sample(t testing.TB) (*memfs.FS, map[string][]byte) {
	fsys := memfs.New()
	s, _ := open(t, fsys)
	must(t, errors.Join(s.Put("first", []byte("1")), s.Put("second", []byte("stale")), s.Put("deleted", nil)))
	s.SkipTo(10)
	must(t, errors.Join(s.Repair(), s.Put("third", []byte("3")), s.Put("second", []byte("2")), s.Delete("deleted")))
	return fsys, contents(s)
}

func flipText(text string) func([]byte) []byte {
	return func(file []byte) []byte { return vfstest.Flip(bytes.Index(file, []byte(text)))(file) }
}

func TestGoldenBytes(t *testing.T) {
	fsys, _ := sample(t)
	_, found, err := journal.Open(fsys, paths[0])
	must(t, err)
	vfstest.Golden(t, "entries.hex", bytes.Join(found.Entries, nil))
}

func TestHarmAtAnyByteOfOneCopyLosesNothing(t *testing.T) {
	t.Parallel()
	original, want := sample(t)
	used := len(bytes.TrimRight(vfstest.Read(t, original, paths[0]), "\x00"))
	for position := range used + 1 {
		for i, harm := range []func([]byte) []byte{vfstest.Flip(position), vfstest.Zero(position, 4096), vfstest.Cut(position)} {
			fsys := original.Clone()
			vfstest.Edit(t, fsys, paths[position%2], harm)
			if s, report := open(t, fsys); !same(contents(s), want) || !report.Trusted || s.Sequence() != 13 {
				t.Fatalf("harm %d at byte %d: found %q, %+v", i, position, contents(s), report)
			}
		}
	}
}

func TestDamagedCopyIsReportedKeptAndRepaired(t *testing.T) {
	edit := func(change func([]byte) []byte) func(*memfs.FS, string) {
		return func(fsys *memfs.FS, path string) { vfstest.Edit(t, fsys, path, change) }
	}
	for name, c := range map[string]struct {
		harm    func(fsys *memfs.FS, path string)
		problem string
		copies  int
	}{
		"zeroed":      {edit(vfstest.Zero(0, 4096)), "damaged", 1},
		"flipped":     {edit(flipText("first")), "damaged", 1},
		"emptied":     {edit(vfstest.Cut(0)), "damaged", 0},
		"tail zeroed": {edit(func(file []byte) []byte { return vfstest.Zero(bytes.Index(file, []byte("third")), 4096)(file) }), "out of date", 1},
		"missing":     {func(fsys *memfs.FS, path string) { must(t, fsys.Remove(path)) }, "missing", 0},
		"unreadable":  {func(fsys *memfs.FS, path string) { must(t, fsys.SetUnreadable(path, 0, 512)) }, "damaged", 1},
	} {
		for _, path := range paths {
			t.Run(name, func(t *testing.T) {
				fsys, want := sample(t)
				c.harm(fsys, path)
				s, report := open(t, fsys)
				if len(report.Problems) != 1 || !strings.HasPrefix(report.Problems[0], path+": "+c.problem) || !report.Trusted {
					t.Errorf("%+v", report)
				}
				cuts, _ := vfstest.Crashes(fsys, vfstest.Rand(1), func() { must(t, s.Repair()) })
				for _, cut := range cuts {
					if after, _ := open(t, cut); !same(contents(after), want) {
						t.Fatalf("a cut during Repair left %q", contents(after))
					}
				}
				if kept, _ := fsys.List("data/damaged"); len(kept) != c.copies {
					t.Errorf("kept aside: %v", kept)
				}
				wantMirrored(t, fsys, want)
				must(t, s.Put("more", nil))
				wantSound(t, fsys, contents(s))
			})
		}
	}
}

func TestTwoDamagedCopiesAreMergedButNotTrusted(t *testing.T) {
	fsys, want := sample(t)
	vfstest.Edit(t, fsys, paths[0], flipText("first"))
	vfstest.Edit(t, fsys, paths[1], flipText("third"))
	if s, report := open(t, fsys); !same(contents(s), want) || report.Trusted || len(report.Problems) != 2 {
		t.Errorf("found %q, %+v", contents(s), report)
	}
}

func TestOldCopyNeitherRevivesKeysNorEarnsTrust(t *testing.T) {
	fsys, _ := sample(t)
	old := vfstest.Read(t, fsys, paths[1])
	s, _ := open(t, fsys)
	must(t, s.Delete("first"))
	s.SkipTo(20)
	must(t, s.Repair()) // compacts the deletion away
	vfstest.Write(t, fsys, paths[1], old)
	vfstest.Edit(t, fsys, paths[0], vfstest.Flip(0))
	if after, report := open(t, fsys); !same(contents(after), contents(s)) || report.Trusted {
		t.Errorf("found %q, %+v", contents(after), report)
	}
}

func FuzzOpen(f *testing.F) {
	snapshot, item := entry{kind: kindSnapshot, sequence: 2, count: 1}, entry{kind: kindItem, sequence: 2, key: "k", value: []byte("v")}
	f.Add(fmt.Appendf(nil, "%s|%s", snapshot.encode(), item.encode()), entry{kind: kindDelete, sequence: 3, key: "k"}.encode())
	f.Fuzz(func(t *testing.T, a, b []byte) {
		fsys := memfs.New()
		must(t, fsys.Mkdir(dir))
		for i, entries := range [][]byte{a, b} {
			file, _, err := journal.Open(fsys, paths[i])
			must(t, err)
			must(t, file.Rewrite(bytes.Split(entries, []byte("|"))))
		}
		s, _ := open(t, fsys)
		if s.Sequence() == math.MaxUint64 {
			return // no real store gets that far
		}
		must(t, s.Repair())
		must(t, s.Put("k", []byte("new")))
		wantSound(t, fsys, contents(s))
		wantMirrored(t, fsys, contents(s))
	})
}
