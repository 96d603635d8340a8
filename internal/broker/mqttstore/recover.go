package mqttstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/inflight"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/mqttstore/wills"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/order"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// recovery is the state of the journal as far as it has been read. Changes of what it does not know are
// passed over: a checkpoint has that whole further on, or damage has taken it.
type recovery struct {
	sessions map[uint64]*recoveredSession
	byClient map[string]*recoveredSession
	groups   map[string]*group
	wills    wills.Recovered
	// unbegun holds the groups whose beginning has not been read. Each has all that it has not finished.
	unbegun map[string]*group
	// dispatched has, for each backlog, the offset from which its messages must be matched again.
	// Meanwhile it holds all from there on, less what the journal takes out.
	dispatched map[*backlog.Backlog]int64
	// These are the highest that any record names.
	offset, number int64
}

type recoveredSession struct {
	*session
	slots map[int64]*subscription
}

var everyOriginal = ranges.Range{From: backlog.OriginalID(0), To: backlog.OriginalID(queue.MaxOffset)}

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
		wills: make(wills.Recovered), dispatched: make(map[*backlog.Backlog]int64),
	}
}

func (s *Store) recover() error {
	r := newRecovery()
	if err := eachRecord(s.journal.Log, 1, r.apply); err != nil {
		return err
	}
	d, journaled := &s.messages, s.journal.Log.Stats()
	s.journal.Number.Store(max(r.number, journaled.Next, firstNumber))
	s.journal.WrittenBytes.Store(journaled.Bytes)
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
	s.wills.Install(r.wills)
	s.matchAgain(r.dispatched)
	return nil
}

func (r *recovery) apply(reader *seglog.Reader, e *seglog.Entry) (err error) {
	d := journal.Decoder{Rest: e.Body}
	if len(e.Body) < e.BodyBytes {
		if d.Rest, err = queue.ReadBody(reader, e, e.BodyBytes); err != nil {
			return err
		}
	}
	switch kind := string(e.Exchange); {
	case kind == string(journal.KindGroup):
		r.applyToGroup(string(e.Key), &d)
	case kind == string(journal.KindSession) && len(e.Key) == backlog.SerialBytes:
		r.applyToSession(binary.LittleEndian.Uint64(e.Key), &d)
	case kind == string(journal.KindWill) && len(e.Key) == backlog.SerialBytes:
		number := int64(binary.LittleEndian.Uint64(e.Key))
		r.number = max(r.number, number)
		r.wills.Apply(number, &d)
	default:
		d.Fail()
	}
	if d.Failed {
		return fmt.Errorf("record %d of %s: %w", e.Offset, SessionsName, seglog.ErrUnsupported)
	}
	return nil
}

func (r *recovery) applyToGroup(filter string, d *journal.Decoder) {
	g := r.groups[filter]
	if g == nil {
		g = r.unbegunGroup(filter)
	}
	for len(d.Rest) > 0 {
		switch journal.Op(d.Number()) {
		case journal.OpBegin:
			delete(r.dispatched, &g.backlog)
			g = &group{filter: filter, stored: true, backlog: backlog.Backlog{Serial: uint64(d.Number())}}
			r.groups[filter] = g
			delete(r.unbegun, filter)
		case journal.OpBacklog:
			r.readBacklog(&g.backlog, d)
		case journal.OpFinished:
			from := d.Number()
			ids := ranges.Range{From: from, To: from + d.Number()}
			g.backlog.IDs.Remove(ids)
			g.backlog.Fixed = max(g.backlog.Fixed, ids.To)
			r.noteID(ids.To)
		default:
			d.Fail()
		}
	}
}

func (r *recovery) noteID(id int64) { r.offset = max(r.offset, queue.OffsetOf(id)) }

func (r *recovery) readBacklog(b *backlog.Backlog, d *journal.Decoder) {
	dispatched := d.Number()
	b.Extra, b.Fixed = d.Number(), d.Number()
	var end int64
	for range d.Count(len(d.Rest)) {
		from := end + d.Number()
		end = from + d.Number()
		b.IDs.Add(ranges.Range{From: from, To: end})
	}
	b.IDs.Add(ranges.Range{From: backlog.OriginalID(dispatched), To: everyOriginal.To})
	r.dispatched[b] = dispatched
	r.noteID(dispatched)
}

