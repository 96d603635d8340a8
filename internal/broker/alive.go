package broker

import (
	"fmt"
	"sync/atomic"
	"time"

	"runnel/internal/broker/liveness"
)

// activities is the broker's work that must never stand still.
type activities struct {
	syncing, ticking, expiring, compressing liveness.Activity
	// probing waits for the locks that every client needs. stuckQueue is what it last found.
	probing    liveness.Activity
	probeBusy  atomic.Bool
	stuckQueue atomic.Pointer[Queue]
}

// Alive returns an error that names any work which has made no progress for
// longer than patience: a sync or a write on a hung disk, a background loop, or
// a lock that is never released. A full or failing disk, which a restart would
// not cure, passes. It returns at once and writes nothing; what it learns of
// locks and queues, it reports at the next call.
func (b *Broker) Alive(patience time.Duration) error {
	l := &b.liveness
	if l.probeBusy.CompareAndSwap(false, true) {
		l.probing.Begin()
		go b.probe()
	}
	for _, work := range [...]struct {
		name string
		*liveness.Activity
	}{
		{"syncing messages", &l.syncing},
		{"syncing bookmarks and acknowledgements", &l.ticking},
		{"applying retention", &l.expiring},
		{"compressing a segment", &l.compressing},
		{"changing the definitions", &l.probing},
	} {
		if stuck := work.StuckFor(); stuck > patience {
			return fmt.Errorf("%s has made no progress for %s", work.name, stuck.Round(time.Millisecond))
		}
	}
	if q := l.stuckQueue.Load(); q != nil {
		if stuck := q.AppendStuckFor(); stuck > patience {
			return fmt.Errorf("storing messages in %s has made no progress for %s", q, stuck.Round(time.Millisecond))
		}
	}
	return nil
}

// probe runs in a goroutine of its own, one at a time, since it may never return.
func (b *Broker) probe() {
	l := &b.liveness
	defer l.probeBusy.Store(false)
	defer l.probing.End()
	b.catalog.mu.Lock()
	queues := b.allQueues()
	b.catalog.mu.Unlock()
	var worst *Queue
	var longest time.Duration
	for _, q := range queues {
		if stuck := q.AppendStuckFor(); stuck > longest {
			worst, longest = q, stuck
		}
	}
	l.stuckQueue.Store(worst)
}
