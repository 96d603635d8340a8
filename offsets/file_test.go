package offsets

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

const path = "stream/bookmarks"

var must = vfstest.Must

// openSound fails the test if the file is damaged.
func openSound(t testing.TB, fsys *memfs.FS) *File {
	t.Helper()
	f, err := Open(path, vfs.On(fsys, Options{OnDamage: func(err error) { t.Fatalf("unexpected damage: %v", err) }}))
	must(t, err)
	return f
}

func put(t testing.TB, f *File, tag string, offset int64) {
	t.Helper()
	must(t, f.Put(Bookmark{Tag: tag, Offset: offset}))
}

// wantStored checks that a fresh look at fsys finds what f has in memory.
func wantStored(t *testing.T, fsys *memfs.FS, f *File) {
	t.Helper()
	if got, want := openSound(t, fsys).List(), f.List(); !slices.Equal(got, want) {
		t.Fatalf("stored %.12v\nwant   %.12v", got, want)
	}
}

func wantDurable(t *testing.T, fsys *memfs.FS, f *File) {
	t.Helper()
	for seed := range 8 {
		wantStored(t, fsys.PowerCut(vfstest.Rand(seed)), f)
	}
}

func fileBytes(t *testing.T, fsys *memfs.FS) int { return len(vfstest.Read(t, fsys, path)) }

func TestNothingIsMadeBeforeTheFirstPut(t *testing.T) {
	fsys := memfs.New()
	f := openSound(t, fsys)
	must(t, errors.Join(f.Delete("absent"), f.Sync(), f.Close()))
	if _, found := f.Get("absent"); found || fsys.UsedBytes() != 0 || fsys.Counts() != (memfs.Counts{}) {
		t.Errorf("found %v, %d bytes used, %+v", found, fsys.UsedBytes(), fsys.Counts())
	}
}

func TestTagsOfEveryLengthComeBackInOrderOfUse(t *testing.T) {
	fsys, rng := memfs.New(), vfstest.Rand(1)
	f := openSound(t, fsys)
	var want []Bookmark
	for _, i := range rng.Perm(maxTagBytes) {
		want = append(want, Bookmark{Tag: strings.Repeat("\x00\xFFé", 64)[:i+1], Offset: int64(rng.Uint64()), Pinned: i%2 == 0, Acknowledged: i%3 == 0})
		must(t, f.Put(want[len(want)-1]))
	}
	must(t, f.Close())

	f = openSound(t, fsys)
	must(t, errors.Join(f.Put(want[0]), f.Delete(want[1].Tag)))
	want = append(want[2:], want[0])
	if got, _ := f.Get(want[7].Tag); got != want[7] || !slices.Equal(f.List(), want) {
		t.Errorf("Get = %v, All = %.8v", got, f.List())
	}
	wantStored(t, fsys, f)
}

func TestRefusals(t *testing.T) {
	f, err := Open(path, vfs.On(memfs.New(), Options{MaxBookmarks: 1}))
	must(t, err)
	for i, c := range []struct{ got, want error }{
		{f.Put(Bookmark{}), fs.ErrInvalid},
		{f.Put(Bookmark{Tag: strings.Repeat("x", 256)}), fs.ErrInvalid},
		{f.Put(Bookmark{Tag: "a"}), nil},
		{f.Put(Bookmark{Tag: "b"}), ErrFull},
		{f.Put(Bookmark{Tag: "a"}), nil},
		{f.Delete("a"), nil},
		{f.Put(Bookmark{Tag: "b"}), nil},
		{f.Close(), nil},
		{f.Close(), nil},
		{f.Put(Bookmark{Tag: "b"}), fs.ErrClosed},
		{f.Delete("b"), fs.ErrClosed},
		{f.Sync(), fs.ErrClosed},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("call %d: got %v, want %v", i, c.got, c.want)
		}
	}
}

func TestMovingABookmarkNeverGrowsOrCompacts(t *testing.T) {
	fsys := memfs.New()
	f := openSound(t, fsys)
	put(t, f, "tag", 0)
	must(t, f.Sync())
	want := fsys.Counts()
	for offset := range int64(5000) {
		put(t, f, "tag", offset)
		if offset%10 == 9 {
			must(t, errors.Join(f.Sync(), f.Sync()))
		}
	}
	want.Writes += 5000
	want.WrittenBytes += 5000 * cellBytes
	want.Syncs += 500
	if got := fsys.Counts(); got != want || fsys.OpenFiles() != 0 || fileBytes(t, fsys) != 4096 {
		t.Errorf("got %+v, want %+v; %d open, %d bytes", got, want, fsys.OpenFiles(), fileBytes(t, fsys))
	}
}

