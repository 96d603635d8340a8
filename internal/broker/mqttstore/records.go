package mqttstore

import (
	"encoding/binary"

	"runnel/internal/storage/seglog"
)

// The Exchange of a record in the journal says what it is about, and its Key which. Its
// Body is changes: each an op, and then numbers and texts. docs/formats.md lists them.
var kindSession, kindGroup, kindWill = []byte("s"), []byte("g"), []byte("w")

type op byte

const (
	opBegin op = iota + 1
	opEnd
	opPresence
	opSubscribe
	opUnsubscribe
	opProgress
	opBacklog
	opPassed
	opFinished
	opSent
	opReleased
	opDone
	opReceipt
	opReceiptDone
)

// The bits of a delivery's flags, above its QoS.
const (
	originShift              = 2
	sentRetain, sentReleased = 1 << 4, 1 << 5
)

// changes is the body of a record.
type changes []byte

func (c changes) with(o op, numbers ...int64) changes {
	return append(c, byte(o)).withNumbers(numbers...)
}

func (c changes) withNumbers(numbers ...int64) changes {
	for _, n := range numbers {
		c = binary.AppendUvarint(c, uint64(n))
	}
	return c
}

func (c changes) withText(text string) changes {
	return append(c.withNumbers(int64(len(text))), text...)
}

// withBacklog takes the offset below which it is complete. The caller holds its mu.
func (c changes) withBacklog(b *backlog, dispatched int64) changes {
	c = c.with(opBacklog, dispatched, b.extra, b.fixed, int64(b.ids.RunCount()))
	var end int64
	for run := range b.ids.All() {
		c, end = c.withNumbers(run.From-end, run.Len()), run.To
	}
	return c
}

// log notes a change for the next save. Like those below, it needs mu.
func (s *session) log(o op, numbers ...int64) {
	if s.stored {
		s.changes = s.changes.with(o, numbers...)
	}
}

func (s *session) logPresence() { s.log(opPresence, s.expiry, s.leftAt) }

func (s *session) logSubscription(sub *subscription) {
	if s.stored {
		s.changes = s.changes.with(opSubscribe, int64(sub.slot), int64(sub.Options()), int64(sub.id), sub.since, sub.storedUntil).withText(sub.Filter)
		s.logProgress(sub)
	}
}

func (s *session) logProgress(sub *subscription) {
	if sub.kind == replaying {
		s.log(opProgress, int64(sub.slot), sub.replay.next, int64(sub.replay.streamID))
	} else {
		s.log(opProgress, int64(sub.slot), sub.retained.From, sub.retained.Len())
	}
}

// logSent notes the deliveries from a place in the list on, in runs.
func (s *session) logSent(from int) {
	if !s.stored {
		return
	}
	for list := s.inFlight.list[from:]; len(list) > 0; {
		first, count := &list[0], 1
		flags := first.flags()
		for ; count < len(list); count++ {
			next := &list[count]
			if int(next.id) != int(first.id)+count || next.message != first.message+int64(count) || next.sub != first.sub || next.flags() != flags {
				break
			}
		}
		var slot int64
		if first.sub != nil {
			slot = int64(first.sub.slot)
		}
		if !first.returnable() {
			s.log(opSent, flags, slot, int64(first.id), first.message, int64(count))
		}
		list = list[count:]
	}
}

func (d *delivery) flags() int64 {
	flags := int64(d.qos) | int64(d.origin)<<originShift
	if d.retain {
		flags |= sentRetain
	}
	if d.released {
		flags |= sentReleased
	}
	return flags
}

// logWhole replaces a session's changes with all of it. The caller holds its mu.
func (s *Store) logWhole(of *session) {
	of.changes = of.changes[:0].with(opBegin, int64(of.lastSlot)).withText(of.clientID).withText(of.user)
	of.logPresence()
	for _, sub := range of.subscriptions {
		of.logSubscription(sub)
	}
	of.logSent(0)
	for id, r := range of.receipts {
		of.log(opReceipt, int64(id), r.number)
	}
	s.messages.appendMu.Lock()
	defer s.messages.appendMu.Unlock()
	of.backlog.mu.Lock()
	defer of.backlog.mu.Unlock()
	of.changes = of.changes.withBacklog(&of.backlog, s.messages.dispatched.Load())
}

func (w *will) record() seglog.Record {
	r := w.endRecord()
	r.Body = changes(nil).with(opBegin, int64(w.producer), w.delayMillis, w.leftAt).
		withText(w.clientID).withText(w.user).withText(string(w.key)).withText(string(w.header)).withText(string(w.body))
	return r
}

func (w *will) endRecord() seglog.Record {
	return seglog.Record{Exchange: kindWill, Key: binary.LittleEndian.AppendUint64(nil, uint64(w.number)), Body: []byte{byte(opEnd)}}
}

// decoder reads changes. One that runs short yields zeros, and sets failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) number() int64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return int64(n)
}

// count reads a number that is at most the limit.
func (d *decoder) count(limit int) int {
	n := d.number()
	if n < 0 || n > int64(limit) {
		d.fail()
		return 0
	}
	return int(n)
}

func (d *decoder) text() string {
	size := d.count(len(d.rest))
	if size > len(d.rest) {
		d.fail()
		return ""
	}
	text := string(d.rest[:size])
	d.rest = d.rest[size:]
	return text
}
