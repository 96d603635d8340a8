package mqttstore

import (
	"math"
	"slices"

	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/ranges"
)

// origin is where a delivery's message lies.
type origin byte

const (
	fromBacklog origin = iota
	fromGroup
	fromRetained
	fromStream
)

// delivery is a QoS 1 or 2 message that the client has not finished.
type delivery struct {
	// message is an ID in the log of messages, or an offset in another.
	message int64
	// sub is nil for the session's own backlog, and after a restart if it has ended.
	sub    *subscription
	id     uint16
	qos    byte
	origin origin
	retain bool
	// released says that PUBREC has come. due says that the PUBLISH, or then the PUBREL, is to be sent.
	released, due bool
	// counted says that it takes up room on this connection.
	counted bool
}

func (d *delivery) inLog() bool { return !d.released && d.origin <= fromGroup }

// returnable says that another member gets it if this one leaves. It is then not in the journal.
func (d *delivery) returnable() bool { return d.origin == fromGroup && d.qos == 1 }

// inFlight is a session's deliveries, in the order in which they were first sent.
type inFlight struct {
	// list moves through memory as deliveries come and go.
	list, memory []delivery
	// sent counts those that are counted. anyDue is false if none is due, and anyDueInStream if none of a stream is.
	sent                   int
	anyDue, anyDueInStream bool
	// The freeIDs after lastID are known to be unused.
	lastID, freeIDs uint16
}

// find returns -1 if the ID is not in use. Clients mostly answer in order.
func (f *inFlight) find(id uint16) int {
	for i := range f.list {
		if f.list[i].id == id {
			return i
		}
	}
	return -1
}

func (f *inFlight) add(d delivery) {
	if len(f.list) == cap(f.list) {
		if size := 2*len(f.list) + 2; len(f.memory) < size*3/4 {
			f.memory = make([]delivery, size)
		}
		f.list = f.memory[:copy(f.memory, f.list)]
		clear(f.memory[len(f.list):])
	}
	f.list = append(f.list, d)
}

func (f *inFlight) remove(at int) {
	if f.list[at].counted {
		f.sent--
	}
	f.list = ranges.Splice(f.list, at, at+1, nil)
}

// nextID needs fewer than 65,535 in use.
func (f *inFlight) nextID() uint16 {
	for f.freeIDs == 0 {
		if f.lastID == math.MaxUint16 {
			f.lastID = 0
		}
		f.freeIDs = math.MaxUint16 - f.lastID
		for i := range f.list {
			if id := f.list[i].id; id > f.lastID {
				f.freeIDs = min(f.freeIDs, id-f.lastID-1)
			}
		}
		if f.freeIDs == 0 {
			f.lastID++
		}
	}
	f.lastID++
	f.freeIDs--
	return f.lastID
}

// markSent is for a delivery that was due.
func (f *inFlight) markSent(d *delivery) {
	if !d.counted {
		f.sent++
	}
	d.due, d.counted = false, true
}

// suspend returns the memory that an absent session's deliveries take.
func (f *inFlight) suspend() int64 {
	f.list, f.memory = append([]delivery(nil), f.list...), nil
	return deliveryBytes * int64(len(f.list))
}

// resume makes all due for a new connection, and returns what suspend did.
func (f *inFlight) resume() int64 {
	for i := range f.list {
		f.list[i].due, f.list[i].counted = true, false
	}
	f.sent, f.anyDue = 0, len(f.list) > 0
	f.anyDueInStream = slices.ContainsFunc(f.list, func(d delivery) bool { return d.origin == fromStream })
	return deliveryBytes * int64(len(f.list))
}

// settle tells a delivery's source that the message has arrived, or never will. The caller holds mu.
func (s *session) settle(d *delivery) {
	switch {
	case d.released || d.sub == nil:
	case d.origin == fromGroup:
		s.finish(d.sub.member.group, only(d.message), 1)
	case d.origin == fromStream && d.sub.replay.consumer != nil && !d.due:
		d.sub.replay.consumer.Settle(only(d.message), queue.Acked)
	}
}

// release goes on to PUBREL. The caller holds mu.
func (s *session) release(d *delivery) {
	s.settle(d)
	d.released, d.due, s.inFlight.anyDue = true, true, true
	s.log(opReleased, int64(d.id))
}

// abandon is for a delivery whose message is gone. The client may hold the ID of a QoS 2
// one, so that is released. It reports whether the delivery has left the list. The caller holds mu.
func (s *session) abandon(at int) (removed bool) {
	d := &s.inFlight.list[at]
	if d.qos == 2 {
		s.release(d)
		return false
	}
	s.log(opDone, int64(d.id), 1)
	s.inFlight.remove(at)
	return true
}

// Acknowledge takes PUBACK, PUBREC and PUBCOMP, and appends the answers that need not wait.
// An error ends the connection. Pull or [Client.Save] must follow.
func (c *Client) Acknowledge(replies []byte, acks []packet.Ack) (_ []byte, err error) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	var done ranges.Range
	logDone := func() {
		if done.Len() > 0 {
			s.log(opDone, done.From, done.Len())
		}
	}
	for i := 0; i < len(acks) && err == nil; i++ {
		ack := &acks[i]
		at := s.inFlight.find(ack.ID)
		if at < 0 {
			if ack.Type == packet.TypePubrec && !ack.Reason.Failed() {
				replies = (&packet.Ack{Type: packet.TypePubrel, ID: ack.ID, Reason: packet.IDNotFound}).Append(replies, c.options.Version)
			}
			continue
		}
		d := &s.inFlight.list[at]
		switch {
		case (ack.Type == packet.TypePuback) != (d.qos == 1), ack.Type == packet.TypePubcomp && !d.released:
			err = packet.ProtocolError.Errorf("%s does not answer packet %d, which has QoS %d", ack.Type, ack.ID, d.qos)
		case ack.Type == packet.TypePubrec && !ack.Reason.Failed():
			s.release(d)
		default:
			s.settle(d)
			if int64(d.id) != done.To {
				logDone()
				done.From = int64(d.id)
			}
			done.To = int64(d.id) + 1
			s.inFlight.remove(at)
		}
	}
	logDone()
	c.noteRoom()
	c.store.messages.queue.Env.TickSoon()
	return replies, err
}

// Save writes the session's changes, so that they survive the process.
func (c *Client) Save() {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	s.saveReplays()
	_, _ = c.store.save(s) // it is logged, and the next checkpoint makes it good
}
