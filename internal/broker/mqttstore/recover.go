package mqttstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// recovery is the state of the journal as far as it has been read. Changes of what it does not know are
// passed over: a checkpoint has that whole further on, or damage has taken it.
type recovery struct {
	sessions map[uint64]*recoveredSession
	byClient map[string]*recoveredSession
	groups   map[string]*group
	wills    map[int64]*will
	// unbegun holds the groups whose beginning has not been read. Each has all that it has not finished.
	unbegun map[string]*group
	// dispatched has, for each backlog, the offset from which its messages must be matched again.
	// Meanwhile it holds all from there on, less what the journal takes out.
	dispatched map[*backlog]int64
	// These are the highest that any record names.
	offset, number int64
}

type recoveredSession struct {
	*session
	slots map[int64]*subscription
}

var everyOriginal = ranges.Range{From: originalID(0), To: originalID(queue.MaxOffset)}

// eachRecord passes visit the records of a log from an offset on.
func eachRecord(log *seglog.Log, from int64, visit func(*seglog.Reader, *seglog.Entry) error) error {
	reader := log.NewReader(from, nil)
	defer reader.Close()
	for {
		e, err := reader.Next()
		if e != nil {
			err = visit(reader, e)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, seglog.ErrRecordGone) {
			return err
		}
	}
}

func newRecovery() *recovery {
	return &recovery{
		sessions: make(map[uint64]*recoveredSession), byClient: make(map[string]*recoveredSession),
		groups: make(map[string]*group), unbegun: make(map[string]*group),
		wills: make(map[int64]*will), dispatched: make(map[*backlog]int64),
	}
}

func (s *Store) recover() error {
	r := newRecovery()
	if err := eachRecord(s.journal.log, 1, r.apply); err != nil {
		return err
	}
	d, journaled := &s.messages, s.journal.log.Stats()
	s.journal.number.Store(max(r.number, journaled.Next, firstNumber))
	s.journal.writtenBytes.Store(journaled.Bytes)
	// No offset that a session knows may name another message.
	if r.offset > d.log.Stats().Next {
		d.queue.Env.ReportFailure("skip the offsets that sessions know", d.log.SkipTo(r.offset))
	}
	stats := d.log.Stats()
	d.dispatched.Store(stats.Next)
	s.upkeep.examined = examination{bytes: stats.Bytes, messages: stats.Records}

	r.replaceLostGroups()
	d.groups = r.groups
	for _, recovered := range r.sessions {
		s.install(recovered)
	}
	maps.DeleteFunc(d.groups, func(_ string, g *group) bool { return len(g.members) == 0 })
	s.wills.install(r.wills)
	s.matchAgain(r.dispatched)
	return nil
}

func (r *recovery) apply(reader *seglog.Reader, e *seglog.Entry) (err error) {
	d := decoder{rest: e.Body}
	if len(e.Body) < e.BodyBytes {
		if d.rest, err = queue.ReadBody(reader, e, e.BodyBytes); err != nil {
			return err
		}
	}
	switch kind := string(e.Exchange); {
	case kind == string(kindGroup):
		r.applyToGroup(string(e.Key), &d)
	case kind == string(kindSession) && len(e.Key) == serialBytes:
		r.applyToSession(binary.LittleEndian.Uint64(e.Key), &d)
	case kind == string(kindWill) && len(e.Key) == serialBytes:
		r.applyToWill(int64(binary.LittleEndian.Uint64(e.Key)), &d)
	default:
		d.fail()
	}
	if d.failed {
		return fmt.Errorf("record %d of %s: %w", e.Offset, SessionsName, seglog.ErrUnsupported)
	}
	return nil
}

func (r *recovery) applyToWill(number int64, d *decoder) {
	r.number = max(r.number, number)
	switch op(d.number()) {
	case opBegin:
		r.wills[number] = &will{
			number: number, producer: uint64(d.number()), delayMillis: d.number(), leftAt: d.number(),
			clientID: d.text(), user: d.text(), key: []byte(d.text()), header: []byte(d.text()), body: []byte(d.text()),
		}
	case opEnd:
		delete(r.wills, number)
	default:
		d.fail()
	}
}

func (r *recovery) applyToGroup(filter string, d *decoder) {
	g := r.groups[filter]
	if g == nil {
		g = r.unbegunGroup(filter)
	}
	for len(d.rest) > 0 {
		switch op(d.number()) {
		case opBegin:
			delete(r.dispatched, &g.backlog)
			g = &group{filter: filter, stored: true, backlog: backlog{serial: uint64(d.number())}}
			r.groups[filter] = g
			delete(r.unbegun, filter)
		case opBacklog:
			r.readBacklog(&g.backlog, d)
		case opFinished:
			from := d.number()
			ids := ranges.Range{From: from, To: from + d.number()}
			g.backlog.ids.Remove(ids)
			g.backlog.fixed = max(g.backlog.fixed, ids.To)
			r.noteID(ids.To)
		default:
			d.fail()
		}
	}
}

