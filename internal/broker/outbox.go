package broker

import (
	"errors"
	"sync"

	"runnel/amqp"
	"runnel/internal/config"
	"runnel/segstore"
)

// MaxPropertiesBytes bounds a message's properties. It leaves room in a frame of
// 128 KiB for the headers that a delivery adds.
const MaxPropertiesBytes = 127 << 10

// Message is a published message. Its Topic is the exchange, its Key the routing
// key and its Header the raw properties.
type Message = segstore.Record

// Outbox gathers the messages of one read, so that each queue gets them in one
// write. It is for one goroutine at a time.
type Outbox struct {
	broker *Broker
	// parcels[:used] are in use, and the rest keep their memory for later.
	parcels []*parcel
	used    int
	last    *parcel
	byQueue map[*Queue]*parcel
	// confirming holds the channels with messages here.
	confirming []*Confirms
}

// parcel is what goes to one queue.
type parcel struct {
	queue    *Queue
	messages []Message
	bytes    int64
	// senders says, in order, whose the messages are.
	senders []sender
}

// sender is a run of messages with consecutive tags from one channel.
type sender struct {
	confirms *Confirms // nil if the channel wants none
	firstTag uint64
	count    int
}

var outboxes = sync.Pool{New: func() any { return &Outbox{byQueue: make(map[*Queue]*parcel)} }}

// NewOutbox lends an empty outbox, which Flush gives back.
func (b *Broker) NewOutbox() *Outbox {
	o := outboxes.Get().(*Outbox)
	o.broker = b
	return o
}

// Add puts a message in the outbox for the given queues, which may be none. Its
// bytes are borrowed until Flush. If confirms is not nil, the message gets its next tag.
func (o *Outbox) Add(message *Message, queues []*Queue, confirms *Confirms) {
	var tag uint64
	if confirms != nil {
		if !confirms.inOutbox {
			confirms.inOutbox = true
			o.confirming = append(o.confirming, confirms)
		}
		confirms.published++
		tag = confirms.published
	}
	for _, q := range queues {
		p := o.last
		if p == nil || p.queue != q {
			p = o.parcelFor(q)
		}
		p.messages = append(p.messages, *message)
		p.bytes += int64(len(message.Body) + len(message.Header) + len(message.Key))
		if n := len(p.senders); n > 0 && p.senders[n-1].continuesWith(confirms, tag) {
			p.senders[n-1].count++
		} else {
			p.senders = append(p.senders, sender{confirms, tag, 1})
		}
	}
}

func (s *sender) continuesWith(confirms *Confirms, tag uint64) bool {
	return s.confirms == confirms && (confirms == nil || s.firstTag+uint64(s.count) == tag)
}

func (o *Outbox) parcelFor(q *Queue) *parcel {
	p := o.byQueue[q]
	if p == nil {
		if o.used == len(o.parcels) {
			o.parcels = append(o.parcels, new(parcel))
		}
		p = o.parcels[o.used]
		o.used++
		p.queue, o.byQueue[q] = q, p
	}
	o.last = p
	return p
}

// Flush writes the messages, and ends the use of the outbox. Those that could not
// be written are nacked; if any of them had no confirms, that is the error.
func (o *Outbox) Flush() error {
	var lost error
	for _, p := range o.parcels[:o.used] {
		if err := o.store(p); err != nil {
			lost = err
		}
		o.broker.disk.spend(p.bytes)
		clear(p.messages)
		clear(p.senders)
		*p = parcel{messages: p.messages[:0], senders: p.senders[:0]}
	}
	for _, confirms := range o.confirming {
		confirms.endRound()
	}
	clear(o.confirming)
	clear(o.byQueue)
	*o = Outbox{parcels: o.parcels, byQueue: o.byQueue, confirming: o.confirming[:0]}
	outboxes.Put(o)
	return lost
}

func (o *Outbox) store(p *parcel) error {
	q, senders := p.queue, p.senders
	for messages := p.messages; len(messages) > 0; {
		receipt, err := segstore.Receipt{}, q.fault
		if err == nil {
			receipt, err = q.log.Append(messages)
		}
		if errors.Is(err, segstore.ErrClosed) {
			return nil // as if the delete had come just after
		}
		if err != nil {
			q.reportFailure("store messages", err)
			o.broker.disk.check()
			return refuse(senders, q, err)
		}
		messages = messages[receipt.Count:]
		if o.broker.config.Storage.Sync == config.SyncAlways {
			senders = await(senders, receipt.Count, receipt.Commit)
		} else {
			senders = await(senders, receipt.Count, nil)
		}
	}
	return nil
}

// await makes the confirms of the first count messages wait for a commit, if
// there is one, and returns the senders of the rest.
func await(senders []sender, count int, commit *segstore.Commit) []sender {
	for count > 0 {
		s := &senders[0]
		n := min(count, s.count)
		if s.confirms != nil && commit != nil {
			s.confirms.add(s.firstTag, n, commit)
		}
		s.firstTag, s.count, count = s.firstTag+uint64(n), s.count-n, count-n
		if s.count == 0 {
			senders = senders[1:]
		}
	}
	return senders
}

// refuse nacks the senders' messages, and returns an error for those that cannot be.
func refuse(senders []sender, q *Queue, why error) (err error) {
	for _, s := range senders {
		if s.confirms != nil {
			s.confirms.add(s.firstTag, s.count, nil)
		} else if err == nil {
			err = amqp.Errorf(amqp.InternalError, "could not store messages in queue %s: %s", quoted(q.name), cause(why))
		}
	}
	return err
}
