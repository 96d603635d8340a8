package broker

import (
	"maps"
	"slices"
	"time"
)

// tickInterval leaves a bookmark's sync time to finish within a second.
const tickInterval = 900 * time.Millisecond

// startTickers starts the goroutines that Close ends. Each chore has its own,
// so that deleting many segments does not delay a sync.
func (b *Broker) startTickers() {
	for _, chore := range b.chores() {
		b.tickers.Go(func() {
			ticker := time.NewTicker(tickInterval)
			defer ticker.Stop()
			for {
				select {
				case <-ticker.C:
					chore()
				case <-b.quit:
					return
				}
			}
		})
	}
}

// Tick does once what the broker otherwise does about every second.
func (b *Broker) Tick() {
	for _, chore := range b.chores() {
		chore()
	}
}

func (b *Broker) chores() []func() {
	return []func(){b.tickQueues, b.compressCold, b.expire}
}

// tickSoon has the queue's contents ticked at the broker's next tick.
func (q *Queue) tickSoon() {
	if q.tickDue.Load() || q.tickDue.Swap(true) {
		return
	}
	b := q.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	b.due = append(b.due, q)
}

func (b *Broker) tickQueues() {
	b.liveness.ticking.begin()
	defer b.liveness.ticking.end()
	b.mu.Lock()
	due := b.due
	b.due = nil
	b.mu.Unlock()
	_ = inParallel(due, func(q *Queue) error {
		q.tickDue.Store(false)
		if !q.closed.Load() {
			q.contents.tick()
		}
		b.liveness.ticking.progress()
		return nil
	})
}

// watch has expire called at every tick, until the queue is closed.
func (b *Broker) watch(q *Queue, expire func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !q.closed.Load() {
		b.aging[q] = expire
	}
}

func (b *Broker) unwatch(q *Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.aging, q)
}

// expire applies the age limits, and then looks at the disk.
func (b *Broker) expire() {
	b.liveness.expiring.begin()
	defer b.liveness.expiring.end()
	if err := b.clock.Tick(); err != nil {
		b.logger.Debug("could not record the clock", "error", err)
	}
	b.mu.Lock()
	aging := slices.Collect(maps.Values(b.aging))
	b.mu.Unlock()
	for _, expire := range aging {
		expire()
		b.liveness.expiring.progress()
	}
	b.disk.check()
}
