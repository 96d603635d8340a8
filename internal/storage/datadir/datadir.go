// Package datadir knows where things are in a data folder, and which format it has.
// docs/formats.md describes the files.
package datadir

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"runnel/internal/storage/vfs"
)

// Names within a queue's folder.
const (
	AcksFolder    = "acks"
	BookmarksFile = "bookmarks"
	KeysFolder    = "keys"
)

// TransientID marks the ID of something that does not outlive the broker.
const TransientID = 1 << 62

// PriorityFolder names the folder, within a queue's, for the messages of a priority.
func PriorityFolder(priority int64) string {
	if priority == 0 {
		return ""
	}
	return "priority-" + strconv.FormatInt(priority, 10)
}

// Folder is a data folder, which need not exist.
type Folder struct {
	fs  vfs.FS
	dir string
}

// New touches no file.
func New(fsys vfs.FS, dir string) Folder { return Folder{fsys, filepath.Clean(dir)} }

// Lock makes the folder if need be, and keeps other processes out of it.
func (f Folder) Lock() (io.Closer, error) {
	// A parent that cannot be synced is no reason to refuse a folder that is there.
	dirErr := vfs.EnsureDir(f.fs, f.dir)
	lock, err := f.fs.Lock(f.dir)
	if err != nil && dirErr != nil && !errors.Is(err, vfs.ErrLocked) {
		return nil, dirErr
	}
	return lock, err
}

func (f Folder) Dir() string          { return f.dir }
func (f Folder) ProbePath() string    { return filepath.Join(f.dir, "runnel-probe.tmp") }
func (f Folder) MarkerPath() string   { return filepath.Join(f.dir, "FORMAT") }
func (f Folder) ClockPath() string    { return filepath.Join(f.dir, "clock") }
func (f Folder) QueuesDir() string    { return filepath.Join(f.dir, "queues") }
func (f Folder) TransientDir() string { return filepath.Join(f.dir, "transient-queues") }
func (f Folder) DamagedDir() string   { return filepath.Join(f.dir, vfs.DamagedDir) }

// QueueDir names a queue's folder by its ID, so no user's text reaches a path.
func (f Folder) QueueDir(id uint64) string {
	if id&TransientID != 0 {
		return filepath.Join(f.TransientDir(), strconv.FormatUint(id&^TransientID, 10))
	}
	return filepath.Join(f.QueuesDir(), strconv.FormatUint(id, 10))
}

// QueueOf returns the ID of the stored queue whose folder is or holds a path, or 0.
func (f Folder) QueueOf(path string) uint64 {
	name, _, _ := strings.Cut(strings.TrimPrefix(path, f.QueuesDir()+"/"), "/")
	id, _ := strconv.ParseUint(name, 10, 62)
	return id
}

// QueueIDs lists the queues that have a folder.
func (f Folder) QueueIDs() ([]uint64, error) {
	entries, err := f.fs.List(f.QueuesDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var ids []uint64
	for _, entry := range entries {
		if id, err := strconv.ParseUint(entry.Name, 10, 62); err == nil && entry.IsDir && strconv.FormatUint(id, 10) == entry.Name {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// CheckWritable finds out at the start, rather than at the first publish, that
// the folder cannot be written. A disk that is merely full passes.
func (f Folder) CheckWritable() error {
	file, err := f.fs.Open(f.ProbePath(), vfs.Create)
	if err == nil {
		file.Close()
		err = f.fs.Remove(f.ProbePath())
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return err
	}
	return nil
}

// Prepare makes the marker and the folder of queues sound and durable.
func (f Folder) Prepare() error {
	if state, err := f.ReadMarker(); err != nil || state != MarkerSound {
		if err := f.writeMarker(); err != nil {
			return err
		}
	}
	// A folder that a killed process made may not be durable yet.
	if err := vfs.EnsureDir(f.fs, f.QueuesDir()); err != nil {
		return err
	}
	return f.fs.SyncDir(f.QueuesDir())
}

// RemoveTransient deletes the files of the queues that do not outlive the broker.
func (f Folder) RemoveTransient() error { return vfs.RemoveTree(f.fs, f.TransientDir()) }

// HasForeignClock reports whether something other than runnel has left a file where the clock belongs.
func (f Folder) HasForeignClock() bool {
	state, _ := f.ReadMarker() // an error counts as a marker
	_, err := vfs.FileSize(f.fs, f.ClockPath())
	return state == MarkerMissing && !errors.Is(err, fs.ErrNotExist)
}
