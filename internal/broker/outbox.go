package broker

import (
	"errors"
	"sync"

	"runnel/internal/config"
	"runnel/internal/storage/seglog"
)

// maxOutboxRecords bounds the memory of an outbox whose messages fan out.
const maxOutboxRecords = 1 << 14

// Outbox gathers the messages of one read, so that each queue gets them in one
// write. It is for one goroutine at a time.
type Outbox struct {
	broker *Broker
	// syncs says that confirms wait for a sync at all.
	syncs bool
	// republishing says that the messages are dead letters, which no client has just sent.
	republishing bool
	// lone says that Flush may sync the only message itself.
	lone bool
	// parcels[:used] are in use, and the rest keep their memory for later.
	parcels   []*parcel
	used      int
	last      *parcel
	byAddress map[address]*parcel
	records   int
	// confirming holds the channels with messages here.
	confirming []*Confirms
	lost       error
	// unfenced is the latest producer on a channel without confirms.
	unfenced *producer
	// These count what was added since the last write.
	taken      Traffic
	unroutable int64
}

var outboxes = sync.Pool{New: func() any { return &Outbox{byAddress: make(map[address]*parcel)} }}

// NewOutbox lends an empty outbox, which Flush gives back.
func (b *Broker) NewOutbox() *Outbox {
	o := outboxes.Get().(*Outbox)
	o.broker, o.syncs = b, b.config.Storage.Sync == config.SyncAlways
	return o
}

// Add puts a message in the outbox for the given queues, which may be none. Its
// bytes are borrowed until Flush. If confirms is not nil, the message gets its next tag.
func (o *Outbox) Add(message *Message, queues []*Queue, confirms *Confirms) {
	o.add(message, queues, confirms, false)
}

// AddReturned is Add for a message that matched no queue, and goes back to its publisher.
func (o *Outbox) AddReturned(message *Message, confirms *Confirms) {
	o.add(message, nil, confirms, true)
}

func (o *Outbox) add(message *Message, queues []*Queue, confirms *Confirms, returned bool) {
	if o.records >= maxOutboxRecords {
		o.write()
	}
	o.taken.Published++
	o.taken.PublishedBytes += int64(len(message.Body))
	if len(queues) == 0 && !message.Looped {
		o.unroutable++
	}
	from := sender{confirms: confirms, count: 1}
	if confirms != nil {
		if !confirms.inOutbox {
			confirms.inOutbox = true
			o.confirming = append(o.confirming, confirms)
		}
		confirms.published++
		from.firstTag = confirms.published
	}
	var sequence int64
	if message.HasProducer {
		var admitted bool
		if sequence, admitted = o.identify(message, &from); !admitted {
			confirms.add(from.firstTag, 1, nil)
			return
		}
		if returned && from.producer != nil {
			from.producer.lost(sequence)
		}
	}
	for _, q := range queues {
		to := address{q, q.laneFor(message.Priority)}
		p := o.last
		if p == nil || p.address != to {
			p = o.parcelFor(to)
		}
		if confirms != nil {
			from.synced = q.stored() && (confirms.alwaysSynced || o.syncs && (message.Persistent || q.settings.queueType != typeClassic))
		}
		p.add(message, &from, sequence)
	}
	o.records += len(queues)
}

func (o *Outbox) parcelFor(to address) *parcel {
	p := o.byAddress[to]
	if p == nil {
		if o.used == len(o.parcels) {
			o.parcels = append(o.parcels, new(parcel))
		}
		p = o.parcels[o.used]
		o.used++
		p.address, o.byAddress[to] = to, p
	}
	o.last = p
	return p
}

// ExpediteIfLone reports whether the outbox holds just one message. Its publisher
// then probably waits for the confirm, so Flush may also do a quick sync.
func (o *Outbox) ExpediteIfLone() bool {
	o.lone = o.taken.Published == 1
	return o.lone
}

// Flush writes the messages, and ends the use of the outbox. Those that could not
// be written are nacked; if any of them had no confirms, that is the error.
func (o *Outbox) Flush() error {
	o.write()
	lost := o.lost
	o.broker, o.lost, o.republishing, o.lone = nil, nil, false, false
	outboxes.Put(o)
	return lost
}

func (o *Outbox) write() {
	if !o.republishing {
		o.broker.counters.traffic.add(&o.taken)
		addIfAny(&o.broker.counters.unroutable, o.unroutable)
	}
	o.taken, o.unroutable = Traffic{}, 0
	for _, p := range o.parcels[:o.used] {
		if err := o.store(p); err != nil {
			o.lost = err
		}
		o.broker.disk.spend(p.bytes)
		p.reset()
	}
	for _, confirms := range o.confirming {
		if o.lone {
			confirms.syncIfOnly()
		}
		confirms.endRound()
	}
	clear(o.confirming)
	clear(o.byAddress)
	o.used, o.last, o.records, o.confirming = 0, nil, 0, o.confirming[:0]
}

func (o *Outbox) store(p *parcel) error {
	q := p.queue
	q.storeMu.RLock()
	defer q.storeMu.RUnlock()
	// These were routed before a delete that counted on there being none.
	for q.deletedEmpty && len(p.waiting()) > 0 {
		p.rejected()
	}
	err := q.fault
	// Dead letters have a rule of their own for the reserve.
	if err == nil && !o.republishing {
		if err := o.broker.disk.admit(q.roomNeededFor(p.bytes)); err != nil {
			q.reportFailure("store messages", err)
			return p.failed(err)
		}
	}
	if err == nil {
		q.storing.begin()
		err = q.contents.store(p)
		q.storing.end()
		q.traffic.add(&p.kept)
		addIfAny(&o.broker.counters.traffic.repeats, p.kept.Repeats)
	}
	// A closed queue is as if its delete had come just after.
	if err == nil || errors.Is(err, seglog.ErrClosed) {
		return nil
	}
	q.reportFailure("store messages", err)
	o.broker.disk.checkAfter(err)
	return p.failed(err)
}
