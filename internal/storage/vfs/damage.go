package vfs

import (
	"errors"
	"io"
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
