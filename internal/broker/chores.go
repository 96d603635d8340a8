package broker

import (
	"maps"
	"slices"
	"sync"
	"time"

	"runnel/internal/broker/queue"
)

// chores is the work that is done about every second.
type chores struct {
	quit    chan struct{}
	tickers sync.WaitGroup
	// compressor belongs to its goroutine.
	compressor compressor
	reopener   reopener

	mu sync.Mutex
	// due holds the queues that have asked for the next tick.
	due []*Queue
	// aging holds those that expire, or whose segments do.
	aging map[*Queue]struct{}
}

// startChores starts the goroutines that stop ends. Each chore has its own, so that
// deleting many segments does not delay a sync.
func (b *Broker) startChores() {
	b.reopenIfDue() // what the start has removed may have made room
	b.eachVHost((*VHost).startMQTT)
	for _, chore := range []func(){b.tickQueues, b.compressCold, b.expire, b.reopenIfDue} {
		b.chores.tickers.Go(func() {
			ticker := time.NewTicker(queue.TickInterval)
			defer ticker.Stop()
			for {
				select {
				case <-ticker.C:
					chore()
				case <-b.chores.quit:
					return
				}
			}
		})
	}
}

func (c *chores) stop() {
	close(c.quit)
	c.tickers.Wait()
}

func (c *chores) schedule(q *Queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due = append(c.due, q)
}

func (c *chores) takeDue() (due []*Queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	due, c.due = c.due, nil
	return due
}

// watch must follow the start of a queue, and each change of its settings.
func (c *chores) watch(q *Queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if q.Settings().Ages() {
		c.aging[q] = struct{}{}
	} else {
		delete(c.aging, q)
	}
}

// agingQueues forgets those that have closed.
func (c *chores) agingQueues() []*Queue {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.aging, func(q *Queue, _ struct{}) bool { return q.Closed() })
	return slices.Collect(maps.Keys(c.aging))
}

func (b *Broker) tickQueues() {
	ticking := &b.liveness.ticking
	ticking.Begin()
	defer ticking.End()
	forEachInParallel(b.chores.takeDue(), func(q *Queue) {
		q.Tick()
		ticking.Progress()
	})
	b.shared.BookmarkSyncs.Run()
}

// expire applies the age limits, and then looks at the disk.
func (b *Broker) expire() {
	expiring := &b.liveness.expiring
	expiring.Begin()
	defer expiring.End()
	if err := b.shared.Clock.Tick(); err != nil {
		b.shared.Log.Debug("could not record the clock", "error", err)
	}
	for _, q := range b.chores.agingQueues() {
		if q.Parts.Retainer != nil {
			q.Parts.Retainer.Expire()
		}
		q.deleteIfExpired()
		expiring.Progress()
	}
	b.spareLevels()
	b.shared.Disk.Check()
}

// spareLevels has priority queues close their drained logs, while many are open.
func (b *Broker) spareLevels() {
	if b.replicator != nil || b.shared.OpenLevels.Load() <= b.shared.Config.Limits.IdleLevels() {
		return
	}
	for _, q := range b.allQueues() {
		if q.Parts.Levels != nil && len(q.MessageLogs()) > 1 {
			q.Env.TickSoon()
		}
	}
}
