package broker

import (
	"runnel/amqp"
	"runnel/internal/ranges"
	"runnel/segstore"
)

// ConsumeOptions describe a new consumer.
type ConsumeOptions struct {
	Tag string
	// TagChosen says that the client, not the server, gave the tag.
	TagChosen bool
	NoAck     bool
	Exclusive bool
	// Arguments are not kept.
	Arguments amqp.Table
	// FileBodyBytes is the size from which a body is wanted as a file.
	FileBodyBytes int
	// Waker is told when Next may have more, or the consumer has ended.
	Waker Waker
}

// Delivery is a message on its way to a consumer. It is borrowed until the
// consumer's next call.
type Delivery struct {
	*segstore.Entry
	Redelivered bool
	// FromFile says that the body is in File, which the caller must close.
	FromFile bool
	File     segstore.Body
}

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

// Consumer is a cursor in a queue. It is for one goroutine at a time. It counts
// no prefetch: the caller asks for a message when it wants one.
type Consumer interface {
	// Next returns a message. If it returns nil, the waker will be told when to
	// try again. It never takes long.
	Next() *Delivery
	// Pause ends a run of Next calls, and gives back the memory they borrowed.
	Pause()
	// Written says that all that Next has returned is written to the socket.
	Written()
	// Settle records the outcome of the deliveries with these offsets.
	Settle(offsets ranges.Range, outcome Outcome)
	// Save writes what Settle has recorded, so that it survives the process.
	Save()
	// Ended reports whether the queue has been deleted. It is safe for concurrent use.
	Ended() bool
	// Cancel ends the deliveries. Those already made can still be settled.
	Cancel()
	// Close ends the consumer. With clean set, the client closed its channel or
	// connection with code 200.
	Close(clean bool)
}

// admit counts a new consumer, if the queue and the broker have room for it.
func (q *Queue) admit(c *streamConsumer, exclusive bool) error {
	b := q.broker
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deleted {
		return q.gone()
	}
	if q.exclusive || exclusive && len(q.consumers) > 0 {
		return amqp.Errorf(amqp.AccessRefused, "queue %s in vhost %s in exclusive use", quoted(q.name), quoted(q.vhost))
	}
	if limit := int64(b.config.Limits.MaxConsumers); b.consumers.Add(1) > limit {
		b.consumers.Add(-1)
		return refusal("cannot consume from queue %s: the broker has %d consumers (limits.max_consumers)", quoted(q.name), limit)
	}
	if q.consumers == nil {
		q.consumers = make(map[*streamConsumer]struct{})
	}
	q.consumers[c], q.exclusive = struct{}{}, exclusive
	return nil
}

// dismiss takes a consumer off its queue. It counts against the broker's limit
// until it is closed.
func (q *Queue) dismiss(c *streamConsumer) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.consumers, c)
	q.exclusive = false
}
