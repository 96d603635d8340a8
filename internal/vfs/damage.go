package vfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
)

const (
	// SectorBytes is the smallest unit that a disk writes or fails to read.
	SectorBytes = 512
	// DamagedDir names the folder, beside a file, in which KeepAside puts copies.
	DamagedDir = "damaged"

	copyChunkBytes = 64 << 10
)

// IsDamage reports whether an error from opening or reading a file means that
// the medium is bad, and not that the process lacks a right or a resource.
func IsDamage(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG) || errors.Is(err, errCorruptMetadata)
}

// IsFull reports whether an error means that the disk or a quota has no room.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// Salvaged is what could be read of a file.
type Salvaged struct {
	// Data has zeros in place of unreadable sectors.
	Data []byte
	// Fault is the first reason why Data is not the whole file, or nil.
	Fault error
}

// Salvage is ReadFile for a file that may be damaged. A bad medium, or a size
// past maxBytes, is no error: it returns what it can read.
func Salvage(fsys FS, path string, maxBytes int64) (Salvaged, error) {
	file, size, err := openSized(fsys, path)
	if IsDamage(err) {
		return Salvaged{Fault: err}, nil
	}
	if err != nil {
		return Salvaged{}, err
	}
	defer file.Close()
	data := make([]byte, min(size, maxBytes))
	fault := readAround(file, data, 0)
	if fault != nil && !IsDamage(fault) {
		return Salvaged{}, fault
	}
	if fault == nil && size > maxBytes {
		fault = pathError("read", path, syscall.EFBIG)
	}
	return Salvaged{Data: data, Fault: fault}, nil
}

// readAround fills buffer, with zeros for what is unreadable or past the end.
// If its error is damage, the rest of the buffer is good.
func readAround(file File, buffer []byte, position int64) error {
	n, firstErr := file.ReadAt(buffer, position)
	if !IsDamage(firstErr) {
		clear(buffer[n:])
		return ignoring(io.EOF, firstErr)
	}
	for n < len(buffer) {
		at := position + int64(n)
		sector := buffer[n:min(len(buffer), n+int(SectorBytes-at%SectorBytes))]
		got, err := file.ReadAt(sector, at)
		if ignoring(io.EOF, err) != nil && !IsDamage(err) {
			return err
		}
		clear(sector[got:])
		n += len(sector)
	}
	return firstErr
}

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
