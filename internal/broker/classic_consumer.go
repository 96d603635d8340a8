package broker

import (
	"errors"
	"math"
	"time"

	"runnel/amqp"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	argPriority         = "x-priority"
	deliveryCountHeader = "x-delivery-count"
)

// classicConsumer takes its share of a classic queue's messages.
type classicConsumer struct {
	member
	queue    *classic
	priority int64
	// getting says that it serves basic.get: it is given nothing, and helps itself.
	getting bool
	// dismissed says that the queue no longer counts it.
	dismissed bool

	// classic.mu guards these. The consumer itself is the only one to set cancelled.
	assigned []assignment
	// credit is how many messages the client could take, and held how many it has
	// been given, both as of the last pause.
	credit, held      int64
	hungry, cancelled bool

	// sending holds the assignments of the present run of Next calls.
	sending  []assignment
	expiring bool
	cursor   cursor
	// unsettled holds what was delivered and is not yet settled.
	unsettled ranges.Set
	// dressed is an entry with changed headers.
	dressed seglog.Entry
}

func (c *classic) newConsumer(options *ConsumeOptions) *classicConsumer {
	consumer := &classicConsumer{queue: c, cursor: cursor{lanes: c.lanes}}
	consumer.setUp(options)
	return consumer
}

func (c *classic) consume(options *ConsumeOptions) (Consumer, error) {
	consumer := c.newConsumer(options)
	p := settingsParser{arguments: options.Arguments}
	if _, given := p.next(argPriority); given {
		consumer.priority = p.number(argPriority, math.MinInt32, math.MaxInt32)
	}
	if p.forbid("left out unless the queue is a stream", argOffset); p.err != nil {
		return nil, p.err
	}
	if options.Exclusive && c.settings.singleActive {
		return nil, amqp.Errorf(amqp.AccessRefused, "%s has %s, so no consumer can be exclusive", c.Queue, argSingleActive)
	}
	if err := c.admit(&consumer.member, options.Exclusive); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.takers = append(c.takers, consumer)
	return consumer, nil
}

func (c *classic) get(options *ConsumeOptions) (Consumer, error) {
	consumer := c.newConsumer(options)
	consumer.getting, consumer.cancelled = true, true
	return consumer, nil
}

// assign adds to the consumer's assignments. The caller holds classic.mu.
func (c *classicConsumer) assign(a assignment) {
	c.held += a.Len()
	if n := len(c.assigned); n > 0 {
		if last := &c.assigned[n-1]; last.To == a.From && last.fresh == a.fresh && last.redelivered == a.redelivered && last.returns == a.returns {
			last.To = a.To
			return
		}
	}
	c.assigned = append(c.assigned, a)
}

func (c *classicConsumer) Next() *Delivery {
	q := c.queue
	if c.getting {
		q.noteUse()
	}
	for passed := 0; passed < maxScanned || c.getting; passed++ {
		if len(c.sending) == 0 && !c.refill() {
			return nil
		}
		a := c.sending[0]
		entry, next, err := c.cursor.fetch(a.From)
		usable := entry != nil && (a.fresh || !c.expiring || q.timeLeft(entry) > 0)
		if usable {
			err = c.prepare(c.cursor.reader, c.dress(entry, a.returns), a.From, a.redelivered)
		}
		if err != nil {
			if errors.Is(err, seglog.ErrRecordGone) {
				continue
			}
			if !errors.Is(err, seglog.ErrClosed) {
				q.reportFailure("read messages", err)
				time.AfterFunc(retryDelay, c.waker.Wake)
			}
			return nil
		}
		ids := ranges.Range{From: a.From, To: min(next, a.To)}
		if c.sending[0].From = ids.To; ids.To == a.To {
			c.sending = ranges.Splice(c.sending, 0, 1, nil)
		}
		if usable {
			c.delivery.Repeat = c.delivery.Repeat && passed == 0
			c.unsettled.Add(ids)
			return &c.delivery
		}
		q.discard(ids, entry != nil)
	}
	c.waker.Wake()
	return nil
}