func (r *recovery) forget(s *recoveredSession) {
	if s != nil {
		delete(r.sessions, s.backlog.Serial)
		delete(r.byClient, s.clientID)
		delete(r.dispatched, &s.backlog)
	}
}

func (r *recovery) applyToSession(serial uint64, d *journal.Decoder) {
	s := r.sessions[serial]
	for len(d.Rest) > 0 {
		o := journal.Op(d.Number())
		switch {
		case o == journal.OpBegin:
			lastSlot := d.Number()
			s = &recoveredSession{newSession(d.Text(), d.Text()), make(map[int64]*subscription)}
			r.forget(r.byClient[s.clientID])
			s.backlog.Serial, s.lastSlot = serial, uint32(lastSlot)
			r.sessions[serial], r.byClient[s.clientID] = s, s
		case s == nil:
			return
		case o == journal.OpEnd:
			r.forget(s)
		case o == journal.OpBacklog:
			r.readBacklog(&s.backlog, d)
		default:
			r.change(s, o, d)
		}
	}
}

func (r *recovery) change(s *recoveredSession, o journal.Op, d *journal.Decoder) {
	first, f := d.Number(), &s.inFlight
	switch o {
	case journal.OpPresence:
		s.expiry, s.leftAt = first, d.Number()
	case journal.OpSubscribe:
		r.readSubscription(s, first, d)
	case journal.OpUnsubscribe:
		delete(s.slots, first)
	case journal.OpProgress:
		from, count := d.Number(), d.Number()
		if sub := s.slots[first]; sub != nil && sub.Kind == terms.Replaying {
			sub.replay.next, sub.replay.streamID = from, uint64(count)
		} else if sub != nil {
			sub.retained = ranges.Range{From: from, To: from + count}
		}
	case journal.OpPassed:
		s.backlog.IDs.Remove(ranges.Range{To: first})
		s.backlog.Extra = d.Number()
		r.noteID(first)
	case journal.OpSent:
		r.readSent(s, first, d)
	case journal.OpReleased:
		if at := f.Find(uint16(first)); at >= 0 {
			f.List[at].Released = true
		}
	case journal.OpDone:
		for i := range d.Count(math.MaxUint16) {
			if at := f.Find(uint16(first) + uint16(i)); at >= 0 {
				f.Remove(at)
			}
		}
	case journal.OpReceipt:
		number := d.Number()
		s.putReceipt(uint16(first), receipt{number: number})
		r.number = max(r.number, number)
	case journal.OpReceiptDone:
		delete(s.receipts, uint16(first))
	default:
		d.Fail()
	}
}

func (r *recovery) readSubscription(s *recoveredSession, slot int64, d *journal.Decoder) {
	options, id, since, storedUntil := d.Number(), d.Number(), d.Number(), d.Number()
	wanted := packet.Subscription{Filter: d.Text()}
	sub := s.slots[slot]
	if sub == nil || sub.Filter != wanted.Filter {
		var err error
		if sub, err = parseSubscription(wanted); err != nil {
			d.Fail()
			return
		}
	}
	sub.SetOptions(byte(options))
	sub.session, sub.slot, sub.ID, sub.Since, sub.StoredUntil = s.session, uint32(slot), uint32(id), since, storedUntil
	s.slots[slot], s.lastSlot = sub, max(s.lastSlot, sub.slot)
	r.noteID(max(since, storedUntil))
}

func (r *recovery) readSent(s *recoveredSession, flags int64, d *journal.Decoder) {
	sent := delivery{
		QoS: byte(flags & 3), Origin: inflight.Origin(flags >> originShift & 3), Retain: flags&sentRetain != 0, Released: flags&sentReleased != 0,
		Sub: s.slots[d.Number()], ID: uint16(d.Number()), Message: d.Number(),
	}
	f := &s.inFlight
	for range d.Count(math.MaxUint16) {
		f.List, f.LastID = append(f.List, sent), sent.ID
		sent.ID++
		sent.Message++
	}
	if sent.Origin <= inflight.FromGroup {
		r.noteID(sent.Message)
	}
}

func (r *recovery) unbegunGroup(filter string) *group {
	g := r.unbegun[filter]
	if g == nil {
		g = &group{filter: filter, stored: true, backlog: backlog.Backlog{Serial: backlog.NewSerial(), IDs: *ranges.Of(everyOriginal)}}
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
			if first, known := since[sub.Filter]; sub.Kind == terms.Shared && r.groups[sub.Filter] == nil && (!known || sub.Since < first) {
				since[sub.Filter] = sub.Since
			}
		}
	}
	for filter, offset := range since {
		g := r.unbegunGroup(filter)
		g.backlog.IDs.Remove(ranges.Range{To: backlog.OriginalID(offset)})
		r.groups[filter], r.dispatched[&g.backlog] = g, offset
	}
}

