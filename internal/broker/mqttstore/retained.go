package mqttstore

import (
	"errors"
	"io"

	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/topic"
	"runnel/internal/ranges"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/seglog"
)

// retainedSegmentBytes is about how much of replaced messages is kept.
const retainedSegmentBytes = 1 << 20

// retained is the stream of retained messages.
type retained struct {
	queue *queue.Queue
	turns queue.Turns
}

func (r *retained) keys() *keylog.Store { return r.queue.Parts.Keeper.Keys() }

// sync comes before reading, which sees only what is synced. A QoS 0 message may not be.
func (r *retained) sync() {
	if log := r.queue.Parts.Logs[0]; log.LastCommit() != nil {
		_ = log.Sync() // a failure is for the publishers to hear of
	}
}

// find returns the offsets among which a new subscription's messages lie.
func (r *retained) find(pattern topic.Pattern) (offsets ranges.Range, err error) {
	log, keys := r.queue.Parts.Logs[0], r.keys()
	end := log.Stats().Next
	if keys == nil {
		return offsets, seglog.ErrClosed
	}
	r.sync()
	if topic.HasWildcard(string(pattern)) {
		return ranges.Range{From: 1, To: end}, nil
	}
	err = keys.Get([]byte(pattern), func(_ *seglog.Reader, e *seglog.Entry) error {
		offsets = only(e.Offset)
		return nil
	})
	return offsets, err
}

// sendRetained sends new subscriptions the messages that are still the newest of their topics.
func (p *pull) sendRetained() {
	s := p.session
	for len(s.retaining) > 0 && p.maySend() {
		sub, first := s.retaining[0], len(s.inFlight.list)
		err := p.sendRetainedTo(sub)
		s.logSent(first)
		s.logProgress(sub)
		if err != nil {
			p.retryAfter(err)
			return
		}
		if sub.retained.Len() == 0 {
			s.retaining = ranges.Splice(s.retaining, 0, 1, nil)
		}
	}
}

func (p *pull) sendRetainedTo(sub *subscription) error {
	keys := p.client.store.retained.keys()
	if keys == nil {
		return seglog.ErrClosed
	}
	left := &sub.retained
	reader, err := keys.NewSnapshot(left.From, keylog.Selection{Keys: sub})
	if err != nil {
		return err
	}
	defer reader.Close()
	p.grant.reset()
	p.grant.add(sub)
	for left.Len() > 0 && p.maySend() {
		e, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			left.From, err = left.To, nil
		case e == nil:
			p.scanned += queue.MaxScanned / 64
		case e.Offset < left.To && e.BodyBytes > 0:
			_, err = p.sendNew(e, &body{reader: reader.Source()}, e.Stamp, delivery{message: e.Offset, sub: sub, origin: fromRetained})
		}
		if err != nil {
			return err
		}
		left.From = min(max(left.From, reader.Offset()), left.To)
	}
	return nil
}

func (p *pull) sendRetainedAgain(d *delivery) (sent bool, err error) {
	keys := p.client.store.retained.keys()
	if keys == nil {
		return false, seglog.ErrClosed
	}
	reader := keys.NewReader(d.message, keylog.Selection{})
	defer reader.Close()
	e, err := reader.NextBefore(d.message + 1)
	if e == nil {
		return false, err
	}
	p.message.Read(e.Header)
	return p.send(e, &body{reader: reader.Source()}, e.Stamp, d)
}
