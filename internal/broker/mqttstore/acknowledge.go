package mqttstore

import (
	"runnel/internal/broker/mqttstore/inflight"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/ranges"
)

// delivery is a QoS 1 or 2 message that the client has not finished.
type delivery = inflight.Delivery[subscription]

// settle tells a delivery's source that the message has arrived, or never will. The caller holds mu.
func (s *session) settle(d *delivery) {
	switch {
	case d.Released || d.Sub == nil:
	case d.Origin == inflight.FromGroup:
		s.finish(d.Sub.member.group, only(d.Message), 1)
	case d.Origin == inflight.FromStream && d.Sub.replay.consumer != nil && !d.Due:
		d.Sub.replay.consumer.Settle(only(d.Message), queue.Acked)
	}
}

// release goes on to PUBREL. The caller holds mu.
func (s *session) release(d *delivery) {
	s.settle(d)
	d.Released, d.Due, s.inFlight.AnyDue = true, true, true
	s.log(journal.OpReleased, int64(d.ID))
}

// abandon is for a delivery whose message is gone. The client may hold the ID of a QoS 2
// one, so that is released. It reports whether the delivery has left the list. The caller holds mu.
func (s *session) abandon(at int) (removed bool) {
	d := &s.inFlight.List[at]
	if d.QoS == 2 {
		s.release(d)
		return false
	}
	s.log(journal.OpDone, int64(d.ID), 1)
	s.inFlight.Remove(at)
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
			s.log(journal.OpDone, done.From, done.Len())
		}
	}
	for i := 0; i < len(acks) && err == nil; i++ {
		ack := &acks[i]
		at := s.inFlight.Find(ack.ID)
		if at < 0 {
			if ack.Type == packet.TypePubrec && !ack.Reason.Failed() {
				replies = (&packet.Ack{Type: packet.TypePubrel, ID: ack.ID, Reason: packet.IDNotFound}).Append(replies, c.options.Version)
			}
			continue
		}
		d := &s.inFlight.List[at]
		switch {
		case (ack.Type == packet.TypePuback) != (d.QoS == 1), ack.Type == packet.TypePubcomp && !d.Released:
			err = packet.ProtocolError.Errorf("%s does not answer packet %d, which has QoS %d", ack.Type, ack.ID, d.QoS)
		case ack.Type == packet.TypePubrec && !ack.Reason.Failed():
			s.release(d)
		default:
			s.settle(d)
			if int64(d.ID) != done.To {
				logDone()
				done.From = int64(d.ID)
			}
			done.To = int64(d.ID) + 1
			s.inFlight.Remove(at)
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
