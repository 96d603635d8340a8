package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A card does one thing at a time, so a confirm waits behind the syncs that a checkpoint
	// has under way. But only those share a commit of the file system's journal, which
	// holds the inodes of all the busy files. So the more files, the more workers.
	minWorkers        = 4
	pathsPerWorker    = 16
	defaultMaxWorkers = 32
	// From manyPaths on, such a commit is hundreds of kilobytes, and the workers are doubled.
	manyPaths = 512
	// urgentWorkers are for when somebody waits.
	urgentWorkers = 16

	retryPause = time.Second
)

// seal ends the active file, if any. The caller holds mu, and nobody else is writing.
func (l *Log) seal() {
	if l.active != nil {
		l.sealed, l.active = append(l.sealed, l.active), nil
	}
}

// beginCheckpoint starts a goroutine that ends once no file is sealed, or at a
// failure. Only a later Append tries again, so an idle log writes nothing. The caller holds mu.
func (l *Log) beginCheckpoint() {
	if l.checkpointing || time.Now().Before(l.retryAt) {
		return
	}
	l.checkpointing = true
	l.background.Go(func() {
		for again := true; again; {
			err := l.emptySealed(minWorkers)
			if err != nil {
				l.reportFailure(err)
			}
			l.mu.Lock()
			if err != nil {
				l.retryAt = time.Now().Add(retryPause)
			}
			again = err == nil && len(l.sealed) > 0
			l.checkpointing = again
			l.mu.Unlock()
		}
	})
}

// Checkpoint empties the log of all that was appended before the call.
func (l *Log) Checkpoint() error {
	l.mu.Lock()
	for l.writing {
		l.changed.Wait()
	}
	l.seal()
	l.mu.Unlock()
	return l.emptySealed(urgentWorkers)
}

// emptySealed checkpoints the files that are sealed when its turn comes.
func (l *Log) emptySealed(leastWorkers int) error {
	l.checkpointMu.Lock()
	defer l.checkpointMu.Unlock()
	l.mu.Lock()
	sealed := slices.Clone(l.sealed)
	l.mu.Unlock()
	for _, f := range sealed {
		if err := l.empty(f, leastWorkers); err != nil {
			return fmt.Errorf("commitlog: checkpoint: %w", err)
		}
	}
	return nil
}

func (l *Log) empty(f *file, leastWorkers int) error {
	l.mu.Lock()
	owners := maps.Clone(f.owners)
	l.mu.Unlock()
	paths := slices.Sorted(maps.Keys(owners))
	workers := len(paths) / pathsPerWorker
	if len(paths) >= manyPaths {
		workers *= 2
	}
	workers = max(min(workers, cmp.Or(l.options.MaxWorkers, defaultMaxWorkers)), leastWorkers)
	var stop atomic.Bool
	errs := inParallel(paths, workers, func(path string) error {
		if stop.Load() {
			return nil
		}
		err := owners[path].Checkpoint()
		if err != nil {
			stop.Store(true)
		}
		return err
	})
	if err := errors.Join(errs...); err != nil {
		return err
	}
	salt := newSalt()
	if err := f.writeHeader(salt); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	f.owners, f.salt, f.end, f.entryBytes = nil, salt, pageBytes, 0
	l.sealed = l.sealed[1:]
	l.failed = l.failed && len(l.sealed) > 0
	return nil
}

// Forget checkpoints one path, and sees to it that none of its entries is ever
// redone. Its owner must not append meanwhile.
func (l *Log) Forget(path string) error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	owner := l.ownerOf(path)
	l.mu.Unlock()
	if owner == nil {
		return nil
	}
	if err := owner.Checkpoint(); err != nil {
		return err
	}
	if l.Append(Entry{Kind: forgotten, Path: path, Owner: owner}) != nil {
		return l.Checkpoint()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.files[0].owners, path)
	delete(l.files[1].owners, path)
	return nil
}

// Stop has the log take no more entries, empties it and removes its files. After
// an error they stay for the next [Log.Replay]. It may be called again.
func (l *Log) Stop() error {
	l.fileBytes.Store(0)
	l.mu.Lock()
	for l.writing || l.gathering != nil {
		l.changed.Wait()
	}
	l.mu.Unlock()
	if err := l.Checkpoint(); err != nil {
		return err
	}
	l.background.Wait()
	for i := range l.files {
		if l.files[i].handle != nil {
			_ = l.files[i].remove() // it is empty, and the next Replay removes it
		}
	}
	return nil
}

// Close is Stop for the last time, when the owners are closed.
func (l *Log) Close() error {
	err := l.Stop()
	l.background.Wait()
	l.files[0].close()
	l.files[1].close()
	return err
}

// inParallel returns the result of work for each item.
func inParallel[T any](items []T, workers int, work func(T) error) []error {
	errs := make([]error, len(items))
	var taken atomic.Int64
	var running sync.WaitGroup
	for range min(workers, len(items)) {
		running.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(items)); i = taken.Add(1) - 1 {
				errs[i] = work(items[i])
			}
		})
	}
	running.Wait()
	return errs
}
