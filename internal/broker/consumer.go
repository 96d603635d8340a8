package broker

import (
	"slices"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/ranges"
	"runnel/internal/segstore"
)

const (
	// maxScanned is how many unwanted messages Next passes before it lets the
	// connection's other consumers have a turn.
	maxScanned = 4096
	// retryDelay is the wait after a read fails for want of descriptors or memory.
	retryDelay = 500 * time.Millisecond
	// maxShownArgumentsBytes bounds what a consumer keeps only to be listed.
	maxShownArgumentsBytes = 1 << 10
)

// ConsumeOptions describe a new consumer.
type ConsumeOptions struct {
	Tag string
	// TagChosen says that the client, not the server, gave the tag.
	TagChosen bool
	NoAck     bool
	Exclusive bool
	// Arguments are copied.
	Arguments amqp.Table
	// FileBodyBytes is the size from which a body is wanted as a file.
	FileBodyBytes int
	// Waker is told when Next may have more, or the consumer has ended.
	Waker Waker
	// Peer is nil for a consumer inside the broker.
	Peer Peer
	// uplink says that its leaving is no reason to auto-delete the queue.
	uplink bool
}

// Delivery is a message on its way to a consumer. It is borrowed until the
// consumer's next call. Its Repeat covers Redelivered too.
type Delivery struct {
	*segstore.Entry
	// ID names the message to Settle.
	ID          int64
	Redelivered bool
	// ShowOffset says that the offset goes with it, in OffsetHeader.
	ShowOffset bool
	// ShowLag says that Lag, the number of messages after it, goes too, in LagHeader.
	ShowLag bool
	Lag     int64
	// FromFile says that the body is in File, which the caller must close.
	FromFile bool
	File     segstore.Body

	reader *segstore.Reader
}

// Hold keeps Body valid until the result is released.
func (d *Delivery) Hold() segstore.Held { return d.reader.Hold() }

// Outcome is what a client did with a delivery.
type Outcome int

const (
	// Acked is an acknowledgement.
	Acked Outcome = iota
	// Rejected is a reject or nack without requeue.
	Rejected
	// Requeued asks for the message again.
	Requeued
)

// Consumer is a cursor in a queue. It is for one goroutine at a time. The caller
// counts the prefetch, and asks for a message when it wants one.
type Consumer interface {
	// Allow says how many more messages the client can take. Call it at the start,
	// after each Pause, and after Settle or anything else that changes the number.
	Allow(credit int64)
	// Next returns a message. If it returns nil, the waker will be told when to
	// try again. It never takes long.
	Next() *Delivery
	// Pause ends a run of Next calls, and gives back the memory they borrowed.
	Pause()
	// Written says that all that Next has returned is written to the socket.
	Written()
	// Settle records the outcome of the deliveries with these IDs.
	Settle(ids ranges.Range, outcome Outcome)
	// Save writes what Settle has recorded, so that it survives the process.
	Save()
	// Ended reports whether it will deliver no more, as when the queue has been
	// deleted. It is safe for concurrent use.
	Ended() bool
	// Cancel ends the deliveries. Those already made can still be settled.
	Cancel()
	// Abandon gives back what is not settled, for Close to hand out. Consumers that
	// go together all do this first, so that their messages come back in order.
	Abandon()
	// Close ends the consumer. With clean set, the client closed its channel or
	// connection with code 200.
	Close(clean bool)
}

// Consume starts a consumer, which the caller must close.
func (q *Queue) Consume(options *ConsumeOptions) (Consumer, error) {
	return q.contents.consume(options)
}

// Get returns a consumer that the queue does not count or feed: each Next takes
// the first message, or returns nil if there is none. The caller must close it.
func (q *Queue) Get(options *ConsumeOptions) (Consumer, error) {
	return q.contents.get(options)
}

// member is what all consumers have.
type member struct {
	tag           string
	noAck, uplink bool
	fileBodyBytes int
	waker         Waker
	ended         atomic.Bool
	delivery      Delivery
	// uncounted is what it has done since report was last called.
	uncounted Traffic
	requeues  int64

	// The rest is what an operator is shown, as of the last report.
	peer               Peer
	arguments          amqp.Table
	delivered, unacked atomic.Int64
	outOfCredit        atomic.Bool
	// These are for streams. offset is the next to be read.
	offset           atomic.Int64
	tracked, standby atomic.Bool
}

