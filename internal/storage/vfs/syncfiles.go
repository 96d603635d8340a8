package vfs

import (
	"sync"
	"sync/atomic"
)

// Each sync in progress occupies a thread.
const maxConcurrentSyncs = 16

// SyncFiles implements FS. Syncing at once lets the kernel merge the syncs into few
// journal commits. It never uses syncfs, which waits for other programs' data, and on
// overlayfs and FUSE succeeds with nothing stored.
func (OS) SyncFiles(files []File) []error {
	errs := make([]error, len(files))
	if len(files) == 1 {
		errs[0] = files[0].Sync()
		return errs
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
	return errs
}

// SyncFile makes durable what was written to a file through any descriptor.
func SyncFile(fsys FS, path string) error {
	file, err := fsys.Open(path, Read)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
