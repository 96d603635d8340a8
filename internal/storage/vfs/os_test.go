package vfs_test

import (
	"io/fs"
	"os"
	"syscall"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/vfstest"
)

func TestOSKeepsFilesPrivate(t *testing.T) {
	dir := t.TempDir() + "/data"
	must(t, vfs.EnsureDir(vfs.OS{}, dir))
	vfstest.Write(t, vfs.OS{}, dir+"/file", nil)
	for path, want := range map[string]fs.FileMode{dir: 0o700, dir + "/file": 0o600} {
		info, err := os.Stat(path)
		must(t, err)
		if got := info.Mode().Perm(); got != want {
			t.Errorf("%s has mode %o, want %o", path, got, want)
		}
	}
}

func TestOSFileLendsItsDescriptor(t *testing.T) {
	path := t.TempDir() + "/file"
	raw, err := open(t, vfs.OS{}, path, vfs.Create).(syscall.Conn).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { _, err = syscall.Write(int(fd), []byte("raw")) }))
	must(t, err)
	wantContent(t, vfs.OS{}, path, "raw")
}

func TestRemoveTreeFollowsNoLink(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	vfstest.Write(t, vfs.OS{}, elsewhere+"/file", []byte("kept"))
	must(t, os.Mkdir(dir+"/tree", 0o700))
	must(t, os.Symlink(elsewhere, dir+"/tree/link"))
	must(t, os.Symlink(elsewhere, dir+"/link"))
	must(t, vfs.RemoveTree(vfs.OS{}, dir+"/tree"))
	must(t, vfs.RemoveTree(vfs.OS{}, dir+"/link"))
	wantContent(t, vfs.OS{}, elsewhere+"/file", "kept")
}
