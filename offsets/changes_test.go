package offsets

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

func without(list []Bookmark, tag string) []Bookmark {
	return slices.DeleteFunc(list, func(b Bookmark) bool { return b.Tag == tag })
}

func TestEditsKeepACopyEqualAndInOrder(t *testing.T) {
	for seed := range 5 {
		rng, f := vfstest.Rand(seed), openSound(t, memfs.New())
		var model, copied []Bookmark
		var version uint64
		sentDeletions := 0
		for range 60 {
			for step := range int64(1 << rng.IntN(10)) {
				tag := strconv.Itoa(rng.IntN(3 * maxDeletions))
				model = without(model, tag)
				if rng.IntN(3) == 0 {
					vfstest.Must(t, f.Delete(tag))
				} else {
					put(t, f, tag, step)
					model = append(model, Bookmark{Tag: tag, Offset: step})
				}
			}
			changes, deleted := f.EditsSince(version)
			version, sentDeletions = changes.Version, sentDeletions+len(deleted)
			if changes.Complete {
				copied = nil
			}
			for _, tag := range deleted {
				copied = without(copied, tag)
			}
			for _, b := range changes.Bookmarks {
				copied = append(without(copied, b.Tag), b)
			}
			if !slices.Equal(copied, model) || !slices.Equal(f.List(), model) {
				t.Fatalf("seed %d: the file has %v and its copy %v, want %v", seed, f.List(), copied, model)
			}
		}
		if sentDeletions == 0 {
			t.Errorf("seed %d: every deletion sent the whole file", seed)
		}
	}
}

func BenchmarkMoveAndCopyOneBookmark(b *testing.B) {
	for _, count := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			f, err := Open(path, vfs.On(memfs.New(), Options{}))
			vfstest.Must(b, err)
			for i := range count {
				vfstest.Must(b, f.Put(Bookmark{Tag: strconv.Itoa(i)}))
			}
			for version := f.ChangesSince(0).Version; b.Loop(); version = f.ChangesSince(version).Version {
				if err := f.Put(Bookmark{Tag: "1"}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
