package offsets

import (
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

func takeMoves(t *testing.T, f *File) []byte {
	t.Helper()
	moves, ok := f.TakeMoves()
	if !ok {
		t.Fatal("the moves cannot be taken")
	}
	return moves
}

func TestRedoneMovesNeverUndoALaterChange(t *testing.T) {
	fsys := memfs.New()
	f := openSound(t, fsys)
	for _, tag := range []string{"moved", "moved again", "deleted", "made anew"} {
		put(t, f, tag, 1)
	}
	if _, ok := f.TakeMoves(); ok {
		t.Fatal("new bookmarks pass for moves")
	}
	vfstest.Must(t, f.Sync())
	for _, bookmark := range f.List() {
		put(t, f, bookmark.Tag, 5)
	}
	moves := takeMoves(t, f)
	if again := takeMoves(t, f); len(again) > 0 || fsys.OpenFiles() > 0 {
		t.Errorf("%d bytes are taken twice, and %d files are open", len(again), fsys.OpenFiles())
	}
	wantRedone := func(disk *memfs.FS, want map[string]int64) {
		t.Helper()
		vfstest.Must(t, RedoMoves(path, moves, vfs.On(disk, Options{})))
		after := openSound(t, disk.PowerCut(vfstest.Rand(1)))
		for tag, offset := range want {
			if got, _ := after.Get(tag); got.Offset != offset {
				t.Errorf("%s is at %d, want %d", tag, got.Offset, offset)
			}
		}
	}
	for seed := range 20 {
		wantRedone(fsys.PowerCut(vfstest.Rand(seed)), map[string]int64{"moved": 5, "moved again": 5, "deleted": 5})
	}

	put(t, f, "moved again", 2)
	vfstest.Must(t, f.Delete("deleted"))
	vfstest.Must(t, f.Delete("made anew"))
	put(t, f, "made anew", 3)
	wantRedone(fsys.Clone(), map[string]int64{"moved": 5, "moved again": 2, "deleted": 0, "made anew": 3})
}

func TestASyncWritesTakenMovesAgain(t *testing.T) {
	fsys := memfs.New()
	f := openSound(t, fsys)
	put(t, f, "a", 1)
	vfstest.Must(t, f.Sync())
	before := vfstest.Read(t, fsys, path)
	put(t, f, "a", 2)
	takeMoves(t, f)
	vfstest.Write(t, fsys, path, before) // as if the kernel had failed to write it, and told nobody
	vfstest.Must(t, f.Sync())
	wantDurable(t, fsys, f)
}
