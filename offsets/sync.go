package offsets

import (
	"cmp"
	"io/fs"
	"path/filepath"
)

// Sync makes all earlier changes survive a power cut, and repairs a damaged
// file. With nothing to do it touches no file. Other calls go on while it waits
// for the disk, except in the rare case that it has to replace the file.
func (f *File) Sync() error {
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return wrap(fs.ErrClosed)
	}
	if !f.dirty && !f.behind {
		return nil
	}
	return wrap(f.sync())
}

// SyncAll is Sync, but writes the bookmarks that have not changed too. It is for
// a file that was opened after [RedoMoves] had failed to sync it.
func (f *File) SyncAll() error {
	f.mu.Lock()
	f.behind = f.behind || f.cells > 0
	f.mu.Unlock()
	return f.Sync()
}

// sync is called with both locks held, and lets go of mu while it waits.
func (f *File) sync() error {
	_ = f.endMoves() // after an error the file is behind
	catchUpErr := f.catchUp()
	handle, syncName := f.handle, !f.nameDurable && f.cells > 0
	f.syncing = handle
	f.round++
	f.dirty, f.reshaped, f.nameDurable = false, false, true

	f.mu.Unlock()
	var fileErr, nameErr error
	if handle != nil {
		fileErr = handle.Sync()
	}
	if syncName {
		nameErr = f.fsys.SyncDir(filepath.Dir(f.path))
	}
	f.mu.Lock()

	f.syncing = nil
	if handle != nil && (f.handle != handle || !f.dirty) {
		_ = handle.Close() // Sync has given the verdict
		if f.handle == handle {
			f.handle = nil
		}
	}
	if fileErr != nil {
		f.behind = true // the kernel may have dropped the pages
	}
	if nameErr != nil {
		f.nameDurable = false
	}
	err := cmp.Or(catchUpErr, fileErr, nameErr)
	if err != nil {
		f.dirty, f.reshaped = true, true
	}
	return err
}

// catchUp writes whatever is in memory only, and compacts an oversized file.
func (f *File) catchUp() error {
	if !f.behind && f.unplaced == 0 && !f.oversized() {
		return nil
	}
	err := f.rewrite()
	if err == nil {
		return nil
	}
	if f.behind && f.overwrite() != nil || f.unplaced > 0 {
		return err
	}
	f.failedRewrites = 0
	return nil
}
