package vfs

import (
	"io"
	"syscall"
)

// ReadOnly returns a view of fsys in which every call that could change the
// disk, syncs included, fails with syscall.EROFS. Locks work.
func ReadOnly(fsys FS) FS { return readOnlyFS{fsys} }

// readOnlyFS does not embed the FS, so that a new method cannot slip through.
type readOnlyFS struct{ inner FS }

func refuse(op, path string) error { return pathError(op, path, syscall.EROFS) }

func (r readOnlyFS) Open(path string, mode Mode) (File, error) {
	if mode != Read {
		return nil, refuse("open", path)
	}
	file, err := r.inner.Open(path, Read)
	if err != nil {
		return nil, err
	}
	return readOnlyFile{file, path}, nil
}

func (r readOnlyFS) List(dir string) ([]Entry, error)   { return r.inner.List(dir) }
func (r readOnlyFS) Space(dir string) (Space, error)    { return r.inner.Space(dir) }
func (r readOnlyFS) Lock(dir string) (io.Closer, error) { return r.inner.Lock(dir) }

func (readOnlyFS) SettleSpace(string)             {}
func (readOnlyFS) Mkdir(path string) error        { return refuse("mkdir", path) }
func (readOnlyFS) Remove(path string) error       { return refuse("remove", path) }
func (readOnlyFS) Rename(oldPath, _ string) error { return refuse("rename", oldPath) }
func (readOnlyFS) SyncDir(dir string) error       { return refuse("sync", dir) }

func (readOnlyFS) SyncFiles(files []File) []error {
	errs := make([]error, len(files))
	for i, file := range files {
		own, _ := file.(readOnlyFile)
		errs[i] = refuse("sync", own.path)
	}
	return errs
}

type readOnlyFile struct {
	File
	path string
}

func (f readOnlyFile) WriteAt([]byte, int64) (int, error) { return 0, refuse("write", f.path) }
func (f readOnlyFile) Truncate(int64) error               { return refuse("truncate", f.path) }
func (f readOnlyFile) Sync() error                        { return refuse("sync", f.path) }
