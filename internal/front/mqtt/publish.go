package mqtt

import (
	"bytes"
	"math"
	"slices"

	"runnel/internal/broker"
	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
	"runnel/internal/throttle"
)

var exchange = []byte(mqttstore.Exchange)

// plainHeaders are the AMQP properties of the messages that have none of MQTT's, by QoS, without and with retain.
var plainHeaders = func() (headers [3][2][]byte) {
	for qos := range headers {
		for retain := range headers[qos] {
			headers[qos][retain] = new(convert.ToAMQP).Append(nil, &packet.Publish{QoS: byte(qos), Retain: retain == 1})
		}
	}
	return headers
}()

// publishing turns a connection's publishes into calls of the broker's Publisher. It belongs to the reader.
type publishing struct {
	conn      *connection
	publisher *broker.Publisher
	store     *mqttstore.Store
	// aliases holds routing keys, which are replaced and never changed.
	aliases map[uint16][]byte
	// tag is that of the last message that was added with confirms.
	tag uint64
	// number is memory for that of the message being added.
	number   message.Number
	refusals throttle.Throttle
}

// deferredPublish is a message that waits for the journal, or behind one that does.
type deferredPublish struct {
	pub    broker.Publication
	answer answer
	number int64
	// skipped says that there is only the answer.
	skipped bool
}

func checkProperties(properties packet.Properties) error {
	for p := range properties.All() {
		switch {
		case p.ID == packet.SubscriptionID:
			return packet.ProtocolError.Errorf("a client's PUBLISH must not have a subscription identifier")
		case p.ID == packet.ResponseTopic && !topic.Valid(p.Data):
			return packet.ProtocolError.Errorf("the response topic %.80q is empty or has a wildcard", p.Data)
		}
	}
	return nil
}

func prepare(publisher *broker.Publisher, pub *broker.Publication) error {
	if len(pub.Key) > topic.MaxBytes {
		return packet.BadTopic.Errorf("the topic has %d bytes; the limit is %d", len(pub.Key), topic.MaxBytes)
	}
	return publisher.Prepare(pub)
}

func (r *reader) handlePublish(p packet.Packet, whole []byte) error {
	if len(r.blocking.held) > 0 {
		r.blocking.hold(whole)
		return nil
	}
	var m packet.Publish
	var pub broker.Publication
	if err := m.Decode(p, r.conn.version); err != nil {
		return err
	}
	if err := r.publishing.convert(&m, &pub, r.batch); err != nil {
		return err
	}
	refusal := prepare(r.publishing.publisher, &pub)
	if refusal == nil && r.mustWait() && (m.QoS > 0 || r.publishing.store.Stores(pub.Queues)) {
		topic.AppendSwapped(m.Topic[:0], m.Topic)
		r.blocking.hold(whole)
		return nil
	}
	return r.publishing.accept(&m, &pub, refusal, r.batch)
}

// convert turns the topic into the routing key where it lies.
func (p *publishing) convert(m *packet.Publish, pub *broker.Publication, b *batch) (err error) {
	if len(m.Topic) > 0 && !topic.Valid(m.Topic) {
		return packet.BadTopic.Errorf("the topic %.80q has a wildcard", m.Topic)
	}
	if err := p.conn.server.broker.CheckSizes(uint64(len(m.Payload)), 0); err != nil {
		return packet.PacketTooLarge.Errorf("%v", err)
	}
	pub.Exchange, pub.Key, pub.Body = exchange, topic.AppendSwapped(m.Topic[:0], m.Topic), m.Payload
	switch {
	case len(m.Properties) > 0:
		if err := checkProperties(m.Properties); err != nil {
			return err
		}
		if pub.Key, err = p.useAlias(pub.Key, m.Properties); err != nil {
			return err
		}
		pub.Header = b.headerOf(m)
	case m.Retain:
		pub.Header = plainHeaders[m.QoS][1]
	default:
		pub.Header = plainHeaders[m.QoS][0]
	}
	if len(pub.Key) == 0 {
		return packet.ProtocolError.Errorf("PUBLISH has no topic, and no alias that stands for one")
	}
	return nil
}

func (b *batch) headerOf(m *packet.Publish) []byte {
	start := len(b.headers)
	b.headers = b.converter.Append(b.headers, m)
	if header := b.headers[start:]; bytes.Equal(header, b.lastHeader) {
		b.headers = b.headers[:start]
	} else {
		b.lastHeader = slices.Clip(header)
	}
	return b.lastHeader
}

func (p *publishing) useAlias(key []byte, properties packet.Properties) ([]byte, error) {
	property, given := properties.Find(packet.TopicAlias)
	alias := uint16(property.Number)
	switch {
	case !given:
	case alias == 0 || alias > maxTopicAliases:
		return nil, packet.BadTopicAlias.Errorf("the topic alias is %d; it must be from 1 to %d", alias, maxTopicAliases)
	case len(key) == 0:
		return p.aliases[alias], nil
	case !bytes.Equal(key, p.aliases[alias]):
		if p.aliases == nil {
			p.aliases = make(map[uint16][]byte)
		}
		p.aliases[alias] = slices.Clone(key[:min(len(key), topic.MaxBytes+1)]) // a longer one is refused either way
	}
	return key, nil
}

// accept adds a prepared message to the batch, or its refusal.
func (p *publishing) accept(m *packet.Publish, pub *broker.Publication, refusal error, b *batch) error {
	c := p.conn
	next := deferredPublish{answer: answer{id: m.ID, qos: m.QoS}}
	switch {
	case refusal != nil:
		// Only a reason code can tell the client. An acknowledgement without one would mean "stored".
		if m.QoS == 0 || c.version != packet.V5 {
			return refusal
		}
		next.skipped, next.answer.fault = true, asFault(refusal)
		if p.refusals.Allow() {
			c.logger().Info("refusing a message", "reason", refusal)
		}
	case m.QoS == 2:
		most := math.MaxUint16
		if c.version == packet.V5 {
			most = receiveMaximum
		}
		var err error
		if next.number, next.skipped, err = c.client.Receive(m.ID, m.Dup, most); err != nil {
			return err
		}
	case m.QoS == 1:
		next.answer.unmatched = c.version == packet.V5 && !p.store.Matches(pub.Queues, pub.Key)
	}
	next.answer.skipped, next.answer.numbered = next.skipped, next.number != 0
	if next.number == 0 && len(b.deferred) == 0 {
		p.add(pub, &next, b)
		return nil
	}
	next.pub.Record = pub.Record
	b.deferred = append(b.deferred, next)
	return nil
}

func (p *publishing) add(pub *broker.Publication, next *deferredPublish, b *batch) {
	if !next.skipped {
		var confirms *queue.Confirms
		if next.answer.qos > 0 {
			confirms = p.conn.out.confirms
			p.tag++
		}
		p.publisher.Add(pub, confirms)
		b.published++
	}
	if next.answer.qos > 0 {
		next.answer.tag = p.tag
		b.answers = append(b.answers, next.answer)
	}
}

// addDeferred routes the messages again, since their routes were borrowed.
func (p *publishing) addDeferred(b *batch) error {
	for i := range b.deferred {
		next := &b.deferred[i]
		if !next.skipped {
			if err := p.publisher.Prepare(&next.pub); err != nil {
				return err
			}
		}
		if next.number != 0 {
			if p.number.Producer == nil {
				p.number.Producer = p.conn.client.ProducerID()
			}
			p.number.Sequence = next.number
			next.pub.Number = &p.number
		}
		p.add(&next.pub, next, b)
	}
	return nil
}
