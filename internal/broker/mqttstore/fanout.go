package mqttstore

import (
	"encoding/binary"
	"math"
	"sync"

	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/live"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/convert"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// A step is as many records as are matched, written and dispatched together.
	maxStepRecords, maxStepBytes = 1024, 64 << 10
	// maxPicks bounds the QoS 0 deliveries that are planned and not yet copied.
	maxPicks = 4096
)

// fanState is a session's or a group's part in a step.
type fanState struct {
	// seen is the dispatcher's sequence at the last message that matched.
	seen uint64
	// run is its latest messages, which are not in its backlog yet. after is the ID after the last of all.
	run   ranges.Range
	after int64
	// firstPick and lastPick count from 1.
	firstPick, lastPick int32
}

// fanout is the scratch space of one append.
type fanout struct {
	dispatcher *dispatcher
	sender     uint64
	records    []seglog.Record
	plans      []plan
	filters    []*filter
	// stored are the records for the log, and storedAt their places among all.
	stored   []seglog.Record
	storedAt []int
	exchange [backlog.SerialBytes]byte
	message  convert.Message
	grant    terms.Grant
	maxRuns  int

	// These are who has something new in its backlog.
	sessions []*session
	groups   []*group

	picks   []live.Pick
	ids     []byte
	clients []*Client
	live    live.Encoder
}

// plan is what is known of a record before the append.
type plan struct {
	// filtersEnd is where its matches end in fanout.filters.
	filtersEnd     int32
	stored, retain bool
}

var fanouts = sync.Pool{New: func() any { return new(fanout) }}

// append is [queue.Store.Append].
func (d *dispatcher) append(b *queue.Batch) (err error) {
	f := fanouts.Get().(*fanout)
	defer fanouts.Put(f)
	f.dispatcher, f.sender, f.maxRuns = d, b.Sender(), d.env.Shares.BacklogRuns()
	binary.LittleEndian.PutUint64(f.exchange[:], f.sender)
	d.appendMu.Lock()
	defer d.appendMu.Unlock()
	for err == nil && len(b.Waiting()) > 0 {
		err = f.step(b)
		clear(f.stored)
		clear(f.filters)
	}
	f.dispatcher, f.records, f.message = nil, nil, convert.Message{}
	return err
}

func (f *fanout) step(b *queue.Batch) error {
	d := f.dispatcher
	count, numbered := b.NumberedRun()
	f.plan(b.Waiting()[:min(count, maxStepRecords)], numbered)
	if len(f.stored) == 0 {
		f.dispatch(0)
		b.Passed(len(f.records))
		return nil
	}
	receipt, err := b.AppendRun(d.log, f.stored)
	if err != nil {
		return err
	}
	if receipt.Count < len(f.stored) {
		f.records = f.records[:f.storedAt[receipt.Count]]
	}
	if receipt.Repeat {
		b.Repeated(len(f.records), receipt.Commit)
		return nil
	}
	f.dispatch(receipt.First)
	woken := f.fillBacklogs()
	d.dispatched.Store(receipt.First + int64(receipt.Count))
	b.StoredThenWake(len(f.records), receipt.Commit, woken)
	var bytes int
	for i := range f.stored[:receipt.Count] {
		bytes += host.SizeOf(&f.stored[i])
	}
	d.appendedBytes.Add(int64(bytes))
	d.queue.Env.TickSoon()
	return nil
}

// plan matches as many records as make a step. Those with numbers are all stored, so that a repeat is known.
func (f *fanout) plan(records []seglog.Record, numbered bool) {
	f.plans, f.filters, f.stored, f.storedAt = f.plans[:0], f.filters[:0], f.stored[:0], f.storedAt[:0]
	bytes := 0
	for i := range records {
		r := &records[i]
		bytes += host.SizeOf(r)
		if i > 0 && (bytes > maxStepBytes || len(f.filters) > maxPicks) {
			break
		}
		first := len(f.filters)
		f.filters = f.dispatcher.filters.Match(f.filters, r.Key)
		f.message.Read(r.Header)
		stored := numbered
		for _, matched := range f.filters[first:] {
			stored = stored || f.message.QoS > 0 && matched.storing > 0
		}
		if stored {
			f.stored, f.storedAt = append(f.stored, seglog.Record{Exchange: f.exchange[:], Key: r.Key, Header: r.Header, Body: r.Body, Unlabelled: true}), append(f.storedAt, i)
		}
		f.plans = append(f.plans, plan{int32(len(f.filters)), stored, f.message.Retain})
	}
	f.records = records[:len(f.plans)]
}

// dispatch takes the offset of the first stored record.
func (f *fanout) dispatch(offset int64) {
	f.live.Reset(f.records)
	var first int32
	for i, p := range f.plans[:len(f.records)] {
		var id int64
		if p.stored {
			id = backlog.OriginalID(offset)
			offset++
		}
		f.dispatchOne(int32(i), id, f.filters[first:p.filtersEnd])
		first = p.filtersEnd
		if len(f.picks) >= maxPicks {
			f.sendPicks()
		}
	}
	f.sendPicks()
	f.live.Reset(nil)
}

