package message

import (
	"runnel/amqp"
	"runnel/internal/broker/args"
)

const (
	// headerTrail holds a trail. It is stored only in queues that dead-letter, and
	// clients can neither see nor send it.
	headerTrail = "x-runnel-trail"
	// maxTrailBytes fits in a record beside the largest properties: over 200 queues with the longest names.
	maxTrailBytes = 56 << 10
)

// Trail is what the broker itself has done with a dead letter. x-death cannot
// serve, since clients publish it again with their retries.
type Trail struct {
	// queues are those in which it has died since a client last published or rejected it.
	queues amqp.Array
	// rekeyed says that a dead-letter routing key has replaced the keys in CC and BCC.
	rekeyed bool
}

func trailOf(headers amqp.Table) (t Trail) {
	fields, _ := args.Lookup(headers, headerTrail).Value.Table()
	t.queues, _ = args.Lookup(fields, "queues").Value.Array()
	t.rekeyed, _ = args.Lookup(fields, "rekeyed").Value.Bool()
	return t
}

func (t *Trail) extend(queue string, reason Reason) {
	if reason == Rejected {
		t.queues = nil
	} else {
		t.queues = t.queues[:len(t.queues):len(t.queues)].With(amqp.String(queue))
	}
}

// LoopsInto reports whether sending the dead letter to a queue that dead-letters could go on for ever.
func (t *Trail) LoopsInto(queue string) bool {
	for value := range t.queues.All() {
		if name, _ := value.Bytes(); string(name) == queue {
			return true
		}
	}
	return len(t.queues) > maxTrailBytes
}

// HideFromClients leaves BCC and the trail of a routed dead letter only to queues that dead-letter.
func (m *Message) HideFromClients(t Trail) {
	if m.HasBCC {
		m.HideBCC()
	}
	if len(t.queues) == 0 && !t.rekeyed {
		return
	}
	header := m.Header
	if m.HasBCC {
		header = m.PrivateHeader
	}
	fields := amqp.Table(nil).With("queues", amqp.ArrayValue(t.queues)).With("rekeyed", amqp.Bool(t.rekeyed))
	m.PrivateHeader, _ = amqp.Properties(header).AppendWithHeader(nil, headerTrail, amqp.TableValue(fields)) // they were validated
}
