package mqttstore

import (
	"crypto/sha256"
	"encoding/hex"
	"math"
	"strings"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore/inflight"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/storage/seglog"
)

// OffsetProperty is the user property that gives a stream's offset in a delivery, or the start in SUBSCRIBE.
const OffsetProperty = "stream-offset"

// replay is a subscription's place in a stream. session.mu guards it.
type replay struct {
	stream string
	// topic is for the messages whose routing key is none.
	topic string
	start queue.Position
	// next is the offset after the last that was sent, in the stream with streamID. Either may be 0.
	next     int64
	streamID uint64
	// consumer is nil while the client is absent, or the stream is.
	consumer queue.Consumer
}

// bookmark is that of a persistent session in a stream.
type bookmark struct{ stream, tag string }

// tag is "mqtt:", the client ID, ":" and the filter. If that is too long, a hash stands for its end.
func (s *session) tag(sub *subscription) string {
	tag := "mqtt:" + s.clientID + ":" + sub.Filter
	if len(tag) <= math.MaxUint8 && !strings.Contains(s.clientID, ":"+terms.StreamPrefix) {
		return tag
	}
	sum := sha256.Sum256([]byte(s.clientID + "\x00" + sub.Filter))
	return strings.ToValidUTF8(tag[:min(len(tag), 200)], "") + "~" + hex.EncodeToString(sum[:12])
}

func (s *session) appendBookmark(all []bookmark, sub *subscription) []bookmark {
	if sub.Kind != terms.Replaying || !s.stored {
		return all
	}
	return append(all, bookmark{sub.replay.stream, s.tag(sub)})
}

// deleteBookmarks takes the broker's locks, so the caller holds none of the store's.
func (s *Store) deleteBookmarks(all []bookmark) {
	for _, b := range all {
		if q := s.env.FindQueue(b.stream); q != nil && q.Parts.Bookmarks != nil {
			_ = q.Parts.Bookmarks.DeleteBookmark(b.tag) // it may not be there, and a failure of the disk is logged
		}
	}
}

// openReplay also takes the broker's locks.
func (c *Client) openReplay(sub *subscription, isNew bool) (queue.Consumer, error) {
	env, r := c.store.env, sub.replay
	q := env.FindQueue(r.stream)
	if q == nil || q.Fault() != nil || !q.IsStream() {
		return nil, packet.BadFilter.Errorf("there is no %s", errs.Describe("stream", r.stream, env.VHost))
	}
	c.session.placeIn(q, sub)
	tracked := c.session.stored
	options := &queue.ConsumeOptions{Tag: c.session.tag(sub), Waker: c.peer, FileBodyBytes: fileBodyBytes, Tracked: tracked, Pinned: tracked}
	options.Start = r.start
	switch {
	case r.next > 0 && r.start.Kind != queue.AtCurrent:
		options.Start = queue.Position{Kind: queue.AtOffset, Value: r.next} // should the bookmark be gone
	case r.start.Kind == queue.Unspecified:
		options.Start.Kind = queue.AtNext
	}
	if sub.Pattern != "" {
		options.Keys = sub
	}
	if isNew {
		c.store.deleteBookmarks(c.session.appendBookmark(nil, sub)) // a crash may have left an earlier session's
	}
	return q.Consume(options)
}

// placeIn gives a subscription with no consumer a place that the journal can hold. A stream
// that was made again is read from its start: all that it has came later, under other offsets.
func (s *session) placeIn(q *queue.Queue, sub *subscription) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := sub.replay
	switch {
	case r.streamID == q.ID():
		return
	case r.streamID != 0:
		r.next = 1
		for i := range s.inFlight.List {
			if d := &s.inFlight.List[i]; d.Sub == sub {
				d.Sub, s.inFlight.AnyDue = nil, true
			}
		}
		s.savedAt = saveWhole
	case r.next == 0 && (r.start.Kind == queue.Unspecified || r.start.Kind == queue.AtNext):
		r.next = q.Parts.Logs[0].Stats().Next
	}
	r.streamID = q.ID()
}

