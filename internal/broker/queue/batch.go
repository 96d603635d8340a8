package queue

import (
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/storage/seglog"
)

// Batch is the messages of one read that go to one log. A [Store] deals with them
// from the front, and says how each fared.
type Batch struct {
	address
	records []seglog.Record
	// senders says, in order, whose the records are.
	senders []sender
	// sequences has a number for each record, up to the last that has a producer.
	sequences []int64
	bytes     int64
	// kept counts the records that were stored, and the repeats.
	kept    Traffic
	expires bool
	from    uint64
	// wakes are for [Batch.StoredThenWake].
	wakes []wake
	// claims are in the order of their records.
	claims []claim
	// The records and senders before these have been dealt with.
	nextRecord, nextSender int
}

type address struct {
	queue *Queue
	level int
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

func (b *Batch) add(m *message.Message, from *sender, sequence int64) {
	if from.producer != nil {
		for len(b.sequences) < len(b.records) {
			b.sequences = append(b.sequences, 0)
		}
		b.sequences = append(b.sequences, sequence)
	}
	b.records = append(b.records, m.Record)
	added := &b.records[len(b.records)-1]
	added.Unlabelled = m.Plain
	if m.PrivateHeader != nil && b.queue.Settings().DeadExchange.Given {
		added.Header = m.PrivateHeader
	}
	b.bytes += int64(len(m.Body) + len(m.Header) + len(m.Key))
	b.expires = b.expires || m.Expires
	if n := len(b.senders); n > 0 {
		last := &b.senders[n-1]
		if last.confirms == from.confirms && last.producer == from.producer && (from.confirms == nil || last.synced == from.synced && last.firstTag+uint64(last.count) == from.firstTag) {
			last.count++
			return
		}
	}
	b.senders = append(b.senders, *from)
}

// Level is that of the log, as in [IDOf].
func (b *Batch) Level() int { return b.level }

// Expires reports whether some message has a time to live of its own.
func (b *Batch) Expires() bool { return b.expires }

// Waiting returns the records that have not been dealt with.
func (b *Batch) Waiting() []seglog.Record { return b.records[b.nextRecord:] }

// Stored says that the next count records are written, and which commit syncs them.
func (b *Batch) Stored(count int, commit *seglog.Commit) {
	b.kept.Published += int64(count)
	for i := range b.Waiting()[:count] {
		b.kept.PublishedBytes += int64(len(b.records[b.nextRecord+i].Body))
	}
	b.safeAfter(count, commit)
}

// StoredThenWake is Stored, and wakes w, unless it is nil, once the records can be read. Unlike
// a wait for the commit, it lets the rest of the round join the same sync.
func (b *Batch) StoredThenWake(count int, commit *seglog.Commit, w Waker) {
	b.Stored(count, commit)
	if w != nil {
		b.wakes = append(b.wakes, wake{commit, w})
	}
}

type wake struct {
	commit *seglog.Commit
	waker  Waker
}

// Passed says that the next count records needed no storing.
func (b *Batch) Passed(count int) {
	b.answerClaims(count, nil)
	for i := range b.Waiting()[:count] {
		r := &b.records[b.nextRecord+i]
		b.bytes -= int64(len(r.Body) + len(r.Header) + len(r.Key))
	}
	for count > 0 {
		count -= b.take(count).count
	}
}

// Sender is that of [Batcher.SetSender].
func (b *Batch) Sender() uint64 { return b.from }

// Repeated says that the next count records were there already.
func (b *Batch) Repeated(count int, commit *seglog.Commit) {
	b.kept.Repeats += int64(count)
	b.safeAfter(count, commit)
}

func (b *Batch) safeAfter(count int, commit *seglog.Commit) {
	b.answerClaims(count, commit)
	for count > 0 {
		s := b.take(count)
		count -= s.count
		if s.confirms == nil || !s.synced {
			continue
		}
		s.confirms.add(s.firstTag, s.count, commit)
		if s.producer != nil {
			s.producer.sent(b.queue, commit, b.takenSequences(&s))
		}
	}
}

// Rejected says that the queue does not want the next record. If that has a [message.Number],
// the rest of its run goes with it, or its resend would look like a repeat.
func (b *Batch) Rejected() {
	count := 1
	if b.numberer(b.nextSender) != nil {
		count, _ = b.NumberedRun()
	}
	for count > 0 {
		s := b.take(count)
		count -= s.count
		if s.confirms != nil {
			b.nack(&s)
		}
	}
}

// failed nacks the remaining records, and returns an error for those that cannot be.
func (b *Batch) failed(why error) (err error) {
	for len(b.Waiting()) > 0 {
		s := b.take(len(b.records))
		if s.confirms != nil {
			s.confirms.noteFailure()
			b.nack(&s)
		} else if err == nil {
			err = errs.Internal.Errorf("could not store messages in queue %s: %s", errs.Quote(b.queue.Name()), errs.Cause(why))
		}
	}
	return err
}

func (b *Batch) nack(taken *sender) {
	taken.confirms.add(taken.firstTag, taken.count, nil)
	if taken.producer != nil {
		taken.producer.lost(b.takenSequences(taken)...)
	}
}

func (b *Batch) takenSequences(taken *sender) []int64 {
	return b.sequences[b.nextRecord-taken.count : b.nextRecord]
}

// AppendTo writes some of the waiting records, all of one producer or of none, to a stream's log.
func (b *Batch) AppendTo(log *seglog.Log) (seglog.Receipt, error) {
	if b.nextRecord >= len(b.sequences) {
		return log.Append(b.Waiting())
	}
	from, count := b.senders[b.nextSender].producer, 0
	for _, s := range b.senders[b.nextSender:] {
		if s.producer != from {
			break
		}
		count += s.count
	}
	if from == nil {
		return log.Append(b.Waiting()[:count])
	}
	return log.AppendFrom(seglog.Producer{ID: from.id, Sequences: b.sequences[b.nextRecord:][:count], After: from.after(b.queue)}, b.Waiting()[:count])
}

// NumberedRun returns how many waiting records have one numberer, or have none.
func (b *Batch) NumberedRun() (count int, numbered bool) {
	if b.nextRecord >= len(b.sequences) {
		return len(b.Waiting()), false
	}
	from := b.numberer(b.nextSender)
	for i := b.nextSender; i < len(b.senders) && b.numberer(i) == from; i++ {
		count += b.senders[i].count
	}
	return count, from != nil
}

// numberer returns a sender's producer if that is a [message.Number], or an uplink to an internal queue.
func (b *Batch) numberer(sender int) *producer {
	if from := b.senders[sender].producer; from != nil && (from.numbered || b.queue.Parts.Internal) {
		return from
	}
	return nil
}

// AppendRun is AppendTo for a log that ignores producers' headers. The records stand for some
// of a NumberedRun, and if that has numbers, for its first ones.
func (b *Batch) AppendRun(log *seglog.Log, records []seglog.Record) (seglog.Receipt, error) {
	from := b.numberer(b.nextSender)
	if from == nil {
		return log.Append(records)
	}
	return log.AppendFrom(seglog.Producer{ID: from.id, Sequences: b.sequences[b.nextRecord:][:len(records)], After: from.after(b.queue)}, records)
}

// take removes up to limit records of one sender from the front, and returns whose they are.
func (b *Batch) take(limit int) sender {
	next := &b.senders[b.nextSender]
	taken := *next
	taken.count = min(limit, next.count)
	b.nextRecord += taken.count
	next.firstTag += uint64(taken.count)
	next.count -= taken.count
	if next.count == 0 {
		b.nextSender++
	}
	return taken
}

// reset empties the batch and keeps its memory.
func (b *Batch) reset() {
	clear(b.records)
	clear(b.senders)
	clear(b.wakes)
	*b = Batch{records: b.records[:0], senders: b.senders[:0], sequences: b.sequences[:0], wakes: b.wakes[:0]}
}
