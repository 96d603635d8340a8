package vfs_test

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

func TestReadFileKeepsToItsLimit(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		must(t, errOf(vfs.ReadFile(fsys, dir+"/file", 7)))
		wantPathError(t, "too long", errOf(vfs.ReadFile(fsys, dir+"/file", 6)), syscall.EFBIG)
	})
}

func TestWriteAtomicLeavesOldOrNew(t *testing.T) {
	old, updated := strings.Repeat("o", 3000), strings.Repeat("n", 2000)
	for seed := range 50 {
		fsys, rng := memfs.New(), vfstest.Rand(seed)
		vfstest.Write(t, fsys, "file", []byte(old))
		cuts, _ := vfstest.Crashes(fsys, rng, func() { vfstest.Write(t, fsys, "file", []byte(updated)) })
		for _, cut := range cuts {
			if got := string(vfstest.Read(t, cut, "file")); got != old && got != updated {
				t.Fatalf("seed %d: a mixture of %d bytes", seed, len(got))
			}
		}
		wantContent(t, fsys.PowerCut(rng), "file", updated)
	}
}

func TestWriteAtomicCleansUpAfterAnyFailure(t *testing.T) {
	for n := 0; ; n++ {
		fsys := memfs.New()
		vfstest.Write(t, fsys, "file", []byte("old"))
		stop := vfstest.FailNth(fsys, n, syscall.EIO)
		err := vfs.WriteAtomic(fsys, "file", []byte("new"))
		if !stop() {
			return
		}
		entries, _ := fsys.List(".")
		if !errors.Is(err, syscall.EIO) || len(entries) != 1 || fsys.OpenFiles() != 0 {
			t.Errorf("operation %d: error %v, entries %v, %d open", n, err, entries, fsys.OpenFiles())
		}
	}
}

func TestEnsureDirIsDurable(t *testing.T) {
	for seed := range 20 {
		fsys := memfs.New()
		must(t, vfs.EnsureDir(fsys, "/a/b/c/"))
		must(t, fsys.Mkdir("/left-by-a-crash"))
		must(t, vfs.EnsureDir(fsys, "/left-by-a-crash"))
		cut := fsys.PowerCut(vfstest.Rand(seed))
		must(t, errOf(cut.List("/a/b/c")))
		must(t, errOf(cut.List("/left-by-a-crash")))
	}
}

func TestEnsureDirRefusesAFile(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		wantPathError(t, "file in the way", vfs.EnsureDir(fsys, dir+"/file"), syscall.ENOTDIR)
	})
}

func TestTreesAreMeasuredAndRemoved(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		for _, want := range []int64{12, 0} {
			if size, err := vfs.TreeSize(fsys, dir); size != want || err != nil {
				t.Errorf("TreeSize = %d, %v, want %d", size, err, want)
			}
			must(t, vfs.RemoveTree(fsys, dir))
			wantPathError(t, "after RemoveTree", errOf(fsys.List(dir)), fs.ErrNotExist)
		}
	})
}

func TestReadOnlyRefusesEveryChange(t *testing.T) {
	onBoth(t, func(t *testing.T, inner vfs.FS, dir string) {
		fsys := vfs.ReadOnly(inner)
		file := open(t, fsys, dir+"/file", vfs.Read)
		for name, err := range map[string]error{
			"open to write": errOf(fsys.Open(dir+"/file", vfs.Write)),
			"create":        errOf(fsys.Open(dir+"/file", vfs.Create)),
			"mkdir":         fsys.Mkdir(dir + "/new"),
			"remove":        fsys.Remove(dir + "/file"),
			"rename":        fsys.Rename(dir+"/file", dir+"/new"),
			"sync folder":   fsys.SyncDir(dir),
			"sync files":    fsys.SyncFiles([]vfs.File{file})[0],
			"write":         errOf(file.WriteAt([]byte("x"), 0)),
			"truncate":      file.Truncate(0),
			"sync":          file.Sync(),
		} {
			wantPathError(t, name, err, syscall.EROFS)
		}
		wantContent(t, fsys, dir+"/file", "content")
	})
}

func TestSalvageReadsAroundBadSectors(t *testing.T) {
	fsys := memfs.New()
	vfstest.Write(t, fsys, "file", []byte(strings.Repeat("x", 2000)))
	if got, err := vfs.Salvage(fsys, "file", 10); err != nil || len(got.Data) != 10 || !errors.Is(got.Fault, syscall.EFBIG) {
		t.Errorf("past the limit: %d bytes, fault %v, error %v", len(got.Data), got.Fault, err)
	}
	must(t, fsys.SetUnreadable("file", 512, 1024))
	got, err := vfs.Salvage(fsys, "file", 2000)
	want := strings.Repeat("x", 512) + strings.Repeat("\x00", 512) + strings.Repeat("x", 976)
	if err != nil || string(got.Data) != want || !errors.Is(got.Fault, syscall.EIO) {
		t.Errorf("with a bad sector: fault %v, error %v, data %q", got.Fault, err, got.Data)
	}
	fsys.SetHook(func(memfs.Op) error { return syscall.EMFILE })
	wantPathError(t, "out of descriptors", errOf(vfs.Salvage(fsys, "file", 2000)), syscall.EMFILE)
}

func TestKeepAsideNeverOverwritesADifferentCopy(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		for _, c := range []struct{ content, name string }{
			{"first", "file.1-99"}, {"first", "file.1-99"}, {"other", "file.1-99.2"}, {"longer", "file.1-99.3"}, {"other", "file.1-99.2"},
		} {
			vfstest.Write(t, fsys, dir+"/file", []byte(c.content))
			path, err := vfs.KeepAside(fsys, dir+"/file", 1, 99)
			if err != nil || path != dir+"/damaged/"+c.name {
				t.Fatalf("KeepAside of %q = %s, %v, want %s", c.content, path, err, c.name)
			}
			wantContent(t, fsys, path, c.content[1:])
		}
		wantContent(t, fsys, dir+"/damaged/file.1-99", "irst")
	})
}

func TestKeepAsideIsDurableAndRepeatsWithoutWriting(t *testing.T) {
	fsys := memfs.New()
	content := []byte(strings.Repeat("0123456789", 20_000))
	vfstest.Write(t, fsys, "file", content)
	must(t, fsys.SetUnreadable("file", 65536, 66560))
	clear(content[65536:66560])

	path, err := vfs.KeepAside(fsys, "file", 100, 150_000)
	must(t, err)
	cut := fsys.PowerCut(vfstest.Rand(1))
	wantContent(t, cut, path, string(content[100:150_000]))
	if again, err := vfs.KeepAside(cut, "file", 100, 150_000); again != path || err != nil || cut.Counts().Writes != 0 {
		t.Errorf("again: %s, %v, %d writes", again, err, cut.Counts().Writes)
	}
}
