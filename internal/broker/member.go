package broker

import (
	"slices"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/storage/seglog"
)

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
func (m *member) prepare(reader *seglog.Reader, entry *seglog.Entry, id int64, redelivered bool) (err error) {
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
