package amqp091

import (
	"math"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

// ackRun is consecutive single acknowledgements, which are applied as one.
type ackRun struct {
	channel *channel // nil if there are none
	tags    ranges.Range
}

var allTags = ranges.Range{To: math.MaxInt64}

// settle handles basic.ack, basic.nack and basic.reject.
func (r *reader) settle(ch *channel, payload []byte) error {
	var m amqp.BasicNack
	var err error
	outcome := queue.Rejected
	switch r.method {
	case amqp.IDBasicAck:
		var ack amqp.BasicAck
		err = ack.Decode(payload)
		m.DeliveryTag, m.Multiple, outcome = ack.DeliveryTag, ack.Multiple, queue.Acked
	case amqp.IDBasicReject:
		var reject amqp.BasicReject
		err = reject.Decode(payload)
		m.DeliveryTag, m.Requeue = reject.DeliveryTag, reject.Requeue
	default:
		err = m.Decode(payload)
	}
	if err != nil {
		return err
	}
	if m.Requeue {
		outcome = queue.Requeued
	}
	if m.DeliveryTag >= math.MaxInt64 {
		return unknownTag(m.DeliveryTag)
	}
	tag, acks := int64(m.DeliveryTag), &r.acks
	single := outcome == queue.Acked && !m.Multiple
	if single && acks.channel == ch && acks.tags.To == tag {
		acks.tags.To++
		return nil
	}
	if err := r.applyAcks(); err != nil || ch.closing {
		return err
	}
	named := ranges.Range{From: tag, To: tag + 1}
	switch {
	case single:
		*acks = ackRun{ch, named}
		return nil
	case !m.Multiple:
		return r.settleTags(ch, named, named, outcome)
	case tag == 0:
		return r.settleTags(ch, ranges.Range{}, allTags, outcome)
	default:
		return r.settleTags(ch, named, ranges.Range{To: tag + 1}, outcome)
	}
}

func unknownTag(tag uint64) error {
	return amqp.Errorf(amqp.PreconditionFailed, "unknown delivery tag %d", tag)
}

// applyAcks applies the batch's run of acknowledgements. A fault in it closes
// its channel, and only an error that ends the connection is returned.
func (r *reader) applyAcks() error {
	acks := r.acks
	if acks.channel == nil {
		return nil
	}
	r.acks = ackRun{}
	err := r.settleTags(acks.channel, acks.tags, acks.tags, queue.Acked)
	if err == nil {
		return nil
	}
	handling := r.method
	defer func() { r.method = handling }()
	r.method = amqp.IDBasicAck
	return r.fail(acks.channel, err)
}

// settleTags settles the deliveries within tags. All of named must be outstanding.
func (r *reader) settleTags(ch *channel, named, tags ranges.Range, outcome queue.Outcome) error {
	// A bookmark must not get ahead of what the client published before.
	if r.publishing.publisher.Pending() {
		if err := r.publishing.flush(); err != nil {
			return err
		}
	}
	return r.consuming.applyOutcome(ch, named, tags, outcome)
}

func (c *consuming) applyOutcome(ch *channel, named, tags ranges.Range, outcome queue.Outcome) (err error) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	if missing := ch.unacked.firstMissing(named.From, named.To); missing < named.To {
		err = unknownTag(uint64(missing))
		tags = ranges.Range{From: named.From, To: missing}
	}
	ch.unacked.take(tags, func(r run) {
		if tx := ch.tx; tx != nil {
			tx.settlements, tx.deliveries = append(tx.settlements, settlement{r, outcome}), tx.deliveries+r.tags.Len()
		} else {
			c.applySettlement(settlement{r, outcome})
		}
	})
	return err
}

// applySettlement needs outbox.mu held, and saveSettled after it.
func (c *consuming) applySettlement(s settlement) {
	consumer := s.consumer
	consumer.queueSide.Settle(s.offsets(), s.outcome)
	consumer.unacked -= s.tags.Len()
	if consumer.getsFrom != nil {
		consumer.channel.unackedGets -= s.tags.Len()
	}
	if !consumer.unsaved {
		consumer.unsaved = true
		c.settled = append(c.settled, consumer)
	}
}

// recover requeues all of a channel's deliveries, whether or not it is transactional.
func (c *consuming) recover(ch *channel, requeue, noWait bool) error {
	if !requeue {
		return amqp.Errorf(amqp.NotImplemented, "basic.recover with requeue=false is not supported")
	}
	c.out.mu.Lock()
	ch.unacked.take(allTags, func(r run) { c.applySettlement(settlement{r, queue.Requeued}) })
	c.out.mu.Unlock()
	c.saveSettled()
	return ch.reply(noWait, &amqp.BasicRecoverOk{})
}

// saveSettled writes the outcomes of the batch, once for each consumer, and
// passes on the credit that they free.
func (c *consuming) saveSettled() {
	if len(c.settled) == 0 {
		return
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	for _, consumer := range c.settled {
		consumer.unsaved = false
		if !consumer.closed {
			consumer.channel.resumeStarved()
			consumer.updateCredit()
			consumer.queueSide.Save()
			consumer.closeIfDone()
		}
	}
	clear(c.settled)
	c.settled = c.settled[:0]
}
