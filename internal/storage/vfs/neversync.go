package vfs

import (
	"errors"
	"syscall"
)

// NeverSync returns fsys with every sync left out, for files that no restart will read.
func NeverSync(fsys FS) FS { return neverSyncFS{fsys} }

type neverSyncFS struct{ FS }

func (neverSyncFS) SyncDir(string) error { return nil }

func (neverSyncFS) SyncFiles(files []File) []error { return make([]error, len(files)) }

func (n neverSyncFS) Open(path string, mode Mode) (File, error) {
	file, err := n.FS.Open(path, mode)
	if err != nil {
		return nil, err
	}
	return neverSyncFile{file}, nil
}

type neverSyncFile struct{ File }

func (neverSyncFile) Sync() error { return nil }

func (f neverSyncFile) SyscallConn() (syscall.RawConn, error) {
	if withDescriptor, ok := f.File.(syscall.Conn); ok {
		return withDescriptor.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}
