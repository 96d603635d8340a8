package vfs

import (
	"errors"
	"io"
	"path/filepath"
	"syscall"
)

// temporarySuffix marks a file that is not complete yet.
const temporarySuffix = ".tmp"

// ReadFile returns a whole file. One longer than maxBytes fails with
// syscall.EFBIG before anything is allocated.
func ReadFile(fsys FS, path string, maxBytes int64) ([]byte, error) {
	file, size, err := openSized(fsys, path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if size > maxBytes {
		return nil, pathError("read", path, syscall.EFBIG)
	}
	data := make([]byte, size)
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

func openSized(fsys FS, path string) (File, int64, error) {
	file, err := fsys.Open(path, Read)
	if err != nil {
		return nil, 0, err
	}
	size, err := file.Size()
	if err != nil {
		file.Close()
		return nil, 0, err
	}
	return file, size, nil
}

// WriteAtomic durably replaces a file, by way of path+".tmp". A power cut
// leaves the old content or the new. So does an error: if the last step, the
// sync of the folder, fails, the new content is in place but may not last.
func WriteAtomic(fsys FS, path string, data []byte) error {
	if err := Replace(fsys, path, data); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// Replace is WriteAtomic without the sync of the folder, for callers that must
// know which content is in place: after an error it is always the old. The new
// file can be written over on a full disk.
func Replace(fsys FS, path string, data []byte) error {
	return replaceWith(fsys, path, func(file File) error {
		OverwriteInPlace(file)
		_, err := file.WriteAt(data, 0)
		return err
	})
}

func replaceWith(fsys FS, path string, fill func(File) error) error {
	temporary := path + temporarySuffix
	file, err := fsys.Open(temporary, Create)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = fsys.Rename(temporary, path)
	}
	if err != nil {
		_ = fsys.Remove(temporary) // if it stays, the next attempt empties it
	}
	return err
}
