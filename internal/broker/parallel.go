package broker

import (
	"errors"
	"sync"
	"sync/atomic"
)

// ioWorkers is how many queues are opened, synced or closed at once. The file
// system merges their syncs.
const ioWorkers = 8

// inParallel calls work for every item, and returns all the errors.
func inParallel[T any](items []T, work func(T) error) error {
	if len(items) == 1 {
		return work(items[0])
	}
	errs := make([]error, len(items))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(ioWorkers, len(items)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
				errs[i] = work(items[i])
			}
		})
	}
	workers.Wait()
	return errors.Join(errs...)
}

func forEachInParallel[T any](items []T, work func(T)) {
	_ = inParallel(items, func(item T) error {
		work(item)
		return nil
	})
}
