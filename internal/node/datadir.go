package node

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"runnel/internal/storage/datadir"
	"runnel/internal/storage/vfs"
)

// explainOpen turns a failure of broker.Open into one line that ends with the fix.
func explainOpen(dir string, err error) error {
	orAnother := ", or choose another folder with --data-dir DIR"
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return fmt.Errorf("the data folder %q is locked by another runnel; stop that one%s", dir, orAnother)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot write to the data folder %q: %w; give this user access%s", dir, PathCause(err), orAnother)
	case errors.Is(err, syscall.EROFS):
		return fmt.Errorf("cannot write to the data folder %q: it is on a read-only file system; mount that for writing%s", dir, orAnother)
	case errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("the data folder %q, or a part of its path, is not a folder; move that file away%s", dir, orAnother)
	case errors.Is(err, datadir.ErrNewerFormat):
		return fmt.Errorf("the data folder %q has a newer format than this runnel reads, and was left untouched; upgrade runnel%s", dir, orAnother)
	}
	return fmt.Errorf("cannot open the data folder %q: %w; mend that%s", dir, err, orAnother)
}

// PathCause keeps the name of the file at fault, which may lie deep in the folder.
func PathCause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr
	}
	return rootCause(err)
}
