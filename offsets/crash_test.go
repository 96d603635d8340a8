package offsets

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

const absent = -1

// history holds, for each tag, the values that a power cut may leave, newest last.
type history map[string][]int64

func offsetOf(f *File, tag string) int64 {
	if bookmark, found := f.Get(tag); found {
		return bookmark.Offset
	}
	return absent
}

func (h history) settle(f *File) {
	for tag := range h {
		h[tag] = []int64{offsetOf(f, tag)}
	}
}

func (h history) violation(f *File) error {
	for tag, allowed := range h {
		if got := offsetOf(f, tag); !slices.Contains(allowed, got) {
			return fmt.Errorf("tag %.8q is at %d, want one of %v", tag, got, allowed)
		}
	}
	return nil
}

func TestPowerCutAtEveryOperation(t *testing.T) {
	t.Parallel()
	for seed := range 10 {
		fsys, rng := memfs.New(), vfstest.Rand(seed)
		f, h := openSound(t, fsys), history{}
		var tags []string
		for i := range 8 {
			tags = append(tags, fmt.Sprint(i, strings.Repeat("x", rng.IntN(32*i+1))))
			h[tags[i]] = []int64{absent}
		}
		for step := range int64(100) {
			tag, choice := tags[rng.IntN(len(tags))], rng.IntN(10)
			synced := choice == 0 && f.dirty
			cuts, kills := vfstest.Crashes(fsys, rng, func() {
				switch {
				case choice == 0:
					must(t, f.Sync())
				case choice < 4:
					must(t, f.Delete(tag))
				default:
					put(t, f, tag, step)
				}
			})
			h[tag] = append(h[tag], offsetOf(f, tag))
			for _, cut := range cuts {
				if err := h.violation(openSound(t, cut)); err != nil {
					t.Fatalf("seed %d, step %d: %v", seed, step, err)
				}
			}
			wantStored(t, fsys, f)
			if len(cuts) == 0 {
				continue
			}
			switch rng.IntN(12) {
			case 0:
				fsys = cuts[rng.IntN(len(cuts))]
				f = openSound(t, fsys)
				h.settle(f)
			case 1:
				fsys = kills[rng.IntN(len(kills))]
				f = openSound(t, fsys)
			default:
				if synced {
					h.settle(f)
				}
			}
		}
	}
}

func TestAnyFailureIsMadeGood(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 250)
	for n, failed := 0, true; failed; n++ {
		fsys := memfs.New()
		f := openSound(t, fsys)
		stop := vfstest.FailNth(fsys, n, syscall.EIO)
		for i := range 7 {
			_ = f.Put(Bookmark{Tag: fmt.Sprint(i, long), Offset: 1}) // kept in memory whatever happens
			_ = f.Delete(fmt.Sprint(i-4, long))
			if f.Put(Bookmark{Tag: "busy", Offset: int64(i)}) == nil {
				wantStored(t, fsys, f)
			}
			if i%2 == 0 && f.Sync() == nil {
				wantStored(t, fsys.PowerCut(vfstest.Rand(n)), f)
			}
		}
		failed = stop()
		must(t, f.Close())
		wantDurable(t, fsys, f)
		if len(f.List()) != 5 || fsys.OpenFiles() != 0 {
			t.Fatalf("operation %d: %d bookmarks, %d files open", n, len(f.List()), fsys.OpenFiles())
		}
	}
}

func TestFullDiskStopsOnlyNewTagsWithoutRoom(t *testing.T) {
	fsys := memfs.New()
	f := openSound(t, fsys)
	put(t, f, "known", 0)
	vfstest.Fill(fsys)
	for i := range 24 {
		put(t, f, fmt.Sprint(i), 1)
	}
	if err := f.Put(Bookmark{Tag: "no room", Offset: 7}); !errors.Is(err, syscall.ENOSPC) || offsetOf(f, "no room") != 7 {
		t.Fatalf("error %v, offset %d", err, offsetOf(f, "no room"))
	}
	for offset := range int64(20) {
		put(t, f, "known", offset)
		if err := f.Sync(); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("Sync with a bookmark in memory only: %v", err)
		}
		if got := offsetOf(openSound(t, fsys.PowerCut(vfstest.Rand(int(offset)))), "known"); got != offset {
			t.Fatalf("stored %d, want %d", got, offset)
		}
	}
	fsys.SetCapacity(1 << 20)
	must(t, f.Sync())
	wantDurable(t, fsys, f)
}

func TestFailuresAreMadeGoodOnAFullDisk(t *testing.T) {
	for n, failed := 0, true; failed; n++ {
		fsys := memfs.New()
		f := openSound(t, fsys)
		put(t, f, "old", 1)
		must(t, f.Sync())
		vfstest.Fill(fsys)
		stop := vfstest.FailNth(fsys, n, syscall.EIO)
		_, _, _ = f.Put(Bookmark{Tag: "new", Offset: 1}), f.Delete("old"), f.Sync()
		failed = stop()

		put(t, f, "new", 2)
		if got := offsetOf(openSound(t, fsys), "new"); got != 2 {
			t.Fatalf("operation %d: stored %d", n, got)
		}
		must(t, f.Sync())
		wantDurable(t, fsys, f)
	}
}
