package mqttstore

import (
	"errors"
	"io"

	"runnel/internal/broker/mqttstore/inflight"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/seglog"
)

// sendRetained sends new subscriptions the messages that are still the newest of their topics.
func (p *pull) sendRetained() {
	s := p.session
	for len(s.retaining) > 0 && p.maySend() {
		sub, first := s.retaining[0], len(s.inFlight.List)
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
	keys := p.client.store.retained.Keys()
	if keys == nil {
		return seglog.ErrClosed
	}
	left := &sub.retained
	reader, err := keys.NewSnapshot(left.From, keylog.Selection{Keys: sub})
	if err != nil {
		return err
	}
	defer reader.Close()
	p.grant.Reset()
	p.grant.Add(&sub.Terms)
	for left.Len() > 0 && p.maySend() {
		e, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			left.From, err = left.To, nil
		case e == nil:
			p.scanned += queue.MaxScanned / 64
		case e.Offset < left.To && e.BodyBytes > 0:
			_, err = p.sendNew(e, &body{reader: reader.Source()}, e.Stamp, delivery{Message: e.Offset, Sub: sub, Origin: inflight.FromRetained})
		}
		if err != nil {
			return err
		}
		left.From = min(max(left.From, reader.Offset()), left.To)
	}
	return nil
}

func (p *pull) sendRetainedAgain(d *delivery) (sent bool, err error) {
	keys := p.client.store.retained.Keys()
	if keys == nil {
		return false, seglog.ErrClosed
	}
	reader := keys.NewReader(d.Message, keylog.Selection{})
	defer reader.Close()
	e, err := reader.NextBefore(d.Message + 1)
	if e == nil {
		return false, err
	}
	p.message.Read(e.Header)
	return p.send(e, &body{reader: reader.Source()}, e.Stamp, d)
}
