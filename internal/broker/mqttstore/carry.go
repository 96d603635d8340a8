package mqttstore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/convert"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// minCarriedSegments is the fewest that carrying is worth freeing.
	minCarriedSegments = 2
	// maxMovers bounds the serials in a copy. The other absent sessions have their turn later.
	maxMovers = 4096
	// On a full disk, the pause after an examination is that many times as long as it took.
	minExaminePause, examinePauseFactor = 10 * time.Second, 20
	// carryWriteBytes is how much is gathered for one write.
	carryWriteBytes = 64 << 10
)

// examination is what absent sessions held when carrying was last considered.
type examination struct {
	bytes, messages int64
	// againAt is when a full disk is reason enough to look again, on the run clock: messages may have expired.
	againAt int64
}

// worthExamining waits until the segments have doubled or the messages halved, so that what is read
// and written for this stays in proportion to what is published.
func (s *Store) worthExamining(h *holding) bool {
	last, bytes := &s.upkeep.examined, h.segments*s.env.Disk.SegmentSize()
	last.bytes = min(last.bytes, s.messages.log.Stats().Bytes)
	pressed := s.env.Disk.Full() && s.env.Now() >= last.againAt
	return s.upkeep.carried.Load() == nil && h.segments >= minCarriedSegments && (bytes >= 2*last.bytes || 2*h.messages < last.messages || pressed)
}

// isIdle reports whether no member has any of the group's messages, or takes them. It needs the backlog's lock.
func (g *group) isIdle() bool {
	var dealt int64
	for run := range g.backlog.IDs.Within(ranges.Range{To: g.backlog.Fixed}) {
		dealt += run.Len()
	}
	return dealt <= g.returned.Len() && !slices.ContainsFunc(g.members, func(sub *subscription) bool { return sub.member.client != nil })
}

// mover is an absent session or an idle group, as it was when the carrying began.
type mover struct {
	session *session
	group   *group
	// version shows whether it has been in use since.
	version int64
	// old is the IDs to replace, and carried their copies.
	old     ranges.Set
	carried backlog.Backlog
	// seen is the last ID that was found to be its own.
	seen int64
}

// carrier copies, in the order of their IDs, the messages that movers want below an offset.
type carrier struct {
	store  *Store
	end    int64
	movers map[*backlog.Backlog]*mover
	// ids is all that they may want. inFlight has the new ID of each delivery's message, once that is known.
	ids      ranges.Set
	inFlight map[int64]int64

	// waiting holds the copies that are not written yet.
	waiting      []copied
	waitingBytes int
	commits      []*seglog.Commit
}

type copied struct {
	record seglog.Record
	id     int64
	movers []*mover
}

// carry frees the segments of which absent sessions want less than half.
func (s *Store) carry(h *holding) error {
	c := s.newCarrier(h.end)
	heldBytes := h.segments * s.env.Disk.SegmentSize()
	began := s.env.Now()
	var wantedBytes int64
	err := c.eachWanted(func(_ *seglog.Reader, e *seglog.Entry, _ int64, movers []*mover) error {
		wantedBytes += int64(len(e.Key) + len(e.Header) + e.BodyBytes + backlog.SerialBytes*(1+len(movers)))
		return nil
	})
	now := s.env.Now()
	s.upkeep.examined = examination{heldBytes, h.messages, now + max(minExaminePause.Milliseconds(), examinePauseFactor*(now-began))}
	if err != nil || 2*wantedBytes > heldBytes {
		return err
	}
	s.upkeep.carried.Store(&ranges.Everything)
	copiesFrom := s.messages.dispatched.Load()
	err = cmp.Or(c.eachWanted(c.copy), c.flush())
	for _, commit := range c.commits {
		err = cmp.Or(err, s.await(commit))
	}
	if err != nil {
		s.upkeep.carried.Store(nil)
		if errors.Is(err, errNoRoomToCarry) {
			return nil
		}
		return err
	}
	for _, m := range c.movers {
		c.move(m)
	}
	s.upkeep.carried.Store(&ranges.Range{From: copiesFrom, To: s.messages.dispatched.Load()})
	s.upkeep.examined.bytes = wantedBytes
	defer s.upkeepDue.Wake()
	return s.checkpoint()
}

func (s *Store) newCarrier(end int64) *carrier {
	c := &carrier{store: s, end: end, movers: make(map[*backlog.Backlog]*mover), inFlight: make(map[int64]int64)}
	below := ranges.Of(ranges.Range{To: backlog.OriginalID(end)})
	add := func(b *backlog.Backlog, m *mover, deliveries []delivery) {
		if len(c.movers) >= maxMovers {
			return
		}
		m.old, m.carried.Serial = b.IDs.Common(below), b.Serial
		holds := m.old.Len() > 0
		for _, d := range deliveries {
			if d.InLog() && d.Message < backlog.OriginalID(end) {
				c.inFlight[d.Message], holds = d.Message, true
				c.ids.Add(only(d.Message))
			}
		}
		if holds {
			c.movers[b] = m
			c.ids.Merge(&m.old)
		}
	}
	for _, g := range s.messages.allGroups() {
		g.backlog.Lock()
		if g.isIdle() && g.backlog.Fixed <= backlog.OriginalID(end) {
			add(&g.backlog, &mover{group: g, version: g.dealings}, nil)
		}
		g.backlog.Unlock()
	}
	for _, each := range s.allSessions() {
		each.mu.Lock()
		each.backlog.Lock()
		if each.client.Load() == nil {
			add(&each.backlog, &mover{session: each, version: int64(each.visits)}, each.inFlight.List)
		}
		each.backlog.Unlock()
		each.mu.Unlock()
	}
	return c
}

