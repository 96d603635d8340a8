package vfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// KeepAside durably copies the bytes from position from up to position to into
// <folder>/damaged/<name>.<from>-<to>. Unreadable sectors become zeros, and the
// copy stops where the file ends. If that copy exists it writes nothing; if the
// name holds other bytes, it adds ".2", ".3" and so on.
func KeepAside(fsys FS, path string, from, to int64) (copyPath string, err error) {
	if from < 0 || to < from {
		return "", pathError("keep aside", path, fs.ErrInvalid)
	}
	file, size, err := openSized(fsys, path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	source := byteRange{file: file, from: from, length: max(0, min(to, size)-from)}

	dir := filepath.Join(filepath.Dir(path), DamagedDir)
	if err := EnsureDir(fsys, dir); err != nil {
		return "", err
	}
	firstChoice := filepath.Join(dir, fmt.Sprintf("%s.%d-%d", filepath.Base(path), from, to))
	copyPath = firstChoice
	for number := 2; ; number++ {
		copied, err := source.equalsFile(fsys, copyPath)
		if errors.Is(err, fs.ErrNotExist) {
			copied, err = true, replaceWith(fsys, copyPath, source.copyTo)
		}
		if err != nil {
			return "", err
		}
		if copied {
			break
		}
		copyPath = fmt.Sprintf("%s.%d", firstChoice, number)
	}
	if err := fsys.SyncDir(dir); err != nil {
		return "", err
	}
	return copyPath, nil
}

type byteRange struct {
	file         File
	from, length int64
}

// eachChunk lends visit the range piece by piece, with positions from its start.
func (r byteRange) eachChunk(visit func(chunk []byte, position int64) error) error {
	buffer := make([]byte, min(r.length, copyChunkBytes))
	for position := int64(0); position < r.length; position += copyChunkBytes {
		chunk := buffer[:min(r.length-position, copyChunkBytes)]
		if err := readAround(r.file, chunk, r.from+position); err != nil && !IsDamage(err) {
			return err
		}
		if err := visit(chunk, position); err != nil {
			return err
		}
	}
	return nil
}

func (r byteRange) copyTo(target File) error {
	return r.eachChunk(func(chunk []byte, position int64) error {
		_, err := target.WriteAt(chunk, position)
		return err
	})
}

var errDiffers = errors.New("contents differ")

// equalsFile counts a file that has itself gone bad as different.
func (r byteRange) equalsFile(fsys FS, path string) (bool, error) {
	other, size, err := openSized(fsys, path)
	if err != nil {
		return false, err
	}
	defer other.Close()
	if size != r.length {
		return false, nil
	}
	buffer := make([]byte, min(size, copyChunkBytes))
	err = r.eachChunk(func(chunk []byte, position int64) error {
		theirs := buffer[:len(chunk)]
		if readAround(other, theirs, position) != nil || !bytes.Equal(chunk, theirs) {
			return errDiffers
		}
		return nil
	})
	return err == nil, ignoring(errDiffers, err)
}
