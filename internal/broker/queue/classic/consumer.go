package classic

import (
	"container/list"
	"errors"
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// consumer takes its share of a classic queue's messages.
type consumer struct {
	queue.ConsumerBase
	store    *store
	priority int64
	// getting says that it serves [queue.Queue.Get]: it is given nothing, and helps itself.
	getting, evenIfPaused bool
	// left says that the queue no longer counts it.
	left bool

	// store.mu guards these. The consumer itself is the only one to set cancelled.
	assigned []assignment
	// credit is how many messages the client could take, and held how many it has
	// been given, both as of the last pause.
	credit, held int64
	cancelled    bool
	// listed and place are where it is in store.consumers and store.available.
	listed *list.Element
	place  place

	// sending holds the assignments of the present run of Next calls.
	sending  []assignment
	expiring bool
	cursor   queue.Cursor
	// unsettled holds what was delivered and is not yet settled.
	unsettled ranges.Set
	// sizing says that store.sizes was there at the last refill.
	sizing bool
	// read has the sizes that it has found and store.sizes, if any, has not been told of.
	read []span
	// rewritten is an entry with changed headers.
	rewritten seglog.Entry
}

func (s *store) newConsumer(options *queue.ConsumeOptions) *consumer {
	added := &consumer{store: s, priority: options.Priority, cursor: queue.Cursor{Levels: s}}
	added.Init(s.env, options)
	return added
}

func (s *store) Consume(options *queue.ConsumeOptions) (queue.Consumer, error) {
	added := s.newConsumer(options)
	if err := s.addConsumer(added, options.Exclusive); err != nil {
		return nil, err
	}
	return added, nil
}

func (s *store) addConsumer(added *consumer, exclusive bool) error {
	if exclusive && s.env.Settings().SingleActive {
		return errs.Forbidden.Errorf("%s has %s, so no consumer can be exclusive", s.env, settings.ArgSingleActive)
	}
	if err := added.Join(exclusive, added.describe); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	added.listed = s.consumers.PushBack(added)
	return nil
}

func (s *store) Get(options *queue.ConsumeOptions) queue.Consumer {
	getter := s.newConsumer(options)
	getter.getting, getter.cancelled, getter.evenIfPaused = true, true, options.EvenIfPaused
	return getter
}

func (c *consumer) describe(*queue.ConsumerInfo) (unsent int64, standby bool) {
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ready.Len(), s.env.Settings().SingleActive && s.consumers.Len() > 0 && s.oldest() != c
}

// assign adds to the consumer's assignments. The caller holds store.mu.
func (c *consumer) assign(a assignment) {
	c.held += a.Len()
	if n := len(c.assigned); n > 0 {
		if last := &c.assigned[n-1]; last.To == a.From && last.fresh == a.fresh && last.redelivered == a.redelivered && last.returns == a.returns {
			last.To = a.To
			return
		}
	}
	c.assigned = append(c.assigned, a)
}

func (c *consumer) Next() *queue.Delivery {
	s := c.store
	if c.getting {
		s.env.NoteUse()
	}
	for passed := 0; passed < queue.MaxScanned || c.getting; passed++ {
		if len(c.sending) == 0 {
			c.refill()
		}
		if len(c.sending) == 0 {
			return nil
		}
		a := c.sending[0]
		entry, next, err := c.cursor.Fetch(a.From)
		usable := entry != nil && (a.fresh || !c.expiring || s.timeLeft(entry) > 0)
		if usable {
			err = c.Prepare(c.cursor.Reader(), c.forClient(entry, a.returns), a.From, a.redelivered)
		}
		if err != nil {
			if errors.Is(err, seglog.ErrRecordGone) {
				continue
			}
			if !errors.Is(err, seglog.ErrClosed) {
				s.env.ReportFailure("read messages", err)
				time.AfterFunc(queue.RetryDelay, c.Waker.Wake)
			}
			return nil
		}
		ids := ranges.Range{From: a.From, To: min(next, a.To)}
		c.sending[0].From = ids.To
		if ids.To == a.To {
			c.sending = ranges.Splice(c.sending, 0, 1, nil)
		}
		if c.sizing && entry != nil {
			c.noteSize(span{ids, int64(entry.BodyBytes)})
		}
		if usable {
			c.Delivery.Repeat = c.Delivery.Repeat && passed == 0
			c.unsettled.Add(ids)
			return &c.Delivery
		}
		c.discard(ids, entry != nil)
	}
	c.Waker.Wake()
	return nil
}

func (c *consumer) noteSize(read span) {
	if n := len(c.read); n > 0 && c.read[n-1].To == read.From {
		c.read[n-1].To, c.read[n-1].bytes = read.To, c.read[n-1].bytes+read.bytes
	} else {
		c.read = append(c.read, read)
	}
}

// reportSizes needs store.mu.
func (c *consumer) reportSizes() {
	for _, read := range c.read {
		c.store.sizes.learn(read)
	}
	c.read = c.read[:0]
}

// discard ends messages that it found to be expired, or else gone.
func (c *consumer) discard(ids ranges.Range, expired bool) {
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	c.reportSizes()
	if expired {
		s.deadLetter(ids, message.Expired)
	} else {
		s.finish(ids)
	}
}

// refill moves the consumer's assignments to sending.
func (c *consumer) refill() {
	s := c.store
	s.mu.Lock()
	c.reportSizes()
	if s.env.Paused() && !c.evenIfPaused {
		s.mu.Unlock()
		return
	}
	if c.getting && s.ready.Len() > 0 {
		c.assign(s.takeHead(1, false))
	}
	c.sending, c.assigned, c.expiring = c.assigned, c.sending, s.expiring
	c.sizing = s.sizes != nil
	s.mu.Unlock()
	if len(c.sending) > 0 && s.acks != nil {
		s.logDelivering()
	}
}

// forClient returns the entry with the headers that the client is to see.
func (c *consumer) forClient(entry *seglog.Entry, returns int64) *seglog.Entry {
	hide := c.store.hidesHeaders(entry)
	if returns == 0 && !hide {
		entry.Repeat = entry.Repeat && c.Delivery.Entry != &c.rewritten
		return entry
	}
	c.rewritten = *entry
	c.rewritten.Repeat = false
	if hide {
		c.rewritten.Header = message.Public(entry.Header)
	}
	if returns > 0 {
		c.rewritten.Header = message.WithDeliveryCount(c.rewritten.Header, returns)
	}
	return &c.rewritten
}

func (s *store) hidesHeaders(entry *seglog.Entry) bool {
	return (s.env.Settings().DeadExchange.Given || s.mayHideHeaders.Load()) && message.HasPrivateHeaders(entry.Header)
}

func (c *consumer) Pause() {
	c.Report()
	c.cursor.Release()
	c.Delivery, c.rewritten = queue.Delivery{}, seglog.Entry{}
}

func (c *consumer) Allow(credit int64) {
	c.NoteCredit(credit)
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	c.reportSizes()
	c.recount()
	c.credit = credit
	if c.cancelled {
		c.credit = 0
	}
	if s.env.Paused() {
		s.takeBack(c, 0)
	}
	s.takeBack(c, c.credit)
	s.lineUp(c)
	s.rebalance(false)
}

// recount puts what a run has left unsent back among the assignments. The caller holds store.mu.
func (c *consumer) recount() {
	if len(c.sending) > 0 {
		c.assigned, c.sending = append(c.sending, c.assigned...), c.assigned[:0]
	}
	c.held = 0
	for _, a := range c.assigned {
		c.held += a.Len()
	}
}

func (c *consumer) Written() {
	for c.NoAck && c.unsettled.Len() > 0 {
		c.Settle(c.unsettled.First(), queue.Acked)
	}
	c.Save()
}

func (c *consumer) Settle(ids ranges.Range, outcome queue.Outcome) {
	s := c.store
	c.unsettled.Remove(ids)
	c.NoteSettled(ids.Len(), outcome)
	s.mu.Lock()
	defer s.mu.Unlock()
	c.reportSizes()
	switch outcome {
	case queue.Acked:
		s.finish(ids)
	case queue.Rejected:
		s.deadLetter(ids, message.Rejected)
	case queue.Requeued:
		s.requeue(ranges.Of(ids))
		// What it holds and has not sent must not overtake what came back.
		c.recount()
		s.takeBack(c, 0)
	}
}

func (c *consumer) Save() {
	c.Report()
	c.store.logFinished()
}

func (c *consumer) Cancel() {
	s := c.store
	s.mu.Lock()
	c.withdraw()
	s.rebalance(false)
	s.mu.Unlock()
	c.cursor.Close()
	if !c.getting && !c.left {
		c.left = true
		c.Leave()
	}
}

// withdraw gives back what was not sent. The caller holds store.mu.
func (c *consumer) withdraw() {
	c.recount()
	if !c.cancelled {
		c.store.removeConsumer(c)
	}
	c.store.takeBack(c, 0)
}

func (c *consumer) Abandon() {
	s := c.store
	s.mu.Lock()
	defer s.mu.Unlock()
	c.withdraw()
	s.requeue(&c.unsettled)
	c.unsettled = ranges.Set{}
}

func (c *consumer) Close(bool) {
	c.Abandon()
	c.Cancel()
	c.Save()
	if !c.getting {
		c.Release()
	}
}
