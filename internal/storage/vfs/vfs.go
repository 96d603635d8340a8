// Package vfs is the seam between runnel and the file system. OS is the real
// one; package memfs has one in memory that can lose power.
//
// Both keep the same weak promises, and the stores rely on no more:
//
//   - Bytes written to a file, and its size, survive a power cut once Sync has
//     returned. Until then any part of them may be lost, in any order.
//   - A created, renamed or removed name survives once SyncDir of its folder
//     has returned. A rename within one folder is atomic.
//   - After a failed Sync the unsynced bytes may be gone, even if a later Sync
//     succeeds.
//
// Errors are *fs.PathError values, so errors.Is finds fs.ErrNotExist,
// syscall.ENOSPC and the like.
package vfs

import (
	"errors"
	"io"
)

// ErrLocked reports that another process holds a lock.
var ErrLocked = errors.New("locked by another process")

// Mode says how a file is opened.
type Mode int

const (
	// Read opens an existing file for reading.
	Read Mode = iota
	// Write opens an existing file for reading and writing.
	Write
	// Create makes an empty file for reading and writing, emptying one that exists.
	Create
)

// FS is a file system. It is safe for concurrent use.
type FS interface {
	Open(path string, mode Mode) (File, error)
	// Mkdir makes one folder, and fails with fs.ErrExist if the name is taken.
	Mkdir(path string) error
	// Remove deletes a file or an empty folder. An open file stays readable.
	Remove(path string) error
	// Rename moves a file or a folder, replacing a file at the new path.
	Rename(oldPath, newPath string) error
	// List returns a folder's entries, sorted by name.
	List(dir string) ([]Entry, error)
	// SyncDir makes the names in a folder durable.
	SyncDir(dir string) error
	// SyncFiles syncs many files at once. The result holds one error, or nil,
	// for each file.
	SyncFiles(files []File) []error
	// Space describes the file system that holds dir.
	Space(dir string) (Space, error)
	// SettleSpace returns once Space counts what was written and removed, which
	// some file systems put off. It may take as long as a sync.
	SettleSpace(dir string)
	// Lock takes an exclusive lock on a folder, or fails with ErrLocked. It
	// writes nothing. The lock ends with Close or with the process.
	Lock(dir string) (io.Closer, error)
}

// File is an open file. It is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Sync makes the bytes and the size durable, as fdatasync does.
	Sync() error
}

// Entry is a name in a folder.
type Entry struct {
	Name  string
	IsDir bool
}

// Space is the size of a file system.
type Space struct {
	TotalBytes int64
	// FreeBytes is what a process without privileges may still write.
	FreeBytes int64
	// Lags says that FreeBytes may leave out what was written since SettleSpace.
	Lags bool
	// These are zero if there is no limit on the number of files.
	TotalInodes, FreeInodes int64
}
