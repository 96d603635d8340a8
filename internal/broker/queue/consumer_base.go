package queue

import (
	"slices"
	"sync"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/storage/seglog"
)

// maxShownArgumentsBytes bounds what a consumer keeps only to be listed.
const maxShownArgumentsBytes = 1 << 10

// ConsumerBase is what every kind's [Consumer] embeds. It fills in deliveries,
// counts them, and keeps the consumer's place in its queue.
type ConsumerBase struct {
	Tag      string
	NoAck    bool
	Waker    Waker
	Delivery Delivery

	env           *Env
	uplink        bool
	fileBodyBytes *int
	ended         atomic.Bool
	// uncounted is what it has done since Report was last called.
	uncounted Traffic
	requeues  int64

	// The rest is what an operator is shown, as of the last Report.
	peer               Peer
	arguments          amqp.Table
	describe           DescribeFunc
	delivered, unacked atomic.Int64
	outOfCredit        atomic.Bool
}

// DescribeFunc adds to info what only the consumer's kind knows. It returns how many
// messages wait for the consumer, and whether it stands by. Any goroutine may call it.
type DescribeFunc func(info *ConsumerInfo) (unsent int64, standby bool)

// Init comes before all else.
func (c *ConsumerBase) Init(env *Env, options *ConsumeOptions) {
	c.Tag, c.NoAck, c.Waker = options.Tag, options.NoAck, options.Waker
	c.env, c.uplink, c.fileBodyBytes, c.peer = env, options.Uplink, options.FileBodyBytesAt, options.Peer
	if c.fileBodyBytes == nil {
		c.fileBodyBytes = new(options.FileBodyBytes)
	}
	if len(options.Arguments) <= maxShownArgumentsBytes {
		c.arguments = slices.Clone(options.Arguments)
	}
}

// Prepare fills in the Delivery of the entry that the reader has just returned.
func (c *ConsumerBase) Prepare(reader *seglog.Reader, entry *seglog.Entry, id int64, redelivered bool) (err error) {
	d := &c.Delivery
	entry.Repeat = entry.Repeat && redelivered == d.Redelivered
	d.Entry, d.ID, d.Redelivered, d.reader = entry, id, redelivered, reader
	d.FromFile = entry.BodyBytes >= *c.fileBodyBytes || len(entry.Body) < entry.BodyBytes
	if d.FromFile {
		if d.File, err = reader.OpenBody(); err != nil {
			return err
		}
	}
	c.uncounted.Delivered++
	c.uncounted.DeliveredBytes += int64(entry.BodyBytes)
	if redelivered {
		c.uncounted.Redelivered++
	}
	return nil
}

// NoteSettled counts outcomes, for the next Report.
func (c *ConsumerBase) NoteSettled(count int64, outcome Outcome) {
	switch outcome {
	case Acked:
		c.uncounted.Acked += count
	case Rejected:
		c.uncounted.Rejected += count
	case Requeued:
		c.requeues += count
	}
}

// NoteCredit is for [Consumer.Allow].
func (c *ConsumerBase) NoteCredit(credit int64) {
	out := credit <= 0
	if out != c.outOfCredit.Load() {
		c.outOfCredit.Store(out)
	}
}

// Report makes a run of deliveries or settlements known to other goroutines.
func (c *ConsumerBase) Report() {
	t := &c.uncounted
	settled := t.Acked + t.Rejected + c.requeues
	if t.Delivered == 0 && settled == 0 {
		return
	}
	addIfAny(&c.delivered, t.Delivered)
	addIfAny(&c.unacked, t.Delivered-settled)
	c.env.AddTraffic(t)
	c.uncounted, c.requeues = Traffic{}, 0
}

// Unacked is as of the last Report.
func (c *ConsumerBase) Unacked() int64 { return c.unacked.Load() }

// End tells the consumer's owner that it will deliver no more. Any goroutine may call it.
func (c *ConsumerBase) End() {
	c.ended.Store(true)
	c.Waker.Wake()
}

func (c *ConsumerBase) Ended() bool { return c.ended.Load() }

// Join counts the consumer, if the queue and the broker have room for it. Leave and then Release undo that.
func (c *ConsumerBase) Join(exclusive bool, describe DescribeFunc) error {
	env, set := c.env, &c.env.consumers
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.deleting {
		return env.Gone()
	}
	if set.exclusive || exclusive && len(set.all) > 0 {
		return errs.Forbidden.Errorf("%s in exclusive use", env)
	}
	count, limit := env.consumerCount.Add(1), int64(env.Config.Limits.MaxConsumers)
	if count > limit {
		c.Release()
		return errs.Invalid.Errorf("cannot consume from queue %s: the broker has %d consumers (limits.max_consumers)", errs.Quote(env.Name), limit)
	}
	if set.all == nil {
		set.all = make(map[*ConsumerBase]struct{})
	}
	c.describe, set.all[c], set.exclusive = describe, struct{}{}, exclusive
	return nil
}

// Leave takes the consumer off its queue, which may delete that. The caller holds none of the queue's locks.
func (c *ConsumerBase) Leave() {
	set := &c.env.consumers
	set.mu.Lock()
	delete(set.all, c)
	set.exclusive = false
	last := len(set.all) == 0 && !set.deleting && !c.uplink
	set.mu.Unlock()
	c.env.NoteUse()
	if last {
		c.env.LastConsumerLeft()
	}
}

// Release stops counting a closed consumer against the broker's limit.
func (c *ConsumerBase) Release() { c.env.consumerCount.Add(-1) }

// consumerSet is the consumers of one queue.
type consumerSet struct {
	mu        sync.Mutex
	all       map[*ConsumerBase]struct{}
	exclusive bool // the only consumer asked to be so
	deleting  bool // no consumer may join
	// usedAt is when x-expires last started counting, on the run clock.
	usedAt int64
}

// NoteUse restarts x-expires.
func (e *Env) NoteUse() {
	if e.Settings().ExpiresMillis != args.Unset {
		e.consumers.mu.Lock()
		defer e.consumers.mu.Unlock()
		_, e.consumers.usedAt = e.Clock.Now()
	}
}

func (s *consumerSet) count() (consumers int, unacked int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.all {
		unacked += c.Unacked()
	}
	return len(s.all), unacked
}

func (s *consumerSet) len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.all)
}

func (s *consumerSet) reopen() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deleting = false
}

func (s *consumerSet) endAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.all {
		c.End()
	}
}
