package mqttstore

import (
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/inflight"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/mqttstore/live"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// pull is one call of Pull, with its scratch space.
type pull struct {
	client  *Client
	session *session
	env     *host.Env
	out     *live.Output
	limit   int
	// scanned counts the messages that were read and not sent.
	scanned int
	// sent leaves out what comes from streams, whose consumers count it.
	sent live.Tally
	// durable says that the packets depend on the journal.
	durable bool

	message convert.Message
	grant   terms.Grant
	publish packet.Publish
	topic   []byte
	// properties is the memory behind those of publish.
	properties packet.Properties
}

var pulls = sync.Pool{New: func() any { return new(pull) }}

// Pull adds to out what the client is to be sent, up to about so many bytes. An error ends the connection.
func (c *Client) Pull(out *live.Output, limit int) error {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.closed {
		return nil
	}
	p := pulls.Get().(*pull)
	defer pulls.Put(p)
	p.client, p.session, p.env, p.out, p.limit, p.scanned, p.durable = c, s, c.store.env, out, limit, 0, false
	p.sent = live.Tally{}
	p.gather()
	out.More = p.isFull()
	p.client, p.session, p.env, p.out, p.message, p.publish = nil, nil, nil, nil, convert.Message{}, packet.Publish{}

	c.cursor.Release()
	c.noteRoom()
	if out.Delivered > 0 {
		c.store.env.Shares.Delivered.Add(out.Delivered)
		c.store.env.Counters.Traffic.AddDelivered(p.sent.Count, p.sent.Bytes)
	}
	s.saveReplays()
	commit, err := c.store.save(s)
	if !p.durable {
		return nil // at worst a message comes twice, and the next checkpoint makes it good
	}
	out.Commit = commit
	return host.StorageFault("store the session", err)
}

func (p *pull) gather() {
	c, s := p.client, p.session
	// Without the permission, what is stored waits for it to come back.
	mayRead := c.reader.MayRead()
	if s.inFlight.AnyDue {
		p.resend(mayRead)
	}
	if mayRead {
		p.sendRetained()
	}
	sources := 1 + len(s.others)
	c.turn = (c.turn + 1) % sources
	for i := 0; i < sources && !p.isFull(); i++ {
		switch at := (c.turn + i) % sources; {
		case at == 0:
			p.sendOwn(mayRead)
		case s.others[at-1].Kind == terms.Replaying:
			p.sendReplay(s.others[at-1])
		default:
			p.sendShared(s.others[at-1], mayRead)
		}
	}
}

// isFull reports whether it is time to write.
func (p *pull) isFull() bool {
	return p.out.Len() >= p.limit || p.out.Tail != nil || p.out.File.File != nil || p.scanned >= queue.MaxScanned
}

// hasRoom reports whether the client can take another delivery.
func (p *pull) hasRoom() bool {
	f := &p.session.inFlight
	return f.Sent < p.client.options.ReceiveMaximum && len(f.List) < math.MaxUint16
}

func (p *pull) maySend() bool { return p.hasRoom() && !p.isFull() }

// retryAfter arranges the next pull after a read that has failed.
func (p *pull) retryAfter(err error) {
	c := p.client
	switch {
	case errors.Is(err, io.EOF):
		c.cursor.Reader.Notify(c.peer)
	case errors.Is(err, seglog.ErrRecordGone):
		c.peer.Wake()
	case errors.Is(err, errOthersFull):
		time.AfterFunc(queue.RetryDelay, c.peer.Wake)
	case !errors.Is(err, seglog.ErrClosed):
		c.store.messages.queue.Env.ReportFailure("read messages", err)
		time.AfterFunc(queue.RetryDelay, c.peer.Wake)
	}
}

// resend sends what is due, in order. A stream's messages wait until its consumer comes to them.
func (p *pull) resend(mayRead bool) {
	s, f := p.session, &p.session.inFlight
	blocked := !mayRead
	f.AnyDue = false
	for at := 0; at < len(f.List); at++ {
		d := &f.List[at]
		switch {
		case !d.Due:
		case p.isFull():
			f.AnyDue = true
			return
		case d.Released:
			out := p.out.Room(4)
			out.B = (&packet.Ack{Type: packet.TypePubrel, ID: d.ID}).Append(out.B, p.client.options.Version)
			f.MarkSent(d)
			p.durable = true
		case d.Origin == inflight.FromStream && d.Sub != nil && d.Sub.replay.consumer != nil:
		case blocked || !p.hasRoom():
			f.AnyDue = true
		default:
			sent, err := p.sendAgain(d)
			if err != nil {
				p.retryAfter(err)
				blocked, f.AnyDue = true, true
			} else if !sent {
				s.abandon(at)
				at-- // its place has the next one, or its PUBREL
			}
		}
	}
}

func (p *pull) sendAgain(d *delivery) (sent bool, err error) {
	c := p.client
	p.grant.Reset()
	if d.Sub != nil {
		p.grant.Add(&d.Sub.Terms)
	}
	switch d.Origin {
	case inflight.FromStream:
		return false, nil
	case inflight.FromRetained:
		return p.sendRetainedAgain(d)
	}
	e, _, err := c.cursor.Fetch(d.Message)
	if e == nil {
		return false, err
	}
	if d.Origin == inflight.FromBacklog {
		p.session.plain.Match(&p.grant, e.Key, e.Offset, false)
	}
	p.message.Read(e.Header)
	return p.send(e, &body{reader: c.cursor.Reader}, backlog.StampOf(e), d)
}

// sendOwn sends the session's stored messages and its QoS 0 ones, in the order of their coming. QoS 0
// goes ahead only of those that wait for acknowledgements.
func (p *pull) sendOwn(mayRead bool) {
	c := p.client
	for !p.isFull() {
		end := backlog.OriginalID(c.store.messages.dispatched.Load())
		after, anyLive := c.live.NextAfter()
		if anyLive {
			end = after
		}
		if mayRead && !p.sendBacklog(end) && p.hasRoom() || !anyLive || p.isFull() {
			return
		}
		p.sendLive(c.live.Pop(&p.env.Shares.Live))
	}
}

// sendBacklog reports whether it has got through all below an ID.
func (p *pull) sendBacklog(end int64) (through bool) {
	s, b := p.session, &p.session.backlog
	first, passedTo := len(s.inFlight.List), int64(0)
	var own, extra int64
	for progress := true; ; {
		b.Lock()
		b.Remove(ranges.Range{To: passedTo}, own)
		run := b.IDs.First()
		extra = b.Extra
		b.Unlock()
		through = run.Len() == 0 || run.From >= end
		if through || !progress || !p.maySend() {
			break
		}
		passedTo, own, progress = p.sendRun(ranges.Range{From: run.From, To: min(run.To, end)})
	}
	if passedTo != 0 {
		s.logSent(first)
		s.log(journal.OpPassed, passedTo, extra)
	}
	return through
}

// sendRun returns where it has stopped, how many messages before that were the session's, and whether it could read.
func (p *pull) sendRun(run ranges.Range) (id, own int64, readable bool) {
	c := p.client
	for id = run.From; id < run.To && p.maySend(); {
		e, next, err := c.cursor.Fetch(id)
		if e == nil && err == nil {
			p.countDropped(&p.session.backlog, id)
		}
		mine := e != nil && p.session.claims(&p.grant, e, id)
		if mine {
			_, err = p.sendNew(e, &body{reader: c.cursor.Reader}, backlog.StampOf(e), delivery{Message: id})
		}
		switch {
		case err != nil:
			p.retryAfter(err)
			return id, own, false
		case mine:
			own++
		default:
			p.scanned++
		}
		id = next
	}
	return min(id, run.To), own, true
}

// countDropped is for a message that is gone. A full disk may have dropped it since the last upkeep.
func (p *pull) countDropped(b *backlog.Backlog, from int64) {
	store := p.client.store
	start := store.messages.log.Stats().Start
	b.Lock()
	dropped := b.DropBetween(from, start)
	b.Unlock()
	store.noteDropped(dropped)
}

// sendShared sends what the group deals to this member.
func (p *pull) sendShared(sub *subscription, mayRead bool) {
	c, s, m := p.client, p.session, sub.member
	g := m.group
	if !mayRead {
		m.attach(nil)
		return
	}
	defer s.logSent(len(s.inFlight.List))
	p.grant.Reset()
	p.grant.Add(&sub.Terms)
	for done := (ranges.Range{}); ; {
		c.noteRoom()
		g.backlog.Lock()
		m.client = c
		m.claims.Remove(done)
		if m.claims.Len() == 0 {
			g.dealAndWake()
		}
		claim := m.claims.First()
		g.backlog.Unlock()
		if claim.Len() == 0 || !p.maySend() {
			return
		}
		e, next, err := c.cursor.Fetch(claim.From)
		if e == nil && err == nil {
			p.countDropped(&g.backlog, claim.From)
		}
		var unfinished bool
		var own int64
		if e != nil && g.claims(e, claim.From) {
			own = 1
			unfinished, err = p.sendToMember(sub, e, claim.From)
		}
		if err != nil {
			p.retryAfter(err)
			return
		}
		done = ranges.Range{From: claim.From, To: min(next, claim.To)}
		if !unfinished {
			p.scanned++
			s.finish(g, done, own)
		}
	}
}

var errOthersFull = errors.New("the members that may read the message have too many")

func (p *pull) sendToMember(sub *subscription, e *seglog.Entry, id int64) (unfinished bool, err error) {
	c := p.client
	if !c.reader.MayReadTopic(e.Key) {
		switch found, full := sub.member.group.passOn(p.env, sub, e.Key, id); {
		case full:
			return true, errOthersFull
		case found:
			p.scanned++
			return true, nil
		}
	}
	unfinished, err = p.sendNew(e, &body{reader: c.cursor.Reader}, backlog.StampOf(e), delivery{Message: id, Sub: sub, Origin: inflight.FromGroup})
	// A crash would leave no trace of a QoS 2 delivery to a session that is not stored.
	return unfinished && (p.session.stored || min(p.message.QoS, sub.QoS) < 2), err
}

func (p *pull) sendLive(item live.Item) {
	out, c := p.out, p.client
	out.Delivered += item.Count
	p.sent.Add(item.Tally)
	hasTail := out.EndWith(&item)
	switch {
	case c.options.TopicAliases > 0 && !hasTail:
		p.appendAliased(item.Packets.B)
	case out.Packets == nil:
		out.Packets = item.Packets
		return
	default:
		buffer := out.Room(len(item.Packets.B))
		buffer.B = append(buffer.B, item.Packets.B...)
	}
	item.Packets.Release()
}
