// Package liveness tells work that is stuck from work that is merely plentiful.
package liveness

import (
	"sync/atomic"
	"time"

	"runnel/internal/storage/vfs"
)

var processStart = time.Now()

// Activity is one kind of work, which any number of goroutines may be doing.
type Activity struct {
	running atomic.Int32
	// movedAt is when it last began from rest, or got something done.
	movedAt atomic.Int64
}

// Begin must be followed by End.
func (a *Activity) Begin() {
	if a.running.Load() == 0 {
		a.Progress()
	}
	a.running.Add(1)
}

// Progress says that something got done.
func (a *Activity) Progress() { a.movedAt.Store(int64(time.Since(processStart))) }

func (a *Activity) End() {
	a.Progress()
	a.running.Add(-1)
}

// StuckFor returns how long work has been under way without progress.
func (a *Activity) StuckFor() time.Duration {
	if a.running.Load() == 0 {
		return 0
	}
	return time.Since(processStart) - time.Duration(a.movedAt.Load())
}

// WatchSyncs returns a file system whose SyncFiles counts as this activity.
func (a *Activity) WatchSyncs(fsys vfs.FS) vfs.FS { return watchedFS{fsys, a} }

type watchedFS struct {
	vfs.FS
	syncing *Activity
}

func (w watchedFS) SyncFiles(files []vfs.File) []error {
	w.syncing.Begin()
	defer w.syncing.End()
	return w.FS.SyncFiles(files)
}
