package vfs_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"syscall"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

var must = vfstest.Must

// onBoth runs a test on each file system, in a folder that holds the file "file"
// and the folder "folder", which holds the file "inner".
func onBoth(t *testing.T, test func(t *testing.T, fsys vfs.FS, dir string)) {
	for name, fsys := range map[string]vfs.FS{"os": vfs.OS{}, "memfs": memfs.New()} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, vfs.EnsureDir(fsys, dir+"/folder"))
			vfstest.Write(t, fsys, dir+"/file", []byte("content"))
			vfstest.Write(t, fsys, dir+"/folder/inner", []byte("inner"))
			test(t, fsys, dir)
		})
	}
}

func open(t *testing.T, fsys vfs.FS, path string, mode vfs.Mode) vfs.File {
	t.Helper()
	file, err := fsys.Open(path, mode)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func wantContent(t *testing.T, fsys vfs.FS, path, want string) {
	t.Helper()
	if got := string(vfstest.Read(t, fsys, path)); got != want {
		t.Errorf("%s holds %.80q, want %.80q", path, got, want)
	}
}

func wantPathError(t *testing.T, what string, err, want error) {
	t.Helper()
	var pathErr *fs.PathError
	if !errors.Is(err, want) || !errors.As(err, &pathErr) {
		t.Errorf("%s: got %#v, want a PathError with %v", what, err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestFilesAreReadWrittenAndResized(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		file := open(t, fsys, dir+"/file", vfs.Write)
		must(t, errOf(file.WriteAt([]byte("end"), 9)))
		wantContent(t, fsys, dir+"/file", "content\x00\x00end")

		if n, err := file.ReadAt(make([]byte, 5), 10); n != 2 || !errors.Is(err, io.EOF) {
			t.Errorf("read across the end = %d, %v", n, err)
		}
		must(t, file.Truncate(2))
		must(t, file.Truncate(4))
		must(t, file.Sync())
		wantContent(t, fsys, dir+"/file", "co\x00\x00")

		open(t, fsys, dir+"/file", vfs.Create)
		if size, err := file.Size(); size != 0 || err != nil {
			t.Errorf("size after Create = %d, %v", size, err)
		}
	})
}

func TestErrorsAreTheSame(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		reader, closed := open(t, fsys, dir+"/file", vfs.Read), open(t, fsys, dir+"/file", vfs.Write)
		must(t, closed.Close())
		for _, c := range []struct {
			name      string
			got, want error
		}{
			{"read missing", errOf(fsys.Open(dir+"/none", vfs.Read)), fs.ErrNotExist},
			{"write missing", errOf(fsys.Open(dir+"/none", vfs.Write)), fs.ErrNotExist},
			{"create without folder", errOf(fsys.Open(dir+"/none/x", vfs.Create)), fs.ErrNotExist},
			{"create under file", errOf(fsys.Open(dir+"/file/x", vfs.Create)), syscall.ENOTDIR},
			{"create over folder", errOf(fsys.Open(dir+"/folder", vfs.Create)), syscall.EISDIR},
			{"mkdir over file", fsys.Mkdir(dir + "/file"), fs.ErrExist},
			{"mkdir without parent", fsys.Mkdir(dir + "/none/x"), fs.ErrNotExist},
			{"remove missing", fsys.Remove(dir + "/none"), fs.ErrNotExist},
			{"remove full folder", fsys.Remove(dir + "/folder"), syscall.ENOTEMPTY},
			{"rename missing", fsys.Rename(dir+"/none", dir+"/x"), fs.ErrNotExist},
			{"rename file over folder", fsys.Rename(dir+"/file", dir+"/folder"), syscall.EISDIR},
			{"rename folder over file", fsys.Rename(dir+"/folder", dir+"/file"), syscall.ENOTDIR},
			{"rename folder into itself", fsys.Rename(dir+"/folder", dir+"/folder/x"), syscall.EINVAL},
			{"list missing", errOf(fsys.List(dir + "/none")), fs.ErrNotExist},
			{"list file", errOf(fsys.List(dir + "/file")), syscall.ENOTDIR},
			{"sync missing folder", fsys.SyncDir(dir + "/none"), fs.ErrNotExist},
			{"space of missing", errOf(fsys.Space(dir + "/none")), fs.ErrNotExist},
			{"lock missing", errOf(fsys.Lock(dir + "/none")), fs.ErrNotExist},
			{"write to reader", errOf(reader.WriteAt([]byte("x"), 0)), syscall.EBADF},
			{"read closed", errOf(closed.ReadAt(make([]byte, 1), 0)), fs.ErrClosed},
			{"size of closed", errOf(closed.Size()), fs.ErrClosed},
			{"sync closed", closed.Sync(), fs.ErrClosed},
			{"close twice", closed.Close(), fs.ErrClosed},
		} {
			wantPathError(t, c.name, c.got, c.want)
		}
	})
}

func TestRenameReplacesWhileOpenFilesStayReadable(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		replaced := open(t, fsys, dir+"/file", vfs.Read)
		must(t, fsys.Rename(dir+"/folder/inner", dir+"/file"))
		must(t, fsys.Rename(dir+"/folder", dir+"/a"))
		wantContent(t, fsys, dir+"/file", "inner")

		old := make([]byte, 7)
		if _, err := replaced.ReadAt(old, 0); err != nil || string(old) != "content" {
			t.Errorf("the replaced file reads %q, %v", old, err)
		}
		entries, err := fsys.List(dir)
		if want := []vfs.Entry{{Name: "a", IsDir: true}, {Name: "file"}}; err != nil || !slices.Equal(entries, want) {
			t.Errorf("List = %v, %v", entries, err)
		}
	})
}

func TestLockIsExclusiveUntilClosed(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		lock, err := fsys.Lock(dir)
		must(t, err)
		wantPathError(t, "second lock", errOf(fsys.Lock(dir)), vfs.ErrLocked)
		must(t, lock.Close())
		lock, err = fsys.Lock(dir)
		must(t, err)
		must(t, lock.Close())
	})
}

func TestSyncFilesAnswersForEachFile(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		var files []vfs.File
		for _, count := range []int{0, 1, 3, 20} {
			for len(files) < count {
				file := open(t, fsys, fmt.Sprint(dir, "/", len(files)), vfs.Create)
				must(t, errOf(file.WriteAt([]byte("x"), 0)))
				files = append(files, file)
			}
			if errs := fsys.SyncFiles(files); len(errs) != count || errors.Join(errs...) != nil {
				t.Errorf("%d files: %v", count, errs)
			}
		}
		must(t, files[5].Close())
		for i, err := range fsys.SyncFiles(files) {
			if (err != nil) != (i == 5) {
				t.Errorf("with file 5 closed, file %d: %v", i, err)
			}
		}
	})
}

func TestSpaceIsPlausible(t *testing.T) {
	onBoth(t, func(t *testing.T, fsys vfs.FS, dir string) {
		if space, err := fsys.Space(dir); err != nil || space.FreeBytes <= 0 || space.FreeBytes > space.TotalBytes {
			t.Errorf("Space = %+v, %v", space, err)
		}
	})
}