// refill moves the consumer's assignments to sending, and reports whether there are any.
func (c *classicConsumer) refill() bool {
	q := c.queue
	q.mu.Lock()
	if c.getting && q.ready.Len() > 0 {
		c.assign(q.takeHead(1, false))
	}
	c.sending, c.assigned, c.expiring = c.assigned, c.sending, q.expiring
	q.mu.Unlock()
	if len(c.sending) > 0 && q.acks != nil {
		q.logDelivering()
	}
	return len(c.sending) > 0
}

// dress returns the entry with the headers that the client is to see.
func (c *classicConsumer) dress(entry *seglog.Entry, returns int64) *seglog.Entry {
	hide := c.queue.hidesHeaders(entry)
	if returns == 0 && !hide {
		entry.Repeat = entry.Repeat && c.delivery.Entry != &c.dressed
		return entry
	}
	c.dressed = *entry
	if c.dressed.Repeat = false; hide {
		c.dressed.Header = publicHeader(entry.Header)
	}
	if returns > 0 {
		c.dressed.Header, _ = amqp.Properties(c.dressed.Header).AppendWithHeader(nil, deliveryCountHeader, amqp.Int64(returns))
	}
	return &c.dressed
}

func (c *classic) hidesHeaders(entry *seglog.Entry) bool {
	return c.settings.deadExchange.given && hasPrivateHeader(entry.Header)
}

func (c *classicConsumer) Pause() {
	c.report(c.queue.Queue)
	c.cursor.release()
	c.delivery, c.dressed = Delivery{}, seglog.Entry{}
}

func (c *classicConsumer) Allow(credit int64) {
	c.noteCredit(credit)
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	c.recount()
	if c.credit = credit; c.cancelled {
		c.credit = 0
	}
	q.takeBack(c, c.credit)
	q.lineUp(c)
	q.settleDown(false)
}

// recount puts what a run has left unsent back among the assignments. The caller holds classic.mu.
func (c *classicConsumer) recount() {
	if len(c.sending) > 0 {
		c.assigned, c.sending = append(c.sending, c.assigned...), c.assigned[:0]
	}
	c.held = 0
	for _, a := range c.assigned {
		c.held += a.Len()
	}
}

func (c *classicConsumer) Written() {
	for c.noAck && c.unsettled.Len() > 0 {
		c.Settle(c.unsettled.Runs()[0], Acked)
	}
	c.Save()
}

func (c *classicConsumer) Settle(ids ranges.Range, outcome Outcome) {
	q := c.queue
	c.unsettled.Remove(ids)
	c.noteSettled(ids.Len(), outcome)
	q.mu.Lock()
	defer q.mu.Unlock()
	switch outcome {
	case Acked:
		q.finish(ids)
	case Rejected:
		q.kill(ids, reasonRejected)
	case Requeued:
		q.requeue(ranges.Of(ids))
		// What it holds and has not sent must not overtake what came back.
		c.recount()
		q.takeBack(c, 0)
	}
}

func (c *classicConsumer) Save() {
	c.report(c.queue.Queue)
	c.queue.logFinished()
}

func (c *classicConsumer) Cancel() {
	q := c.queue
	q.mu.Lock()
	c.retire()
	q.settleDown(false)
	q.mu.Unlock()
	c.cursor.close()
	if !c.getting && !c.dismissed {
		c.dismissed = true
		q.dismiss(&c.member)
	}
}

// retire gives back what was not sent. The caller holds classic.mu.
func (c *classicConsumer) retire() {
	c.recount()
	if !c.cancelled {
		c.queue.retire(c)
	}
	c.queue.takeBack(c, 0)
}

func (c *classicConsumer) Abandon() {
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	c.retire()
	q.requeue(&c.unsettled)
	c.unsettled = ranges.Set{}
}

func (c *classicConsumer) Close(bool) {
	c.Abandon()
	c.Cancel()
	c.Save()
	if !c.getting {
		c.queue.broker.consumers.Add(-1)
	}
}
