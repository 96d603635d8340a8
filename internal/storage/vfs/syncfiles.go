package vfs

import (
	"sync"
	"sync/atomic"
)

const (
	// From this many files on, one sync of the whole file system is cheaper
	// than one for each, even though it also flushes other programs' data.
	minFilesForSyncfs = 8
	// Each sync in progress occupies a thread.
	maxConcurrentSyncs = 16
)

// SyncFiles implements FS.
func (OS) SyncFiles(files []File) []error {
	errs := make([]error, len(files))
	if len(files) < minFilesForSyncfs || !syncFileSystem(files, errs) {
		syncConcurrently(files, errs)
	}
	return errs
}

// syncConcurrently lets the kernel merge the syncs into few journal commits.
func syncConcurrently(files []File, errs []error) {
	if len(files) == 1 {
		errs[0] = files[0].Sync()
		return
	}
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range min(len(files), maxConcurrentSyncs) {
		workers.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(files)); i = taken.Add(1) - 1 {
				errs[i] = files[i].Sync()
			}
		})
	}
	workers.Wait()
}
