package link

import (
	"fmt"

	"runnel/internal/broker/uplink"
	"runnel/internal/link/deadletter"
)

// refusal says that the far side does not take a message.
type refusal struct {
	reason string
	bytes  int64
	// id is the message's, if identified is set.
	id         int64
	identified bool
	// leavesQueue says that the message is bound for the dead-letter queue, so there is nothing to wait for.
	leavesQueue bool
}

func (r *refusal) Error() string { return r.reason }

func refusalOf(f *sentMessage, what string) *refusal {
	return &refusal{
		reason: fmt.Sprintf("the message at offset %d, for exchange %q with routing key %q, %s", f.offset, f.exchange, f.routingKey, what),
		bytes:  f.bytes, id: f.id, identified: true,
	}
}

// judge decides what becomes of a refused message. lasting says that trying again would
// not help. One that is not identified soon will be, as the window starts again at one.
func (p *pusher) judge(r *refusal, lasting bool) *refusal {
	r.leavesQueue = lasting && p.config.DeadLetter != ""
	if r.leavesQueue && r.identified {
		p.condemned = r
	}
	return r
}

// deadLetterIfCondemned is for the oldest message, as it is stored. It reports whether
// that has left the queue, or why it could not.
func (p *pusher) deadLetterIfCondemned(m *uplink.Outgoing) (left bool, failure *refusal) {
	r := p.condemned
	if r == nil || r.id != m.ID {
		return false, nil
	}
	// After a failure the far side is asked again, since it may be mended first.
	p.condemned = nil
	refused := deadletter.Refusal{Link: p.config.Name, Exchange: m.Exchange, RoutingKey: m.RoutingKey, Reason: r.reason}
	if m.InSequence {
		refused.Producer, refused.Sequence = m.Producer, m.Offset
	}
	if err := deadletter.Store(p.broker, &p.config, deadletter.Properties(refused, m.Properties), m.Body); err != nil {
		return false, &refusal{reason: fmt.Sprintf("%s; and dead_letter does not take it: %v", r.reason, err), bytes: r.bytes}
	}
	p.source.Confirm(m.ID)
	p.source.Save()
	p.report.deadLettered(1, r.reason)
	return true, nil
}
