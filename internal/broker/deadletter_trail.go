package broker

import "runnel/amqp"

const (
	// headerTrail holds a trail. It is stored only in queues that dead-letter, and
	// clients can neither see nor send it.
	headerTrail = "x-runnel-trail"
	// maxTrailBytes fits in a record beside the largest properties: over 200 queues with the longest names.
	maxTrailBytes = 56 << 10
)

// trail is what the broker itself has done with a dead letter. x-death cannot
// serve, since clients publish it again with their retries.
type trail struct {
	// queues are those in which it has died since a client last published or rejected it.
	queues amqp.Array
	// rekeyed says that a dead-letter routing key has replaced the keys in CC and BCC.
	rekeyed bool
}

func trailOf(headers amqp.Table) (t trail) {
	fields, _ := lookup(headers, headerTrail).value.Table()
	t.queues, _ = lookup(fields, "queues").value.Array()
	t.rekeyed, _ = lookup(fields, "rekeyed").value.Bool()
	return t
}

func (t *trail) extend(queue string, reason deathReason) {
	if reason == reasonRejected {
		t.queues = nil
	} else {
		t.queues = t.queues[:len(t.queues):len(t.queues)].With(amqp.String(queue))
	}
}

// loopsInto reports whether sending the dead letter to a queue could go on for ever.
func (t *trail) loopsInto(q *Queue) bool {
	if !q.settings.deadExchange.given {
		return false
	}
	for value := range t.queues.All() {
		if name, _ := value.Bytes(); string(name) == q.name {
			return true
		}
	}
	return len(t.queues) > maxTrailBytes
}

// hideFromClients leaves BCC and the trail of a routed dead letter only to queues that dead-letter.
func (m *Message) hideFromClients(t trail) {
	if m.HasBCC {
		m.HideBCC()
	}
	if len(t.queues) == 0 && !t.rekeyed {
		return
	}
	header := m.Header
	if m.HasBCC {
		header = m.privateHeader
	}
	fields := amqp.Table(nil).With("queues", amqp.ArrayValue(t.queues)).With("rekeyed", amqp.Bool(t.rekeyed))
	m.privateHeader, _ = amqp.Properties(header).AppendWithHeader(nil, headerTrail, amqp.TableValue(fields)) // they were validated
}