func TestPutOfAKnownTagAllocatesNothing(t *testing.T) {
	f, err := Open(t.TempDir()+"/bookmarks", Options{})
	must(t, err)
	defer f.Close()
	put(t, f, "tag", 0)
	allocations := testing.AllocsPerRun(100, func() { err = f.Put(Bookmark{Tag: "tag", Offset: 1}) })
	if allocations != 0 || err != nil {
		t.Errorf("%v allocations, error %v", allocations, err)
	}
}

func TestFileGrowsAndShrinksWithItsBookmarks(t *testing.T) {
	const tags = 4000
	fsys := memfs.New()
	f := openSound(t, fsys)
	for i := range tags {
		put(t, f, fmt.Sprint(i), 1)
	}
	if size, rewrites := fileBytes(t, fsys), fsys.Counts().Syncs; size > tags*160+1<<20 || rewrites > 12 {
		t.Errorf("%d bytes after %d rewrites", size, rewrites)
	}
	for i := range tags - 3 {
		must(t, f.Delete(fmt.Sprint(i)))
	}
	must(t, f.Sync())
	if size := fileBytes(t, fsys); size != 4096 {
		t.Errorf("%d bytes for three bookmarks", size)
	}
	wantDurable(t, fsys, f)
}

func TestPutGoesOnDuringASync(t *testing.T) {
	for name, newTags := range map[string]int{"in place": 0, "replacing the file": 40} {
		t.Run(name, func(t *testing.T) {
			fsys := memfs.New()
			f := openSound(t, fsys)
			put(t, f, "tag", 1)
			put(t, f, "tag", 2)
			fsys.SetHook(func(op memfs.Op) error {
				if op.Kind == memfs.OpSyncDir {
					fsys.SetHook(nil)
					for i := range newTags {
						put(t, f, fmt.Sprint(i), 1)
					}
					put(t, f, "tag", 3)
				}
				return nil
			})
			must(t, f.Sync())
			must(t, f.Sync())
			if got, _ := f.Get("tag"); got.Offset != 3 || fsys.OpenFiles() != 0 {
				t.Errorf("offset %d, %d files open", got.Offset, fsys.OpenFiles())
			}
			wantDurable(t, fsys, f)
		})
	}
}

func TestConcurrentUse(t *testing.T) {
	fsys := memfs.New()
	f := openSound(t, fsys)
	var workers sync.WaitGroup
	for worker := range 4 {
		workers.Go(func() {
			for i := range 300 {
				err := errors.Join(f.Put(Bookmark{Tag: fmt.Sprint(worker, i%20), Offset: int64(i)}), f.Delete(fmt.Sprint(worker, i%7)))
				if i%5 == 0 {
					err = errors.Join(err, f.Sync())
				}
				if err != nil || len(f.List()) > 80 {
					t.Errorf("error %v, %d bookmarks", err, len(f.List()))
				}
			}
		})
	}
	workers.Wait()
	must(t, f.Close())
	wantDurable(t, fsys, f)
	if fsys.OpenFiles() != 0 {
		t.Errorf("%d files left open", fsys.OpenFiles())
	}
}

func TestChangesSinceGivesWhatChanged(t *testing.T) {
	f := openSound(t, memfs.New())
	var version uint64
	want := func(wantAll bool, tags ...string) {
		t.Helper()
		changes := f.ChangesSince(version)
		changed, all := changes.Bookmarks, changes.Complete
		version = changes.Version
		if all != wantAll || !slices.EqualFunc(changed, tags, func(b Bookmark, tag string) bool { return b.Tag == tag }) {
			t.Fatalf("got %v and all %v, want %v and %v", changed, all, tags, wantAll)
		}
	}
	want(true)
	put(t, f, "a", 1)
	put(t, f, "b", 1)
	want(false, "a", "b")
	want(false)
	put(t, f, "a", 2)
	want(false, "a")
	put(t, f, "c", 1)
	must(t, f.Delete("b"))
	want(true, "a", "c")
	want(false)
}
