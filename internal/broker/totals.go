package broker

import (
	"sync/atomic"
	"time"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
)

// Totals describe the whole broker. The counters start at zero with it, and never fall.
type Totals struct {
	queue.Traffic
	// Unroutable counts the messages that matched no queue.
	Unroutable int64
	// Damage counts the findings of damaged or missing data, TornTails the writes
	// that a crash had cut short, and DiskFailures the reads and writes that failed.
	Damage, TornTails, DiskFailures int64
	CompressedSegments              int64
	Syncs                           SyncTimes

	// These are what there is now. Queues leaves out Streams.
	Queues, Streams, Consumers int
	Messages, Unacked          int64
	// DeadLetters are those not yet sent, of deleted queues too.
	DeadLetters int64
	// Delayed counts the messages in delayed exchanges.
	Delayed int64
}

// Totals visits every queue, and reads no file.
func (b *Broker) Totals() Totals {
	c := &b.shared.Counters
	totals := Totals{
		Traffic: c.Traffic.Load(), Unroutable: c.Unroutable.Load(),
		Damage: c.Damage.Load(), TornTails: c.TornTails.Load(), DiskFailures: c.DiskFailures.Load(),
		CompressedSegments: b.chores.compressor.segments.Load(), Syncs: b.syncs.load(),
	}
	for _, q := range b.listedQueues() {
		info := q.Info()
		if info.Type == settings.TypeStream {
			totals.Streams++
		} else {
			totals.Queues++
		}
		totals.Consumers += info.Consumers
		totals.Messages += info.Messages
		totals.Unacked += info.Unacked
	}
	for _, q := range b.queuesWithDeleted() {
		if !q.def.Delays {
			totals.DeadLetters += q.Unsent().Count
		}
	}
	totals.Delayed = b.shared.Delayed.Messages.Load()
	return totals
}

// SyncTimes is a histogram of how long the syncs of messages took.
type SyncTimes struct {
	Count int64
	Sum   time.Duration
	// Buckets are cumulative, and Count includes the syncs beyond the last.
	Buckets []SyncBucket
}

// SyncBucket counts the syncs that took no longer than UpTo.
type SyncBucket struct {
	UpTo  time.Duration
	Count int64
}

// syncBounds reach from an NVMe drive to an SD card that is collecting garbage.
var syncBounds = [...]time.Duration{
	250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond,
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second,
}

type syncHistogram struct {
	counts [len(syncBounds) + 1]atomic.Int64
	sum    atomic.Int64
}

func (h *syncHistogram) observe(took time.Duration) {
	bucket := 0
	for bucket < len(syncBounds) && took > syncBounds[bucket] {
		bucket++
	}
	h.counts[bucket].Add(1)
	h.sum.Add(int64(took))
}

func (h *syncHistogram) load() SyncTimes {
	times := SyncTimes{Sum: time.Duration(h.sum.Load()), Buckets: make([]SyncBucket, len(syncBounds))}
	for i, bound := range syncBounds {
		times.Count += h.counts[i].Load()
		times.Buckets[i] = SyncBucket{bound, times.Count}
	}
	times.Count += h.counts[len(syncBounds)].Load()
	return times
}
