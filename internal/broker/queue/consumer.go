package queue

import (
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// MaxScanned is how many unwanted messages Next passes before it lets the
	// connection's other consumers have a turn.
	MaxScanned = 4096
	// RetryDelay is the wait after a read fails for want of descriptors or memory.
	RetryDelay = 500 * time.Millisecond

	// OffsetHeader gives a stream delivery's offset, and LagHeader how many messages come after it.
	OffsetHeader, LagHeader = ArgOffset, ArgLag
	// TimeHeader says when it arrived, in Unix milliseconds.
	TimeHeader = ArgTime
)

// Delivery is a message on its way to a consumer. It is borrowed until the
// consumer's next call. Its Repeat covers Redelivered too.
type Delivery struct {
	*seglog.Entry
	// ID names the message to Settle.
	ID          int64
	Redelivered bool
	// ShowOffset says that the offset goes with it, in OffsetHeader.
	ShowOffset bool
	// ShowLag says that Lag, the number of messages after it, goes too, in LagHeader.
	ShowLag bool
	Lag     int64
	// ShowTime says that Time goes too, in TimeHeader.
	ShowTime bool
	// FromFile says that the body is in File, which the caller must close.
	FromFile bool
	File     seglog.Body

	reader *seglog.Reader
}

// Hold keeps Body valid until the result is released.
func (d *Delivery) Hold() seglog.Held {
	if d.reader == nil {
		return seglog.Held{} // it is no log's memory
	}
	return d.reader.Hold()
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
	// Close ends the consumer. With clean set, the client has said goodbye
	// and reported no error.
	Close(clean bool)
}

// Consume starts a consumer, which the caller must close.
func (q *Queue) Consume(options *ConsumeOptions) (Consumer, error) {
	return q.Parts.Store.Consume(options)
}

// Get returns a consumer that the queue does not count or feed: each Next takes
// the first message, or returns nil if there is none. The caller must close it.
func (q *Queue) Get(options *ConsumeOptions) (Consumer, error) {
	if q.Parts.Backlog == nil {
		return nil, errs.Invalid.Errorf("basic.get cannot read the stream %s; use basic.consume", errs.Quote(q.Name()))
	}
	return q.Parts.Backlog.Get(options), nil
}
