package broker

import (
	"fmt"
	"sync/atomic"
	"time"

	"runnel/internal/storage/vfs"
)

// activity tells work that is stuck from work that is merely plentiful.
type activity struct {
	running atomic.Int32
	// movedAt is when it last began from rest, or got something done.
	movedAt atomic.Int64
}

func (a *activity) begin() {
	if a.running.Load() == 0 {
		a.progress()
	}
	a.running.Add(1)
}

func (a *activity) progress() { a.movedAt.Store(int64(time.Since(processStart))) }

func (a *activity) end() {
	a.progress()
	a.running.Add(-1)
}

func (a *activity) stuckFor() time.Duration {
	if a.running.Load() == 0 {
		return 0
	}
	return time.Since(processStart) - time.Duration(a.movedAt.Load())
}

// liveness is the broker's work that must never stand still.
type liveness struct {
	syncing, ticking, expiring, compressing activity
	// probing waits for the locks that every client needs. stuckQueue is what it last found.
	probing    activity
	probeBusy  atomic.Bool
	stuckQueue atomic.Pointer[Queue]
}

// Alive returns an error that names any work which has made no progress for
// longer than patience: a sync or a write on a hung disk, a background loop, or
// a lock that is never released. A full or failing disk, which a restart would
// not mend, passes. It returns at once and writes nothing; what it learns of
// locks and queues, it reports at the next call.
func (b *Broker) Alive(patience time.Duration) error {
	l := &b.liveness
	if l.probeBusy.CompareAndSwap(false, true) {
		l.probing.begin()
		go b.probe()
	}
	for _, work := range [...]struct {
		name string
		*activity
	}{
		{"syncing messages", &l.syncing},
		{"syncing bookmarks and acknowledgements", &l.ticking},
		{"applying retention", &l.expiring},
		{"compressing a segment", &l.compressing},
		{"changing the definitions", &l.probing},
	} {
		if stuck := work.stuckFor(); stuck > patience {
			return fmt.Errorf("%s has made no progress for %s", work.name, stuck.Round(time.Millisecond))
		}
	}
	if q := l.stuckQueue.Load(); q != nil {
		if stuck := q.storing.stuckFor(); stuck > patience {
			return fmt.Errorf("storing messages in %s has made no progress for %s", q, stuck.Round(time.Millisecond))
		}
	}
	return nil
}

// probe runs in a goroutine of its own, one at a time, since it may never return.
func (b *Broker) probe() {
	l := &b.liveness
	defer l.probeBusy.Store(false)
	defer l.probing.end()
	b.definitionsMu.Lock()
	queues := b.allQueues()
	b.definitionsMu.Unlock()
	var worst *Queue
	var longest time.Duration
	for _, q := range queues {
		if stuck := q.storing.stuckFor(); stuck > longest {
			worst, longest = q, stuck
		}
	}
	l.stuckQueue.Store(worst)
}

// watchedFS shows the store's syncs while they last.
type watchedFS struct {
	vfs.FS
	syncing *activity
}

func (w watchedFS) SyncFiles(files []vfs.File) []error {
	w.syncing.begin()
	defer w.syncing.end()
	return w.FS.SyncFiles(files)
}
