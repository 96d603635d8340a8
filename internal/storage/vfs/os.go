package vfs

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Messages and credentials are nobody else's business.
const (
	filePermissions   = 0o600
	folderPermissions = 0o700
)

// OS is the real file system. Its files also implement syscall.Conn.
type OS struct{}

// Open implements FS.
func (OS) Open(path string, mode Mode) (File, error) {
	flags := unix.O_RDONLY
	switch mode {
	case Write:
		flags = unix.O_RDWR
	case Create:
		flags = unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC
	}
	file, err := openUnpolled(path, flags)
	if err != nil {
		return nil, err
	}
	skipAccessTime(file)
	return osFile{file}, nil
}

// openUnpolled is os.OpenFile without the five system calls that it spends on
// learning that a regular file cannot be polled.
func openUnpolled(path string, flags int) (*os.File, error) {
	var fd int
	err := retryInterrupted(func() (err error) {
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC, filePermissions)
		return err
	})
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Mkdir implements FS.
func (OS) Mkdir(path string) error { return os.Mkdir(path, folderPermissions) }

// Remove implements FS.
func (OS) Remove(path string) error { return os.Remove(path) }

// Rename implements FS.
func (OS) Rename(oldPath, newPath string) error {
	return pathError("rename", oldPath, retryInterrupted(func() error { return unix.Rename(oldPath, newPath) }))
}

// List implements FS. A symbolic link is never reported as a folder, so that
// nothing which walks a tree leaves it.
func (OS) List(dir string) ([]Entry, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, len(found))
	for i, entry := range found {
		entries[i] = Entry{Name: entry.Name(), IsDir: entry.IsDir()}
	}
	return entries, nil
}

// SyncDir implements FS.
func (OS) SyncDir(dir string) error {
	folder, err := openUnpolled(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	err = folder.Sync()
	_ = folder.Close() // nothing was written through it
	if errors.Is(err, unix.EINVAL) {
		// Some file systems, such as a squashfs root, cannot sync a folder at all.
		return nil
	}
	return err
}

// Space implements FS.
func (OS) Space(dir string) (Space, error) {
	var stat unix.Statfs_t
	if err := retryInterrupted(func() error { return unix.Statfs(dir, &stat) }); err != nil {
		return Space{}, pathError("statfs", dir, err)
	}
	unit := spaceUnitBytes(&stat)
	return Space{
		TotalBytes: int64(stat.Blocks) * unit, FreeBytes: int64(stat.Bavail) * unit, Lags: spaceLags(&stat),
		TotalInodes: int64(min(stat.Files, math.MaxInt64)), FreeInodes: int64(min(stat.Ffree, math.MaxInt64)),
	}, nil
}

// SettleSpace implements FS.
func (OS) SettleSpace(dir string) {
	if folder, err := openUnpolled(dir, unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
		osFile{folder}.settleSpace()
		_ = folder.Close() // nothing was written through it
	}
}

// Lock implements FS.
func (OS) Lock(dir string) (io.Closer, error) {
	folder, err := openUnpolled(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	err = osFile{folder}.control("lock", func(fd int) error {
		err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return ErrLocked
		}
		return err
	})
	if err != nil {
		_ = folder.Close()
		return nil, err
	}
	return folder, nil
}

type osFile struct{ *os.File }

var _ syscall.Conn = osFile{}

func (f osFile) Size() (int64, error) {
	var stat unix.Stat_t
	err := f.control("stat", func(fd int) error { return unix.Fstat(fd, &stat) })
	return stat.Size, err
}

// Preallocated returns the room that a file holds beyond its end, as XFS gives
// to one that grows. Truncating it frees that.
func Preallocated(file File) int64 {
	const statBlockBytes = 512
	var stat unix.Stat_t
	if unsynced, wrapped := file.(neverSyncFile); wrapped {
		file = unsynced.File
	}
	opened, isReal := file.(osFile)
	if !isReal || opened.control("stat", func(fd int) error { return unix.Fstat(fd, &stat) }) != nil {
		return 0
	}
	return max(stat.Blocks*statBlockBytes-stat.Size, 0)
}

// control runs call while the descriptor cannot be closed and reused.
func (f osFile) control(op string, call func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return pathError(op, f.Name(), err)
	}
	if raw.Control(func(fd uintptr) { err = retryInterrupted(func() error { return call(int(fd)) }) }) != nil {
		err = fs.ErrClosed
	}
	return pathError(op, f.Name(), err)
}

func retryInterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
