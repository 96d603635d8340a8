package queue

import (
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/settings"
)

// Info describes a queue or a stream at one moment.
type Info struct {
	VHost, Name string
	// Type is "classic", "quorum" or "stream".
	Type                           string
	Durable, AutoDelete, Exclusive bool
	// Arguments include any change of retention. They must not be modified.
	Arguments amqp.Table
	// Settings are those in force, from all sources.
	Settings *settings.Queue
	// HasDeadLetterExchange says that DeadLetters and their counts in Traffic apply.
	HasDeadLetterExchange bool
	// Fault is why it could not be opened, or "".
	Fault  string
	Paused bool

	// Messages is what waits in a queue, or all that a stream holds. Unacked is
	// what consumers have and have not settled.
	Messages, Unacked int64
	DeadLetters       UnsentDeadLetters
	Consumers         int
	DiskBytes         int64
	Segments          int
	Traffic
	// Damage counts the findings of damaged or missing data since the start.
	Damage int64

	// The rest is for streams. The times are zero if it is empty.
	FirstOffset, NextOffset int64
	OldestTime, NewestTime  time.Time
	// Keys counts those whose last messages it keeps. One that has ended may count for a second more.
	Keys int64
	// MissedBefore is what the bookmark furthest behind had missed at the start, where DroppedUnread begins.
	MissedBefore int64
	// Retention is what is in force, the config's defaults included.
	Retention settings.Retention
}

// Info reads no file. It leaves Durable, AutoDelete and Exclusive to the catalogue.
func (q *Queue) Info() Info {
	env, resolved := q.Env, q.Settings()
	info := Info{
		VHost: env.VHost, Name: env.Name, Type: resolved.Type, Arguments: resolved.Arguments, Settings: resolved,
		Traffic: env.Traffic(), Damage: q.damage.Load(), HasDeadLetterExchange: resolved.DeadExchange.Given,
	}
	info.Paused = env.Paused()
	if q.fault != nil {
		info.Fault = q.fault.Error()
		return info
	}
	info.Consumers, info.Unacked = env.consumers.count()
	_, info.DiskBytes = q.closedTotals()
	for _, log := range q.allLogs() {
		stats := log.Stats()
		info.DiskBytes += stats.DiskBytes
		info.Segments += stats.Segments
	}
	q.Parts.Store.Describe(&info)
	info.DeadLetters = q.Unsent()
	return info
}

// Traffic counts what has happened to messages since the broker started.
type Traffic struct {
	// Published counts the messages that a queue stored or, in the broker's totals, that the
	// broker took in, however many queues each went to. The bytes are the bodies'.
	Published, PublishedBytes int64
	// Delivered includes Redelivered.
	Delivered, DeliveredBytes, Redelivered int64
	// Acked includes the deliveries that need no acknowledgement, and Rejected
	// leaves out those that were requeued.
	Acked, Rejected int64
	// Repeats were confirmed and not stored, as their producer had sent them before, or their header marked them as duplicates.
	Repeats int64
	// UplinkLoops were confirmed and not stored, as a loop of uplinks had brought them again.
	UplinkLoops int64
	// DroppedUnread were dropped by retention, or for room, before a reader had them.
	DroppedUnread int64
	// LoopedDeadLetters were kept from a queue in which they had died before, and
	// UnroutableDeadLetters matched no queue.
	LoopedDeadLetters, UnroutableDeadLetters int64
}

// TrafficCounters are added to once for each batch, never for each message.
type TrafficCounters struct {
	uplinkLoops                              atomic.Int64
	published, publishedBytes                atomic.Int64
	delivered, deliveredBytes, redelivered   atomic.Int64
	acked, rejected                          atomic.Int64
	repeats, droppedUnread                   atomic.Int64
	loopedDeadLetters, unroutableDeadLetters atomic.Int64
}

func (c *TrafficCounters) add(t *Traffic) {
	addIfAny(&c.published, t.Published)
	addIfAny(&c.publishedBytes, t.PublishedBytes)
	addIfAny(&c.delivered, t.Delivered)
	addIfAny(&c.deliveredBytes, t.DeliveredBytes)
	addIfAny(&c.redelivered, t.Redelivered)
	addIfAny(&c.acked, t.Acked)
	addIfAny(&c.rejected, t.Rejected)
	addIfAny(&c.repeats, t.Repeats)
	addIfAny(&c.uplinkLoops, t.UplinkLoops)
	addIfAny(&c.droppedUnread, t.DroppedUnread)
	addIfAny(&c.loopedDeadLetters, t.LoopedDeadLetters)
	addIfAny(&c.unroutableDeadLetters, t.UnroutableDeadLetters)
}

// AddDelivered counts messages that no [Consumer] has sent.
func (c *TrafficCounters) AddDelivered(count, bodyBytes int64) {
	addIfAny(&c.delivered, count)
	addIfAny(&c.deliveredBytes, bodyBytes)
}

func addIfAny(counter *atomic.Int64, n int64) {
	if n != 0 {
		counter.Add(n)
	}
}

func (c *TrafficCounters) Load() Traffic {
	return Traffic{
		Published: c.published.Load(), PublishedBytes: c.publishedBytes.Load(),
		Delivered: c.delivered.Load(), DeliveredBytes: c.deliveredBytes.Load(), Redelivered: c.redelivered.Load(),
		Acked: c.acked.Load(), Rejected: c.rejected.Load(),
		Repeats: c.repeats.Load(), DroppedUnread: c.droppedUnread.Load(), UplinkLoops: c.uplinkLoops.Load(),
		LoopedDeadLetters: c.loopedDeadLetters.Load(), UnroutableDeadLetters: c.unroutableDeadLetters.Load(),
	}
}

// Counters are for all of a broker's queues, deleted ones too.
type Counters struct {
	Traffic TrafficCounters
	// Unroutable counts the messages that matched no queue.
	Unroutable atomic.Int64
	// Damage counts the findings of damaged or missing data, TornTails the writes
	// that a crash had cut short, and DiskFailures the reads and writes that failed.
	Damage, TornTails, DiskFailures atomic.Int64
}