func (r *recovery) noteID(id int64) { r.offset = max(r.offset, queue.OffsetOf(id)) }

func (r *recovery) readBacklog(b *backlog, d *decoder) {
	dispatched := d.number()
	b.extra, b.fixed = d.number(), d.number()
	var end int64
	for range d.count(len(d.rest)) {
		from := end + d.number()
		end = from + d.number()
		b.ids.Add(ranges.Range{From: from, To: end})
	}
	b.ids.Add(ranges.Range{From: originalID(dispatched), To: everyOriginal.To})
	r.dispatched[b] = dispatched
	r.noteID(dispatched)
}

func (r *recovery) forget(s *recoveredSession) {
	if s != nil {
		delete(r.sessions, s.backlog.serial)
		delete(r.byClient, s.clientID)
		delete(r.dispatched, &s.backlog)
	}
}

func (r *recovery) applyToSession(serial uint64, d *decoder) {
	s := r.sessions[serial]
	for len(d.rest) > 0 {
		o := op(d.number())
		switch {
		case o == opBegin:
			lastSlot := d.number()
			s = &recoveredSession{newSession(d.text(), d.text()), make(map[int64]*subscription)}
			r.forget(r.byClient[s.clientID])
			s.backlog.serial, s.lastSlot = serial, uint32(lastSlot)
			r.sessions[serial], r.byClient[s.clientID] = s, s
		case s == nil:
			return
		case o == opEnd:
			r.forget(s)
		case o == opBacklog:
			r.readBacklog(&s.backlog, d)
		default:
			r.change(s, o, d)
		}
	}
}

func (r *recovery) change(s *recoveredSession, o op, d *decoder) {
	first, f := d.number(), &s.inFlight
	switch o {
	case opPresence:
		s.expiry, s.leftAt = first, d.number()
	case opSubscribe:
		r.readSubscription(s, first, d)
	case opUnsubscribe:
		delete(s.slots, first)
	case opProgress:
		from, count := d.number(), d.number()
		if sub := s.slots[first]; sub != nil && sub.kind == replaying {
			sub.replay.next, sub.replay.streamID = from, uint64(count)
		} else if sub != nil {
			sub.retained = ranges.Range{From: from, To: from + count}
		}
	case opPassed:
		s.backlog.ids.Remove(ranges.Range{To: first})
		s.backlog.extra = d.number()
		r.noteID(first)
	case opSent:
		r.readSent(s, first, d)
	case opReleased:
		if at := f.find(uint16(first)); at >= 0 {
			f.list[at].released = true
		}
	case opDone:
		for i := range d.count(math.MaxUint16) {
			if at := f.find(uint16(first) + uint16(i)); at >= 0 {
				f.remove(at)
			}
		}
	case opReceipt:
		number := d.number()
		s.putReceipt(uint16(first), receipt{number: number})
		r.number = max(r.number, number)
	case opReceiptDone:
		delete(s.receipts, uint16(first))
	default:
		d.fail()
	}
}

func (r *recovery) readSubscription(s *recoveredSession, slot int64, d *decoder) {
	options, id, since, storedUntil := d.number(), d.number(), d.number(), d.number()
	wanted := packet.Subscription{Filter: d.text()}
	sub := s.slots[slot]
	if sub == nil || sub.Filter != wanted.Filter {
		var err error
		if sub, err = parseSubscription(wanted); err != nil {
			d.fail()
			return
		}
	}
	sub.SetOptions(byte(options))
	sub.session, sub.slot, sub.id, sub.since, sub.storedUntil = s.session, uint32(slot), uint32(id), since, storedUntil
	s.slots[slot], s.lastSlot = sub, max(s.lastSlot, sub.slot)
	r.noteID(max(since, storedUntil))
}

func (r *recovery) readSent(s *recoveredSession, flags int64, d *decoder) {
	sent := delivery{
		qos: byte(flags & 3), origin: origin(flags >> originShift & 3), retain: flags&sentRetain != 0, released: flags&sentReleased != 0,
		sub: s.slots[d.number()], id: uint16(d.number()), message: d.number(),
	}
	f := &s.inFlight
	for range d.count(math.MaxUint16) {
		f.list, f.lastID = append(f.list, sent), sent.id
		sent.id++
		sent.message++
	}
	if sent.origin <= fromGroup {
		r.noteID(sent.message)
	}
}

func (r *recovery) unbegunGroup(filter string) *group {
	g := r.unbegun[filter]
	if g == nil {
		g = &group{filter: filter, stored: true, backlog: backlog{serial: newSerial(), ids: *ranges.Of(everyOriginal)}}
		g.savedAt.Store(saveWhole)
		r.unbegun[filter] = g
	}
	return g
}

