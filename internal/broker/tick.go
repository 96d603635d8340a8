package broker

import (
	"maps"
	"slices"
	"sync/atomic"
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
	return []func(){b.syncBookmarks, b.expire}
}

func (b *Broker) syncBookmarks() {
	b.mu.Lock()
	queues := slices.Collect(maps.Keys(b.unsynced))
	clear(b.unsynced)
	b.mu.Unlock()
	_ = inParallel(queues, func(q *Queue) error {
		q.tracker.sync()
		return nil
	})
}

// expire applies the age limits, and then looks at the disk.
func (b *Broker) expire() {
	if err := b.clock.Tick(); err != nil {
		b.logger.Debug("could not record the clock", "error", err)
	}
	b.mu.Lock()
	aging := maps.Clone(b.aging)
	b.mu.Unlock()
	for q, maxAge := range aging {
		q.reportFailure("drop expired messages", q.log.Expire(b.clock.Cutoff(maxAge)))
	}
	b.disk.check()
}

// throttle lets a repeating event be logged once in a while.
type throttle struct {
	quietUntil atomic.Int64
}

const throttleInterval = 10 * time.Second

var processStart = time.Now()

func (t *throttle) allow() bool {
	now, until := int64(time.Since(processStart)), t.quietUntil.Load()
	return now >= until && t.quietUntil.CompareAndSwap(until, now+int64(throttleInterval))
}
