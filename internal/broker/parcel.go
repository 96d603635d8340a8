package broker

import (
	"runnel/amqp"
	"runnel/internal/storage/seglog"
)

// parcel is the part of an outbox that goes to one log.
type parcel struct {
	address
	records []seglog.Record
	// senders says, in order, whose the records are.
	senders []sender
	// sequences has a number for each record, up to the last that has a producer.
	sequences []int64
	bytes     int64
	// kept counts the records that were stored, and the repeats.
	kept Traffic
	// expires says that some message has a time to live of its own.
	expires bool
	// The records and senders before these have been dealt with.
	nextRecord, nextSender int
}

type address struct {
	queue *Queue
	lane  int
}

// sender is a run of alike messages with consecutive tags from one channel.
type sender struct {
	confirms *Confirms // nil if the channel wants none
	producer *producer // nil if they name none
	firstTag uint64
	count    int
	// synced says that their confirms wait for the sync.
	synced bool
}

func (p *parcel) add(message *Message, from *sender, sequence int64) {
	if from.producer != nil {
		for len(p.sequences) < len(p.records) {
			p.sequences = append(p.sequences, 0)
		}
		p.sequences = append(p.sequences, sequence)
	}
	p.records = append(p.records, message.Record)
	if message.privateHeader != nil && p.queue.settings.deadExchange.given {
		p.records[len(p.records)-1].Header = message.privateHeader
	}
	p.bytes += int64(len(message.Body) + len(message.Header) + len(message.Key))
	p.expires = p.expires || message.Expires
	if n := len(p.senders); n > 0 {
		last := &p.senders[n-1]
		if last.confirms == from.confirms && last.producer == from.producer && (from.confirms == nil || last.synced == from.synced && last.firstTag+uint64(last.count) == from.firstTag) {
			last.count++
			return
		}
	}
	p.senders = append(p.senders, *from)
}

// waiting returns the records that have not been dealt with.
func (p *parcel) waiting() []seglog.Record { return p.records[p.nextRecord:] }

// stored says that the next count records are written, and which commit syncs them.
func (p *parcel) stored(count int, commit *seglog.Commit) {
	p.kept.Published += int64(count)
	for i := range p.waiting()[:count] {
		p.kept.PublishedBytes += int64(len(p.records[p.nextRecord+i].Body))
	}
	p.safeAfter(count, commit)
}

// repeated says that the next count records were there already.
func (p *parcel) repeated(count int, commit *seglog.Commit) {
	p.kept.Repeats += int64(count)
	p.safeAfter(count, commit)
}

func (p *parcel) safeAfter(count int, commit *seglog.Commit) {
	for count > 0 {
		s := p.take(count)
		if count -= s.count; s.confirms == nil || !s.synced {
			continue
		}
		if s.confirms.add(s.firstTag, s.count, commit); s.producer != nil {
			s.producer.sent(p.queue, commit, p.takenSequences(&s))
		}
	}
}

// rejected says that the queue does not want the next record.
func (p *parcel) rejected() {
	if s := p.take(1); s.confirms != nil {
		p.nack(&s)
	}
}

// failed nacks the remaining records, and returns an error for those that cannot be.
func (p *parcel) failed(why error) (err error) {
	for len(p.waiting()) > 0 {
		if s := p.take(len(p.records)); s.confirms != nil {
			p.nack(&s)
		} else if err == nil {
			err = amqp.Errorf(amqp.InternalError, "could not store messages in queue %s: %s", quoted(p.queue.name), cause(why))
		}
	}
	return err
}

func (p *parcel) nack(taken *sender) {
	if taken.confirms.add(taken.firstTag, taken.count, nil); taken.producer != nil {
		taken.producer.lost(p.takenSequences(taken)...)
	}
}

func (p *parcel) takenSequences(taken *sender) []int64 {
	return p.sequences[p.nextRecord-taken.count : p.nextRecord]
}

// appendTo writes some of the waiting records, all of one producer or of none, to a stream's log.
func (p *parcel) appendTo(log *seglog.Log) (seglog.Receipt, error) {
	if p.nextRecord >= len(p.sequences) {
		return log.Append(p.waiting())
	}
	from, count := p.senders[p.nextSender].producer, 0
	for _, s := range p.senders[p.nextSender:] {
		if s.producer != from {
			break
		}
		count += s.count
	}
	if from == nil {
		return log.Append(p.waiting()[:count])
	}
	return log.AppendFrom(seglog.Producer{ID: from.id, Sequences: p.sequences[p.nextRecord:][:count], After: from.after(p.queue)}, p.waiting()[:count])
}

// take removes up to limit records of one sender from the front, and returns whose they are.
func (p *parcel) take(limit int) sender {
	next := &p.senders[p.nextSender]
	taken := *next
	taken.count = min(limit, next.count)
	p.nextRecord += taken.count
	next.firstTag += uint64(taken.count)
	if next.count -= taken.count; next.count == 0 {
		p.nextSender++
	}
	return taken
}

// reset empties the parcel and keeps its memory.
func (p *parcel) reset() {
	clear(p.records)
	clear(p.senders)
	*p = parcel{records: p.records[:0], senders: p.senders[:0], sequences: p.sequences[:0]}
}