// replaceLostGroups gives a group whose beginning is lost all that has come since its first member joined.
func (r *recovery) replaceLostGroups() {
	since := make(map[string]int64)
	for _, s := range r.sessions {
		for _, sub := range s.slots {
			if first, known := since[sub.Filter]; sub.kind == shared && r.groups[sub.Filter] == nil && (!known || sub.since < first) {
				since[sub.Filter] = sub.since
			}
		}
	}
	for filter, offset := range since {
		g := r.unbegunGroup(filter)
		g.backlog.ids.Remove(ranges.Range{To: originalID(offset)})
		r.groups[filter], r.dispatched[&g.backlog] = g, offset
	}
}

// install puts a recovered session to work. What was stored is never refused for want of memory.
func (s *Store) install(recovered *recoveredSession) {
	added, shares := recovered.session, s.env.Shares
	added.stored = true
	// The latest of a filter counts, should damage have taken the end of an earlier one.
	for _, slot := range slices.Backward(slices.Sorted(maps.Keys(recovered.slots))) {
		sub := recovered.slots[slot]
		if added.subscriptions[sub.Filter] != nil {
			continue
		}
		s.messages.add(sub)
		added.charge(shares, sub.cost())
		if sub.retained.Len() > 0 {
			added.retaining = append(added.retaining, sub)
		}
	}
	// Likewise the latest delivery with an ID.
	seen := make(map[uint16]bool)
	for at := len(added.inFlight.list) - 1; at >= 0; at-- {
		d := &added.inFlight.list[at]
		if d.sub != nil && added.subscriptions[d.sub.Filter] != d.sub {
			d.sub = nil
		}
		if seen[d.id] {
			added.inFlight.list = slices.Delete(added.inFlight.list, at, at+1)
			continue
		}
		seen[d.id] = true
		if d.origin == fromGroup && d.sub != nil {
			b := &d.sub.member.group.backlog
			b.fixed = max(b.fixed, d.message+1)
		}
	}
	added.charge(shares, added.baseCost()+added.inFlight.suspend()+receiptBytes*int64(max(len(added.receipts)-freeReceipts, 0)))
	s.register(added)
	s.watchExpiry(added)
}

// matchAgain finds what has joined the backlogs since each was last written whole.
func (s *Store) matchAgain(dispatched map[*backlog]int64) {
	d := &s.messages
	from, maxRuns := d.dispatched.Load(), s.env.Shares.backlogRuns()
	tails := make(map[*backlog]*ranges.Set, len(dispatched))
	for b, offset := range dispatched {
		tail := ranges.Range{From: originalID(offset), To: everyOriginal.To}
		tails[b] = new(b.ids.Common(ranges.Of(tail)))
		b.ids.Remove(tail)
		b.extra = min(b.extra, b.ids.Len())
		if first, found := tails[b].Min(); found {
			from = min(from, queue.OffsetOf(first))
		}
	}
	s.upkeep.unmatched.Add(ranges.Range{From: from, To: d.dispatched.Load()})
	add := func(b *backlog, id int64) {
		if tail := tails[b]; tail != nil && tail.Has(id) {
			b.add(only(id), maxRuns)
		}
	}
	var filters []*filter
	err := eachRecord(d.log, from, func(_ *seglog.Reader, e *seglog.Entry) error {
		d.appendedBytes.Add(int64(sizeOf(&e.Record)))
		from = e.Offset + 1
		if isCarried(e) {
			return nil
		}
		filters = d.filters.Match(filters[:0], e.Key)
		for _, f := range filters {
			for _, sub := range f.subscriptions {
				b := &sub.session.backlog
				if e.Offset >= sub.since && (sub.QoS > 0 || e.Offset < sub.storedUntil) && (!sub.NoLocal || !isSentBy(e, b.serial)) {
					add(b, originalID(e.Offset))
				}
			}
			for _, g := range f.groups {
				if g.storing > 0 {
					add(&g.backlog, originalID(e.Offset))
				}
			}
		}
		return nil
	})
	if err != nil {
		d.queue.Env.ReportFailure("read messages", err)
		// What cannot be read now is matched when it is delivered.
		unread := ranges.Of(ranges.Range{From: originalID(from), To: originalID(d.dispatched.Load())})
		for b, tail := range tails {
			b.ids.Merge(new(tail.Common(unread)))
		}
	}
	for _, g := range d.groups {
		g.takeBackDealt()
	}
}

// takeBackDealt is for a recovered group. Only QoS 2 messages stay with the members that had them.
func (g *group) takeBackDealt() {
	g.returned = g.backlog.ids.Common(ranges.Of(ranges.Range{To: g.backlog.fixed}))
	for _, sub := range g.members {
		for _, d := range sub.session.inFlight.list {
			if d.sub == sub {
				g.returned.Remove(only(d.message))
			}
		}
	}
}

func (set *willSet) install(wills map[int64]*will) {
	for _, number := range slices.Sorted(maps.Keys(wills)) {
		w := wills[number]
		if earlier := set.byClient[w.clientID]; earlier != nil {
			set.unlist(earlier)
			set.sending = append(set.sending, earlier)
		}
		w.askedMillis, set.byClient[w.clientID], set.waiting[w] = w.delayMillis, w, struct{}{}
		set.env.Shares.state.add(w.cost())
	}
}
