package broker

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"runnel/amqp"
)

// QueueInfo describes a queue or a stream at one moment.
type QueueInfo struct {
	VHost, Name string
	// Type is "classic", "quorum" or "stream".
	Type                           string
	Durable, AutoDelete, Exclusive bool
	// Arguments include any change of retention. They must not be modified.
	Arguments amqp.Table
	// HasDeadLetterExchange says that DeadLetters and their counts in Traffic apply.
	HasDeadLetterExchange bool
	// Fault is why it could not be opened, or "".
	Fault string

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
	// Retention is what is in force, the config's defaults included.
	Retention Retention
}

// IsStream reports whether reading leaves the messages in place.
func (q *Queue) IsStream() bool { return q.settings.queueType == typeStream }

// Info reads no file.
func (q *Queue) Info() QueueInfo {
	info := QueueInfo{
		VHost: q.vhostName, Name: q.name, Type: q.settings.queueType,
		Durable: q.durable, AutoDelete: q.autoDelete, Exclusive: q.owner != nil, Arguments: q.Arguments(),
		Traffic: q.traffic.load(), Damage: q.damage.Load(), HasDeadLetterExchange: q.settings.deadExchange.given,
	}
	if q.fault != nil {
		info.Fault = q.fault.Error()
		return info
	}
	q.membersMu.Lock()
	info.Consumers = len(q.members)
	for m := range q.members {
		info.Unacked += m.unacked.Load()
	}
	q.membersMu.Unlock()
	q.contents.describe(&info)
	info.DeadLetters = q.contents.unsent()
	return info
}

// Queues describes the queues and streams of all virtual hosts, ordered by host and name.
func (b *Broker) Queues() []QueueInfo {
	queues := b.sortedQueues()
	infos := make([]QueueInfo, len(queues))
	for i, q := range queues {
		infos[i] = q.Info()
	}
	return infos
}

func (b *Broker) sortedQueues() []*Queue {
	queues := b.allQueues()
	slices.SortFunc(queues, func(a, b *Queue) int {
		return cmp.Or(strings.Compare(a.vhostName, b.vhostName), strings.Compare(a.name, b.name))
	})
	return queues
}

// Inspect returns a queue for an operator, even one that is exclusive or could not be opened.
func (v *VHost) Inspect(name string) (*Queue, error) {
	if q := v.findQueue(name); q != nil {
		return q, nil
	}
	return nil, v.notFound("queue", name)
}

func (q *Queue) checkOpen() error {
	if q.fault != nil {
		return amqp.Errorf(amqp.NotFound, "%s could not be opened; see the broker's log", q)
	}
	return nil
}

// asStream refuses a queue that is none, naming what only streams have.
func (q *Queue) asStream(feature string) (*stream, error) {
	if err := q.checkOpen(); err != nil {
		return nil, err
	}
	s, ok := q.contents.(*stream)
	if !ok {
		return nil, refusal("%s is not a stream, so it has no %s", q, feature)
	}
	return s, nil
}

func (s *stream) describe(info *QueueInfo) {
	stats := s.log.Stats()
	info.Messages, info.DiskBytes, info.Segments = stats.Records, stats.DiskBytes, stats.Segments
	info.FirstOffset, info.NextOffset = stats.Start, stats.Next
	info.Retention = s.limits.Load().Retention
	if stats.Records > 0 {
		info.OldestTime, info.NewestTime = time.UnixMilli(stats.OldestTime), time.UnixMilli(stats.NewestTime)
	}
}

func (c *classic) describe(info *QueueInfo) {
	for _, log := range c.logs() {
		stats := log.Stats()
		info.DiskBytes += stats.DiskBytes
		info.Segments += stats.Segments
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Unlike the consumers' own counts, this covers basic.get and cancelled consumers.
	info.Messages, info.Unacked = c.ready.Len(), c.live.Len()-c.ready.Len()-c.dying.count()
}