func (c *Client) resumeReplays() {
	s := c.session
	for _, sub := range s.others { // only this goroutine changes the list
		if sub.Kind != terms.Replaying {
			continue
		}
		consumer, err := c.openReplay(sub, false)
		if err != nil {
			c.store.env.Logger().Warn("cannot resume a subscription to a stream", "client_id", errs.Quote(s.clientID), "error", err)
			continue
		}
		s.mu.Lock()
		sub.replay.consumer = consumer
		s.mu.Unlock()
	}
}

// takeConsumers returns those of some subscriptions, to be closed once the caller has let go of mu.
func (s *session) takeConsumers(subs ...*subscription) (consumers []queue.Consumer) {
	for _, sub := range subs {
		if sub.Kind == terms.Replaying && sub.replay.consumer != nil {
			consumers, sub.replay.consumer = append(consumers, sub.replay.consumer), nil
			s.inFlight.AnyDue = s.inFlight.AnyDue || s.inFlight.AnyDueInStream
		}
	}
	return consumers
}

func closeConsumers(consumers []queue.Consumer) {
	for _, consumer := range consumers {
		consumer.Close(false) // only PUBACK moves a bookmark
	}
}

// saveReplays moves the bookmarks. The caller holds mu.
func (s *session) saveReplays() {
	for _, sub := range s.others {
		if sub.Kind == terms.Replaying && sub.replay.consumer != nil {
			sub.replay.consumer.Save()
		}
	}
}

func (p *pull) sendReplay(sub *subscription) {
	c, s, r := p.client, p.session, sub.replay
	switch {
	case r.consumer == nil:
		return
	case r.consumer.Ended():
		c.peer.Evict(packet.Unspecified.Errorf("the stream %s was deleted", errs.Quote(r.stream)))
		return
	case !c.reader.Guard.Allows(access.Read, r.stream):
		return // it keeps its place until the permission is back
	}
	p.grant.Reset()
	p.grant.Add(&sub.Terms)
	before := r.next
	r.consumer.Allow(int64(c.options.ReceiveMaximum - s.inFlight.Sent))
	for p.maySend() {
		next := r.consumer.Next()
		if next == nil {
			break
		}
		var from body
		if next.FromFile {
			from.file = next.File
		}
		if !p.sendFromStream(sub, next.Entry, &from) {
			r.consumer.Settle(only(next.ID), queue.Acked)
		}
		from.file.Close()
	}
	r.consumer.Pause()
	if r.next != before {
		s.logProgress(sub)
	}
}

// sendFromStream reports whether the message is in flight.
func (p *pull) sendFromStream(sub *subscription, e *seglog.Entry, from *body) bool {
	s, r := p.session, sub.replay
	if at := s.findDueInStream(sub, e.Offset); at >= 0 {
		p.message.Read(e.Header)
		sent, _ := p.send(e, from, e.Stamp, &s.inFlight.List[at]) // a large body is open already
		if !sent {
			s.abandon(at)
		}
		return sent
	}
	// A bookmark stays at the first that is unfinished, and is not synced for each message.
	if sub.QoS == 2 && e.Offset < r.next {
		p.scanned++
		return false
	}
	r.next = e.Offset + 1
	first := len(s.inFlight.List)
	inFlight, _ := p.sendNew(e, from, e.Stamp, delivery{Message: e.Offset, Sub: sub, Origin: inflight.FromStream})
	s.logSent(first)
	return inFlight
}

// findDueInStream returns the place of the delivery of an offset, or -1. It gives up on those that the consumer has passed.
func (s *session) findDueInStream(sub *subscription, offset int64) int {
	f := &s.inFlight
	if !f.AnyDueInStream {
		return -1
	}
	others := false
	for at := 0; at < len(f.List); at++ {
		switch d := &f.List[at]; {
		case d.Origin != inflight.FromStream || !d.Due || d.Released:
		case d.Sub != sub || d.Message > offset:
			others = true
		case d.Message == offset:
			return at
		case s.abandon(at):
			at--
		}
	}
	f.AnyDueInStream = others
	return -1
}
