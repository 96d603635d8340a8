package broker

import (
	"sync/atomic"
	"time"
)

// Traffic counts what has happened to messages since the broker started.
type Traffic struct {
	// Published counts the messages that a queue stored or, in [Totals], that the
	// broker took in, however many queues each went to. The bytes are the bodies'.
	Published, PublishedBytes int64
	// Delivered includes Redelivered.
	Delivered, DeliveredBytes, Redelivered int64
	// Acked includes the deliveries that need no acknowledgement, and Rejected
	// leaves out those that were requeued.
	Acked, Rejected int64
	// Repeats were confirmed and not stored, as their producer had sent them before.
	Repeats int64
	// UplinkLoops were confirmed and not stored, as a loop of uplinks had brought them again.
	UplinkLoops int64
	// DroppedUnread were dropped by retention, or for room, before a reader had them.
	DroppedUnread int64
	// LoopedDeadLetters were kept from a queue in which they had died before, and
	// UnroutableDeadLetters matched no queue.
	LoopedDeadLetters, UnroutableDeadLetters int64
}

// trafficCounters are added to once for each batch, never for each message.
type trafficCounters struct {
	uplinkLoops                              atomic.Int64
	published, publishedBytes                atomic.Int64
	delivered, deliveredBytes, redelivered   atomic.Int64
	acked, rejected                          atomic.Int64
	repeats, droppedUnread                   atomic.Int64
	loopedDeadLetters, unroutableDeadLetters atomic.Int64
}

func (c *trafficCounters) add(t *Traffic) {
	addIfAny(&c.published, t.Published)
	addIfAny(&c.publishedBytes, t.PublishedBytes)
	addIfAny(&c.delivered, t.Delivered)
	addIfAny(&c.deliveredBytes, t.DeliveredBytes)
	addIfAny(&c.redelivered, t.Redelivered)
	addIfAny(&c.acked, t.Acked)
	addIfAny(&c.rejected, t.Rejected)
	addIfAny(&c.repeats, t.Repeats)
	addIfAny(&c.droppedUnread, t.DroppedUnread)
	addIfAny(&c.loopedDeadLetters, t.LoopedDeadLetters)
	addIfAny(&c.unroutableDeadLetters, t.UnroutableDeadLetters)
}

func addIfAny(counter *atomic.Int64, n int64) {
	if n != 0 {
		counter.Add(n)
	}
}

func (c *trafficCounters) load() Traffic {
	return Traffic{
		Published: c.published.Load(), PublishedBytes: c.publishedBytes.Load(),
		Delivered: c.delivered.Load(), DeliveredBytes: c.deliveredBytes.Load(), Redelivered: c.redelivered.Load(),
		Acked: c.acked.Load(), Rejected: c.rejected.Load(),
		Repeats: c.repeats.Load(), DroppedUnread: c.droppedUnread.Load(), UplinkLoops: c.uplinkLoops.Load(),
		LoopedDeadLetters: c.loopedDeadLetters.Load(), UnroutableDeadLetters: c.unroutableDeadLetters.Load(),
	}
}

// addTraffic counts for the queue and for the broker, whose totals outlive it.
func (q *Queue) addTraffic(t *Traffic) {
	q.traffic.add(t)
	q.broker.counters.traffic.add(t)
}

// counters are the broker's own.
type counters struct {
	traffic                         trafficCounters
	unroutable                      atomic.Int64
	damage, tornTails, diskFailures atomic.Int64
	compressedSegments              atomic.Int64
	syncs                           syncHistogram
}

// Totals describe the whole broker. The counters start at zero with it, and never fall.
type Totals struct {
	Traffic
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
}

// Totals visits every queue, and reads no file.
func (b *Broker) Totals() Totals {
	c := &b.counters
	totals := Totals{
		Traffic: c.traffic.load(), Unroutable: c.unroutable.Load(),
		Damage: c.damage.Load(), TornTails: c.tornTails.Load(), DiskFailures: c.diskFailures.Load(),
		CompressedSegments: c.compressedSegments.Load(), Syncs: c.syncs.load(),
	}
	for _, q := range b.allQueues() {
		info := q.Info()
		if info.Type == typeStream {
			totals.Streams++
		} else {
			totals.Queues++
		}
		totals.Consumers += info.Consumers
		totals.Messages += info.Messages
		totals.Unacked += info.Unacked
		totals.DeadLetters += info.DeadLetters.Count
	}
	for _, q := range b.deletedQueues() {
		totals.DeadLetters += q.Info().DeadLetters.Count
	}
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
