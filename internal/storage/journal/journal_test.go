package journal

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

const path = "journal"

var must = vfstest.Must

// list is a journal's owner whose state is simply all entries.
type list struct {
	*Journal
	found   Contents
	entries []string
}

func openList(t testing.TB, fsys *memfs.FS) *list {
	t.Helper()
	j, contents, err := Open(fsys, path)
	must(t, err)
	l := &list{Journal: j, found: contents}
	for _, entry := range contents.Entries {
		l.entries = append(l.entries, string(entry))
	}
	return l
}

func (l *list) add(entry string) error {
	all := append(slices.Clone(l.entries), entry)
	err := l.Append([]byte(entry), func() [][]byte { return asBytes(all...) })
	if err == nil {
		l.entries = all
	}
	return err
}

func asBytes(entries ...string) (out [][]byte) {
	for _, entry := range entries {
		out = append(out, []byte(entry))
	}
	return out
}

func wantClean(t *testing.T, fsys *memfs.FS, want []string) {
	t.Helper()
	if l := openList(t, fsys); !slices.Equal(l.entries, want) || l.found.Torn || l.found.Damaged {
		t.Fatalf("found %.20q (torn %v, damaged %v), want %.20q", l.entries, l.found.Torn, l.found.Damaged, want)
	}
}

func TestMissingFileIsEmptyAndOpenWritesNothing(t *testing.T) {
	fsys := memfs.New()
	l := openList(t, fsys)
	must(t, l.Sync())
	if entries, _ := fsys.List("."); !l.found.Missing || l.found.Damaged || len(l.entries)+len(entries) != 0 {
		t.Errorf("found %+v, folder %v", l.found, entries)
	}
}

func TestEntriesOfAnyBytesComeBack(t *testing.T) {
	fsys := memfs.New()
	l := openList(t, fsys)
	for _, entry := range []string{"first", "", "\x00\x00", "\xF4\xF5\xF6\xF7\xF8\x75", strings.Repeat("\xF7", 9000)} {
		must(t, l.add(entry))
		wantClean(t, fsys, l.entries)
	}
	if fsys.OpenFiles() != 0 {
		t.Errorf("%d files left open", fsys.OpenFiles())
	}
}

func TestAppendIsOneWriteAndOneSync(t *testing.T) {
	fsys := memfs.New()
	l := openList(t, fsys)
	must(t, l.add("first"))
	before := fsys.Counts()
	must(t, l.add("second"))
	after := fsys.Counts()
	if after.Writes != before.Writes+1 || after.Syncs != before.Syncs+1 || after.DirSyncs != before.DirSyncs || fsys.UsedBytes() != blockBytes {
		t.Errorf("from %+v to %+v, %d bytes used", before, after, fsys.UsedBytes())
	}
}

func TestCompactionBoundsBothSizeAndWork(t *testing.T) {
	const appends = 2000
	entry := []byte(strings.Repeat("x", 39))
	for name, c := range map[string]struct {
		live     func(i int) int
		maxBytes int64
	}{
		"constant state": {func(int) int { return 1 }, blockBytes},
		"growing state":  {func(i int) int { return i + 1 }, appends*50 + 2*blockBytes},
	} {
		fsys := memfs.New()
		l := openList(t, fsys)
		for i := range appends {
			must(t, l.Append(entry, func() [][]byte { return slices.Repeat([][]byte{entry}, c.live(i)) }))
		}
		if written := fsys.Counts().WrittenBytes; written > appends*50*6 || fsys.UsedBytes() > c.maxBytes {
			t.Errorf("%s: wrote %d bytes, uses %d", name, written, fsys.UsedBytes())
		}
	}
}

func TestFullDiskLeavesTheSpareRoomUsable(t *testing.T) {
	fsys := memfs.New()
	l := openList(t, fsys)
	must(t, l.add("first"))
	vfstest.Fill(fsys)
	if err := l.add(strings.Repeat("x", 5000)); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("an entry that cannot fit: %v", err)
	}
	for l.add("small") == nil {
		wantClean(t, fsys, l.entries)
	}
	if len(l.entries) < 250 {
		t.Errorf("only %d entries fitted", len(l.entries))
	}
	wantClean(t, fsys.PowerCut(vfstest.Rand(1)), l.entries)
	fsys.SetCapacity(1 << 20)
	must(t, l.add("room again"))
	wantClean(t, fsys, l.entries)
}

