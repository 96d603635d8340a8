package vfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// These bound one DamagedDir, since every power cut can add to it. The bytes are
// two segments of the default size.
const (
	maxCopies      = 64
	maxCopiedBytes = 16 << 20
)

// KeepAside durably copies the bytes from position from up to position to into
// <folder>/damaged/<name>.<from>-<to>. Unreadable sectors become zeros, and the
// copy stops where the file ends. If that copy exists it writes nothing; if the
// name holds other bytes, it adds ".2", ".3" and so on. It then removes other copies,
// by the order of their names, until the folder is within its limits.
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
	pruneCopies(fsys, dir, copyPath)
	if err := fsys.SyncDir(dir); err != nil {
		return "", err
	}
	return copyPath, nil
}

// KeepWholeAside is KeepAside for a file that is about to be replaced. It ignores
// errors, since a good file matters more than the evidence.
func KeepWholeAside(fsys FS, path string) {
	if size, err := FileSize(fsys, path); err == nil && size > 0 {
		_, _ = KeepAside(fsys, path, 0, size)
	}
}

// Copy is a file that KeepAside made.
type Copy struct {
	Path  string
	Bytes int64
}

// CopiesIn lists the files in a DamagedDir, as far as it can be read. The folders in it are no copies.
func CopiesIn(fsys FS, dir string) []Copy {
	entries, _ := fsys.List(dir)
	var copies []Copy
	for _, entry := range entries {
		if !entry.IsDir {
			path := filepath.Join(dir, entry.Name)
			size, _ := FileSize(fsys, path)
			copies = append(copies, Copy{path, size})
		}
	}
	return copies
}

func pruneCopies(fsys FS, dir, newest string) {
	copies := CopiesIn(fsys, dir)
	count, total := len(copies), int64(0)
	for _, c := range copies {
		total += c.Bytes
	}
	for _, c := range copies {
		if count <= maxCopies && total <= maxCopiedBytes {
			return
		}
		if c.Path != newest && fsys.Remove(c.Path) == nil {
			count, total = count-1, total-c.Bytes
		}
	}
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
