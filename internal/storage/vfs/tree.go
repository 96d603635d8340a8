package vfs

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// EnsureDir makes a folder and its missing parents, durably. It syncs the parent
// even if the folder exists, since a killed process may have just made it.
func EnsureDir(fsys FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	_, err := fsys.List(dir)
	if err == nil {
		// A parent that we may not read is not one in which we made the folder.
		return ignoring(fs.ErrPermission, fsys.SyncDir(parent))
	}
	if !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	err = fsys.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = EnsureDir(fsys, parent); err == nil {
			err = fsys.Mkdir(dir)
		}
	}
	if ignoring(fs.ErrExist, err) != nil {
		return err
	}
	return fsys.SyncDir(parent)
}

// MakeDirs makes a folder and its missing parents, and syncs nothing.
func MakeDirs(fsys FS, dir string) error {
	err := fsys.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) && filepath.Dir(dir) != dir {
		if err = MakeDirs(fsys, filepath.Dir(dir)); err == nil {
			err = fsys.Mkdir(dir)
		}
	}
	return ignoring(fs.ErrExist, err)
}

// RemoveTree removes as much as it can of a folder and all that it holds, and
// returns the first error. A missing folder is none. It syncs nothing, so a
// power cut may bring back any part until the parent has been synced.
func RemoveTree(fsys FS, dir string) error {
	if fsys.Remove(dir) == nil {
		return nil // it was empty, or a link that must not be followed
	}
	entries, firstErr := fsys.List(dir)
	if firstErr != nil {
		return ignoring(fs.ErrNotExist, firstErr)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name)
		var err error
		if entry.IsDir {
			err = RemoveTree(fsys, path)
		} else {
			err = ignoring(fs.ErrNotExist, fsys.Remove(path))
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	if firstErr != nil {
		return firstErr
	}
	return ignoring(fs.ErrNotExist, fsys.Remove(dir))
}

// TreeSize adds up the sizes of all files under a folder. What is missing, or
// is removed meanwhile, counts as nothing.
func TreeSize(fsys FS, dir string) (int64, error) {
	entries, err := fsys.List(dir)
	if err != nil {
		return 0, ignoring(fs.ErrNotExist, err)
	}
	var total int64
	for _, entry := range entries {
		measure := FileSize
		if entry.IsDir {
			measure = TreeSize
		}
		size, err := measure(fsys, filepath.Join(dir, entry.Name))
		if ignoring(fs.ErrNotExist, err) != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

// FileSize returns the size of a file.
func FileSize(fsys FS, path string) (int64, error) {
	file, size, err := openSized(fsys, path)
	if err != nil {
		return 0, err
	}
	file.Close()
	return size, nil
}

func ignoring(harmless, err error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