func (m *member) setUp(options *ConsumeOptions) {
	m.tag, m.noAck, m.fileBodyBytes, m.waker = options.Tag, options.NoAck, options.FileBodyBytes, options.Waker
	m.uplink = options.uplink
	if m.peer = options.Peer; len(options.Arguments) <= maxShownArgumentsBytes {
		m.arguments = slices.Clone(options.Arguments)
	}
}

func (m *member) noteSettled(count int64, outcome Outcome) {
	switch outcome {
	case Acked:
		m.uncounted.Acked += count
	case Rejected:
		m.uncounted.Rejected += count
	case Requeued:
		m.requeues += count
	}
}

func (m *member) noteCredit(credit int64) {
	if out := credit <= 0; out != m.outOfCredit.Load() {
		m.outOfCredit.Store(out)
	}
}

// report makes a run of deliveries or settlements known to other goroutines.
func (m *member) report(q *Queue) {
	t := &m.uncounted
	settled := t.Acked + t.Rejected + m.requeues
	if t.Delivered == 0 && settled == 0 {
		return
	}
	addIfAny(&m.delivered, t.Delivered)
	addIfAny(&m.unacked, t.Delivered-settled)
	q.addTraffic(t)
	m.uncounted, m.requeues = Traffic{}, 0
}

func (m *member) Ended() bool { return m.ended.Load() }

// prepare fills in the delivery of the entry that the reader has just returned.
func (m *member) prepare(reader *segstore.Reader, entry *segstore.Entry, id int64, redelivered bool) (err error) {
	d := &m.delivery
	entry.Repeat = entry.Repeat && redelivered == d.Redelivered
	d.Entry, d.ID, d.Redelivered, d.reader = entry, id, redelivered, reader
	if d.FromFile = entry.BodyBytes >= m.fileBodyBytes || len(entry.Body) < entry.BodyBytes; d.FromFile {
		if d.File, err = reader.OpenBody(); err != nil {
			return err
		}
	}
	m.uncounted.Delivered++
	m.uncounted.DeliveredBytes += int64(entry.BodyBytes)
	if redelivered {
		m.uncounted.Redelivered++
	}
	return nil
}

// admit counts a new consumer, if the queue and the broker have room for it.
func (q *Queue) admit(m *member, exclusive bool) error {
	b := q.broker
	q.membersMu.Lock()
	defer q.membersMu.Unlock()
	if q.deleting {
		return q.gone()
	}
	if q.exclusive || exclusive && len(q.members) > 0 {
		return amqp.Errorf(amqp.AccessRefused, "%s in exclusive use", q)
	}
	if limit := int64(b.config.Limits.MaxConsumers); b.consumers.Add(1) > limit {
		b.consumers.Add(-1)
		return refusal("cannot consume from queue %s: the broker has %d consumers (limits.max_consumers)", quoted(q.name), limit)
	}
	if q.members == nil {
		q.members = make(map[*member]struct{})
	}
	q.members[m], q.exclusive = struct{}{}, exclusive
	return nil
}

// dismiss takes a consumer off its queue. It counts against the broker's limit
// until it is closed.
func (q *Queue) dismiss(m *member) {
	q.membersMu.Lock()
	delete(q.members, m)
	q.exclusive = false
	abandoned := len(q.members) == 0 && !q.deleting && !m.uplink
	q.membersMu.Unlock()
	q.noteUse()
	// Consumers that a shutdown cuts off have not given up their queue.
	if abandoned && q.autoDelete && !q.broker.stopping.Load() {
		q.deleteIfUnused()
	}
}

// endConsumers tells the consumers that the queue is deleted.
func (q *Queue) endConsumers() {
	q.membersMu.Lock()
	defer q.membersMu.Unlock()
	for m := range q.members {
		m.ended.Store(true)
		m.waker.Wake()
	}
}
