package broker

import (
	"math"
	"slices"

	"runnel/amqp"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	headerProducerID  = "x-producer-id"
	headerProducerSeq = "x-producer-seq"

	maxSequence = math.MaxInt64 - 1
	// maxOwedRuns bounds a fence's memory. Past it, the fence stays for good.
	maxOwedRuns = 4096
	// minSweptProducers is how many a fence holds before it looks for idle ones.
	minSweptProducers = 64
)

// producerOf reads a message's producer, if it names one in a valid way.
func producerOf(message *Message) (id []byte, sequence int64, ok bool) {
	headers := amqp.Properties(message.Header).Headers()
	id, _ = lookup(headers, headerProducerID).value.Bytes()
	sequence, ok = lookup(headers, headerProducerSeq).number()
	return id, sequence, ok && validProducerID(id) && sequence >= 0 && sequence <= maxSequence
}

func validProducerID(id []byte) bool { return len(id) > 0 && len(id) <= math.MaxUint8 }

// CheckProducer refuses a routed message whose producer headers a stream could
// not use. To other queues they are headers like any other.
func CheckProducer(message *Message, queues []*Queue) error {
	if !message.HasProducer {
		return nil
	}
	id, _, ok := producerOf(message)
	if ok || !slices.ContainsFunc(queues, (*Queue).IsStream) {
		return nil
	}
	name, other, accepted := headerProducerID, headerProducerSeq, "a string of 1 to 255 bytes"
	if validProducerID(id) {
		name, other, accepted = other, name, "a whole number from 0 to 2^63-2"
	}
	header := lookup(amqp.Properties(message.Header).Headers(), name)
	if !header.given() {
		return refusal("the header %s is missing; a stream needs it together with %s, as %s", name, other, accepted)
	}
	return argument{"the header " + name, header.value}.refuse(accepted)
}

// fence keeps one channel's producers in order. A stream knows only each
// producer's highest sequence number, so if a later message got through before
// a returned or nacked one, the resend of that one would look like a repeat.
// It belongs to the goroutine that fills the outbox.
type fence struct {
	producers map[string]*producer
	sweepAt   int
	// round counts the outboxes that have been written.
	round    uint64
	owedRuns int
}

// producer is what one channel has sent under one ID.
type producer struct {
	id []byte
	// fence is nil if the channel has no confirms, and so hears of no failure.
	fence *fence
	// owed holds the numbers that were returned or nacked, and not sent since.
	owed ranges.Set
	// flights are the appends that may yet fail, oldest first.
	flights []flight
	round   uint64
}

type flight struct {
	queue     *Queue
	commit    *seglog.Commit
	sequences ranges.Range
}

// find returns a producer that knows of all failures before the present round.
func (f *fence) find(id []byte) *producer {
	p := f.producers[string(id)]
	if p == nil {
		f.sweep()
		p = &producer{id: slices.Clone(id), fence: f, round: f.round}
		f.producers[string(id)] = p
	}
	p.land()
	return p
}

// sweep forgets the producers that have nothing owed or in flight.
func (f *fence) sweep() {
	if len(f.producers) < f.sweepAt {
		return
	}
	busy := make(map[string]*producer)
	for id, p := range f.producers {
		inUse := p.round == f.round
		if p.land(); inUse || len(p.flights) > 0 || p.owed.Len() > 0 {
			busy[id] = p
		}
	}
	f.producers, f.sweepAt = busy, 2*len(busy)+minSweptProducers
}

// land drops the flights that are over. It does so only once in a round, since
// the messages that it has let through depend on the others; see after.
func (p *producer) land() {
	if p.round == p.fence.round {
		return
	}
	p.round = p.fence.round
	p.flights = slices.DeleteFunc(p.flights, func(f flight) bool {
		done, err := f.commit.Result()
		if err != nil {
			p.owe(f.sequences)
		}
		return done
	})
}

// admit reports whether a message may be stored. If not, it is owed too.
func (p *producer) admit(sequence int64) bool {
	this := ranges.Range{From: sequence, To: sequence + 1}
	lowest, owes := p.owed.Min()
	if owes && lowest < sequence || p.fence.owedRuns > maxOwedRuns {
		p.owe(this)
		return false
	}
	if owes {
		before := len(p.owed.Runs())
		p.owed.Remove(this)
		p.fence.owedRuns += len(p.owed.Runs()) - before
	}
	return true
}

func (p *producer) owe(sequences ranges.Range) {
	if p.fence == nil || p.fence.owedRuns > maxOwedRuns {
		return
	}
	before := len(p.owed.Runs())
	p.owed.Add(sequences)
	p.fence.owedRuns += len(p.owed.Runs()) - before
}

// lost notes messages that were returned or nacked.
func (p *producer) lost(sequences ...int64) {
	for _, sequence := range sequences {
		p.owe(ranges.Range{From: sequence, To: sequence + 1})
	}
}

// sent notes messages that are nacked if the commit fails.
func (p *producer) sent(q *Queue, commit *seglog.Commit, sequences []int64) {
	for _, sequence := range sequences {
		if n := len(p.flights); n > 0 && p.flights[n-1].commit == commit && p.flights[n-1].sequences.To == sequence {
			p.flights[n-1].sequences.To++
		} else {
			p.flights = append(p.flights, flight{q, commit, ranges.Range{From: sequence, To: sequence + 1}})
		}
	}
}

// after returns the commit that must not have failed for more to go to a queue.
func (p *producer) after(q *Queue) *seglog.Commit {
	for _, f := range slices.Backward(p.flights) {
		if f.queue == q {
			return f.commit
		}
	}
	return nil
}

// identify finds a message's producer, and reports whether the message may be stored.
func (o *Outbox) identify(message *Message, from *sender) (sequence int64, admitted bool) {
	id, sequence, ok := producerOf(message)
	switch {
	case !ok:
		return 0, true
	case from.confirms == nil:
		if o.unfenced == nil || !slices.Equal(o.unfenced.id, id) {
			o.unfenced = &producer{id: slices.Clone(id)}
		}
		from.producer = o.unfenced
		return sequence, true
	}
	from.producer = from.confirms.fence.find(id)
	if admitted = from.producer.admit(sequence); !admitted && o.broker.fenceLog.allow() {
		owed, _ := from.producer.owed.Min()
		o.broker.logger.Warn("nacking a producer's messages until it resends those that were returned or nacked, or opens a new channel",
			"producer", string(id), "resend_from", owed)
	}
	return sequence, admitted
}