func TestTornFileIsMendedOnAFullDisk(t *testing.T) {
	fsys := memfs.New()
	l := openList(t, fsys)
	must(t, l.add("first"))
	must(t, l.add(strings.Repeat("x", 600)))
	vfstest.Edit(t, fsys, path, vfstest.Zero(512, 1024))
	vfstest.Fill(fsys)
	must(t, openList(t, fsys).add("second"))
	wantClean(t, fsys, []string{"first", "second"})
}

func TestFailedAppendDoesNotComeBack(t *testing.T) {
	for name, c := range map[string]struct {
		earlier []string
		entry   string
	}{
		"creating":   {nil, "new"},
		"in place":   {[]string{"first"}, "new"},
		"growing":    {[]string{strings.Repeat("x", 3000)}, strings.Repeat("n", 2000)},
		"compacting": {[]string{"first"}, strings.Repeat("n", 4000)},
	} {
		t.Run(name, func(t *testing.T) {
			for n, failed := 0, true; failed; n++ {
				fsys := memfs.New()
				for _, entry := range c.earlier {
					must(t, openList(t, fsys).add(entry))
				}
				l := openList(t, fsys)
				stop := vfstest.FailNth(fsys, n, syscall.EIO)
				_ = l.add(c.entry) // l.entries records the verdict
				failed = stop()
				wantClean(t, fsys.Clone(), l.entries)
				must(t, l.add("later"))
				wantClean(t, fsys.PowerCut(vfstest.Rand(n)), l.entries)
			}
		})
	}
}

func TestFileThatVanishesInUseIsRewritten(t *testing.T) {
	for name, harm := range map[string]func(*memfs.FS){
		"removed": func(fsys *memfs.FS) { must(t, fsys.Remove(path)) },
		"emptied": func(fsys *memfs.FS) { vfstest.Write(t, fsys, path, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			fsys := memfs.New()
			l := openList(t, fsys)
			must(t, l.add("first"))
			harm(fsys)
			must(t, l.add("second"))
			wantClean(t, fsys, []string{"first", "second"})
		})
	}
}

func TestPowerCutAtEveryOperation(t *testing.T) {
	var torn int
	for seed := range 25 {
		fsys, rng := memfs.New(), vfstest.Rand(seed)
		l := openList(t, fsys)
		for step := range 14 {
			before := l.entries
			entry := fmt.Sprint(step, strings.Repeat("x", rng.IntN(1200)))
			cuts, kills := vfstest.Crashes(fsys, rng, func() { must(t, l.add(entry)) })
			for _, cut := range cuts {
				after := openList(t, cut)
				if after.found.Damaged || !slices.Equal(after.entries, before) && !slices.Equal(after.entries, l.entries) {
					t.Fatalf("seed %d, step %d: %d entries, damaged %v", seed, step, len(after.entries), after.found.Damaged)
				}
				if after.found.Torn {
					torn++
					must(t, after.add("more"))
					wantClean(t, cut, after.entries)
				}
			}
			wantClean(t, fsys.PowerCut(rng), l.entries)
			// Go on from a crash, so that the next cuts hit unsettled state.
			if crashes := slices.Concat(cuts, kills); rng.IntN(3) == 0 {
				fsys = crashes[rng.IntN(len(crashes))]
				l = openList(t, fsys)
				must(t, l.Sync())
			}
		}
	}
	if torn == 0 {
		t.Error("no cut tore an entry")
	}
}

func TestAppendSettlesWhatAKilledProcessLeft(t *testing.T) {
	for seed := range 40 {
		fsys, rng := memfs.New(), vfstest.Rand(seed)
		if seed%2 == 0 {
			must(t, openList(t, fsys).add("first"))
		}
		_, kills := vfstest.Crashes(fsys, rng, func() { must(t, openList(t, fsys).add(strings.Repeat("x", 700))) })
		fsys = kills[len(kills)-1]
		l := openList(t, fsys)
		cuts, _ := vfstest.Crashes(fsys, rng, func() { must(t, l.add("next")) })
		for _, cut := range cuts {
			if openList(t, cut).found.Damaged {
				t.Fatalf("seed %d: a power cut looks like damage", seed)
			}
		}
		wantClean(t, fsys.PowerCut(rng), l.entries)
	}
}