// dispatchOne takes an ID of 0 for a record that was not stored.
func (f *fanout) dispatchOne(at int32, id int64, filters []*filter) {
	d, retain := f.dispatcher, f.plans[at].retain
	d.sequence++
	for _, matched := range filters {
		for _, sub := range matched.subscriptions {
			s := sub.session
			switch {
			case len(filters) > 1:
				f.dispatchOverlapping(s, at, id)
			case sub.NoLocal && s.backlog.Serial == f.sender:
			case id != 0 && sub.QoS > 0:
				f.addToSession(s, id)
			default:
				f.pickFor(sub, at, retain)
			}
		}
		for _, g := range matched.groups {
			if id != 0 && g.storing > 0 {
				if f.extend(&g.fan, &g.backlog, id) {
					f.groups = append(f.groups, g)
				}
			} else if sub := g.nextLive(f.records[at].Key); sub != nil {
				f.pickFor(sub, at, retain)
			}
		}
	}
}

// dispatchOverlapping gives a session one copy, however many of its subscriptions match.
func (f *fanout) dispatchOverlapping(s *session, at int32, id int64) {
	if s.fan.seen == f.dispatcher.sequence {
		return
	}
	s.fan.seen = f.dispatcher.sequence
	g := &f.grant
	s.plain.Match(g, f.records[at].Key, math.MaxInt64, s.backlog.Serial == f.sender)
	switch {
	case id != 0 && g.Stored:
		f.addToSession(s, id)
	case g.Matched:
		f.pick(s, at, f.plans[at].retain && g.RetainAsPublished, g.IDs)
	}
}

func (f *fanout) addToSession(s *session, id int64) {
	if s.fan.run.To == id {
		s.fan.run.To, s.fan.after = id+1, id+1
	} else if f.extend(&s.fan, &s.backlog, id) {
		f.sessions = append(f.sessions, s)
	}
}

// extend adds a message to a run, and reports whether it is the owner's first in this step.
func (f *fanout) extend(fan *fanState, b *backlog.Backlog, id int64) (first bool) {
	first = fan.run.To == 0
	if fan.run.To != id {
		f.endRun(fan, b)
		fan.run.From = id
	}
	fan.run.To, fan.after = id+1, id+1
	return first
}

func (f *fanout) endRun(fan *fanState, b *backlog.Backlog) {
	if fan.run.To == 0 {
		return
	}
	b.Lock()
	defer b.Unlock()
	b.Add(fan.run, f.maxRuns)
	fan.run = ranges.Range{}
}

// clients is a waker of several.
type clients []*Client

func (all *clients) Wake() {
	for _, c := range *all {
		c.peer.Wake()
	}
}

// fillBacklogs ends the runs, and returns whom to wake once the messages can be read, or nil.
func (f *fanout) fillBacklogs() queue.Waker {
	woken := make(clients, 0, len(f.sessions))
	for _, s := range f.sessions {
		f.endRun(&s.fan, &s.backlog)
		if c := s.client.Load(); c != nil {
			woken = append(woken, c)
		}
	}
	for _, g := range f.groups {
		f.endRun(&g.fan, &g.backlog)
		g.backlog.Lock()
		woken = g.deal(woken)
		g.backlog.Unlock()
	}
	clear(f.sessions)
	clear(f.groups)
	f.sessions, f.groups = f.sessions[:0], f.groups[:0]
	if len(woken) == 0 {
		return nil
	}
	return &woken
}

func (f *fanout) pickFor(sub *subscription, at int32, retain bool) {
	f.grant.IDs = f.grant.IDs[:0]
	if sub.ID != 0 {
		f.grant.Add(&sub.Terms)
	}
	f.pick(sub.session, at, retain && sub.RetainAsPublished, f.grant.IDs)
}

func (f *fanout) pick(s *session, at int32, retain bool, ids []byte) {
	fan := &s.fan
	if fan.lastPick == 0 {
		c := s.client.Load()
		if c == nil {
			return
		}
		f.clients, fan.firstPick = append(f.clients, c), int32(len(f.picks)+1)
	} else {
		last := &f.picks[fan.lastPick-1]
		if last.To == at && last.Retain == retain && last.After == fan.after && string(ids) == string(f.ids[last.IDsFrom:last.IDsTo]) {
			last.To++
			return
		}
		last.Next = int32(len(f.picks) + 1)
	}
	f.picks = append(f.picks, live.Pick{From: at, To: at + 1, IDsFrom: int32(len(f.ids)), IDsTo: int32(len(f.ids) + len(ids)), Retain: retain, After: fan.after})
	f.ids, fan.lastPick = append(f.ids, ids...), int32(len(f.picks))
}

// sendPicks copies the messages to their clients.
func (f *fanout) sendPicks() {
	for _, c := range f.clients {
		fan := &c.session.fan
		// The client may pull at once, and must find the stored messages that came before these.
		f.endRun(fan, &c.session.backlog)
		if dropped := f.live.Offer(f.dispatcher.env.Shares, &c.live, f.picks, fan.firstPick, f.ids); dropped > 0 {
			c.noteSlow(dropped)
		}
		c.peer.Wake()
		fan.firstPick, fan.lastPick = 0, 0
	}
	clear(f.clients)
	f.clients, f.picks, f.ids = f.clients[:0], f.picks[:0], f.ids[:0]
}