func (c *carrier) eachWanted(visit func(reader *seglog.Reader, e *seglog.Entry, id int64, movers []*mover) error) error {
	env, from := c.store.env, backlog.Cursor{Log: c.store.messages.log}
	defer from.Close()
	for _, m := range c.movers {
		m.seen = 0
	}
	var message convert.Message
	var movers []*mover
	for next := c.ids.First(); next.Len() > 0; {
		select {
		case <-c.store.quit:
			return host.ErrStopped
		default:
		}
		id := next.From
		e, after, err := from.Fetch(id)
		if e != nil {
			message.Read(e.Header)
			movers = movers[:0]
			if message.ExpiryMillis == convert.NoExpiry || env.Left(backlog.StampOf(e), message.ExpiryMillis) > 0 {
				movers = c.appendMovers(movers, e, id)
			}
			if _, inFlight := c.inFlight[id]; inFlight || len(movers) > 0 {
				err = visit(from.Reader, e, id, movers)
			}
		}
		if err != nil {
			return err
		}
		next = c.ids.FirstFrom(after)
	}
	return nil
}

// appendMovers appends those that want a message.
func (c *carrier) appendMovers(movers []*mover, e *seglog.Entry, id int64) []*mover {
	d := &c.store.messages
	consider := func(b *backlog.Backlog, claims func() bool) {
		if m := c.movers[b]; m != nil && m.seen != id && m.old.Has(id) && claims() {
			m.seen, movers = id, append(movers, m)
		}
	}
	var found [16]*filter
	var g terms.Grant
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, f := range d.filters.Match(found[:0], e.Key) {
		for _, sub := range f.subscriptions {
			consider(&sub.session.backlog, func() bool { return sub.session.claims(&g, e, id) })
		}
		for _, each := range f.groups {
			consider(&each.backlog, func() bool { return each.claims(e, id) })
		}
	}
	return movers
}

func (c *carrier) copy(reader *seglog.Reader, e *seglog.Entry, id int64, movers []*mover) error {
	if int64(e.BodyBytes) > c.store.env.Config.Limits.LoadedBodyBytes() {
		return errNoRoomToCarry
	}
	exchange := binary.LittleEndian.AppendUint64(nil, uint64(backlog.StampOf(e)))
	for _, m := range movers {
		exchange = binary.LittleEndian.AppendUint64(exchange, m.carried.Serial)
	}
	if len(movers) == 0 {
		exchange = append(exchange, make([]byte, backlog.SerialBytes)...) // it is only for a delivery in flight
	}
	r := seglog.Record{Exchange: exchange, Key: slices.Clone(e.Key), Header: slices.Clone(e.Header)}
	var err error
	if r.Body, err = queue.ReadBody(reader, e, e.BodyBytes); err != nil {
		return err
	}
	c.waiting, c.waitingBytes = append(c.waiting, copied{r, id, slices.Clone(movers)}), c.waitingBytes+host.SizeOf(&r)+len(exchange)
	if c.waitingBytes < carryWriteBytes {
		return nil
	}
	return c.flush()
}

var errNoRoomToCarry = errors.New("there is no room for the copies")

func (c *carrier) flush() error {
	env, d := c.store.env, &c.store.messages
	if alarm := env.Disk.Alarm(); alarm != nil && !alarm.ReserveOpen && len(c.waiting) > 0 {
		return errNoRoomToCarry
	}
	records := make([]seglog.Record, len(c.waiting))
	for i := range c.waiting {
		records[i] = c.waiting[i].record
	}
	for done := 0; done < len(records); {
		d.appendMu.Lock()
		receipt, err := d.log.Append(records[done:])
		if err == nil {
			d.dispatched.Store(receipt.First + int64(receipt.Count))
		}
		d.appendMu.Unlock()
		if err != nil {
			return err
		}
		for i, written := range c.waiting[done:][:receipt.Count] {
			id := queue.IDOf(backlog.LevelCarried, receipt.First+int64(i))
			if _, inFlight := c.inFlight[written.id]; inFlight {
				c.inFlight[written.id] = id
			}
			for _, m := range written.movers {
				m.carried.Add(only(id), env.Shares.BacklogRuns())
			}
		}
		c.commits, done = slices.Compact(append(c.commits, receipt.Commit)), done+receipt.Count
	}
	env.Disk.Spend(int64(c.waitingBytes))
	c.waiting, c.waitingBytes = nil, 0
	return nil
}

// move gives a mover its copies, unless it has been in use meanwhile.
func (c *carrier) move(m *mover) {
	if g := m.group; g != nil {
		g.backlog.Lock()
		defer g.backlog.Unlock()
		if g.dealings == m.version {
			c.replace(&g.backlog, m)
			g.backlog.Fixed, g.returned = 0, ranges.Set{}
			g.savedAt.Store(saveWhole)
		}
		return
	}
	s := m.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if int64(s.visits) != m.version {
		return
	}
	for i := range s.inFlight.List {
		d := &s.inFlight.List[i]
		if id, moved := c.inFlight[d.Message]; moved && d.InLog() && !inGroup(d) {
			d.Message = id
		}
	}
	s.savedAt = saveWhole
	s.backlog.Lock()
	defer s.backlog.Unlock()
	c.replace(&s.backlog, m)
}

func (c *carrier) replace(b *backlog.Backlog, m *mover) {
	b.Remove(ranges.Range{To: backlog.OriginalID(c.end)}, m.carried.Count())
	b.IDs.Merge(&m.carried.IDs)
	b.Extra += m.carried.Extra
}