// install puts a recovered session to work. What was stored is never refused for want of memory.
func (s *Store) install(recovered *recoveredSession) {
	added, shares := recovered.session, s.env.Shares
	added.stored = true
	// The latest of a filter counts, should damage have taken the end of an earlier one.
	for _, slot := range slices.Backward(order.Keys(recovered.slots)) {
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
	for at := len(added.inFlight.List) - 1; at >= 0; at-- {
		d := &added.inFlight.List[at]
		if d.Sub != nil && added.subscriptions[d.Sub.Filter] != d.Sub {
			d.Sub = nil
		}
		if seen[d.ID] {
			added.inFlight.List = slices.Delete(added.inFlight.List, at, at+1)
			continue
		}
		seen[d.ID] = true
		if d.Origin == inflight.FromGroup && d.Sub != nil {
			b := &d.Sub.member.group.backlog
			b.Fixed = max(b.Fixed, d.Message+1)
		}
	}
	added.charge(shares, added.baseCost()+added.inFlight.Suspend()+receiptBytes*int64(max(len(added.receipts)-freeReceipts, 0)))
	s.register(added)
	s.watchExpiry(added)
}

// matchAgain finds what has joined the backlogs since each was last written whole.
func (s *Store) matchAgain(dispatched map[*backlog.Backlog]int64) {
	d := &s.messages
	from, maxRuns := d.dispatched.Load(), s.env.Shares.BacklogRuns()
	tails := make(map[*backlog.Backlog]*ranges.Set, len(dispatched))
	for b, offset := range dispatched {
		tail := ranges.Range{From: backlog.OriginalID(offset), To: everyOriginal.To}
		tails[b] = new(b.IDs.Common(ranges.Of(tail)))
		b.IDs.Remove(tail)
		b.Extra = min(b.Extra, b.IDs.Len())
		if first, found := tails[b].Min(); found {
			from = min(from, queue.OffsetOf(first))
		}
	}
	s.upkeep.unmatched.Add(ranges.Range{From: from, To: d.dispatched.Load()})
	add := func(b *backlog.Backlog, id int64) {
		if tail := tails[b]; tail != nil && tail.Has(id) {
			b.Add(only(id), maxRuns)
		}
	}
	var filters []*filter
	err := eachRecord(d.log, from, func(_ *seglog.Reader, e *seglog.Entry) error {
		d.appendedBytes.Add(int64(host.SizeOf(&e.Record)))
		from = e.Offset + 1
		if backlog.IsCarried(e) {
			return nil
		}
		filters = d.filters.Match(filters[:0], e.Key)
		for _, f := range filters {
			for _, sub := range f.subscriptions {
				b := &sub.session.backlog
				if e.Offset >= sub.Since && (sub.QoS > 0 || e.Offset < sub.StoredUntil) && (!sub.NoLocal || !backlog.IsSentBy(e, b.Serial)) {
					add(b, backlog.OriginalID(e.Offset))
				}
			}
			for _, g := range f.groups {
				if g.storing > 0 {
					add(&g.backlog, backlog.OriginalID(e.Offset))
				}
			}
		}
		return nil
	})
	if err != nil {
		d.queue.Env.ReportFailure("read messages", err)
		// What cannot be read now is matched when it is delivered.
		unread := ranges.Of(ranges.Range{From: backlog.OriginalID(from), To: backlog.OriginalID(d.dispatched.Load())})
		for b, tail := range tails {
			b.IDs.Merge(new(tail.Common(unread)))
		}
	}
	for _, g := range d.groups {
		g.takeBackDealt()
	}
}

// takeBackDealt is for a recovered group. Only QoS 2 messages stay with the members that had them.
func (g *group) takeBackDealt() {
	g.returned = g.backlog.IDs.Common(ranges.Of(ranges.Range{To: g.backlog.Fixed}))
	for _, sub := range g.members {
		for _, d := range sub.session.inFlight.List {
			if d.Sub == sub {
				g.returned.Remove(only(d.Message))
			}
		}
	}
}
