package link

import (
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
	"runnel/internal/mqtt/convert"
)

const (
	producerIDHeader  = "x-producer-id"
	producerSeqHeader = "x-producer-seq"
	// These keep what the far side would refuse, or act on against the operator's wish.
	originalUserHeader = "x-original-user-id"
	originalCCHeader   = "x-original-cc"
	ccHeader           = "CC"

	// leastWireBytes is about what frames and producer headers add to a message.
	leastWireBytes = 100
)

func destination(m *uplink.Outgoing, entry *config.Forward) (exchange, routingKey string) {
	exchange, routingKey = m.Exchange, m.RoutingKey
	if entry.Exchange != nil {
		exchange = *entry.Exchange
	}
	if entry.RoutingKey != nil {
		routingKey = *entry.RoutingKey
	}
	return exchange, routingKey
}

func newSentMessage(m *uplink.Outgoing, entry *config.Forward) sentMessage {
	f := sentMessage{id: m.ID, offset: m.Offset, bodyBytes: int64(len(m.Body)), bytes: int64(len(m.Body) + len(m.Properties) + leastWireBytes)}
	f.exchange, f.routingKey = destination(m, entry)
	if m.InSequence {
		f.producer = m.Producer
	}
	return f
}

// hasComeBack spots a loop through something that is no uplink, such as another
// broker's shovel. The message has then lost its path, and would fill the disk.
func hasComeBack(m *uplink.Outgoing) bool {
	value, _ := m.Properties.Headers().Lookup(producerIDHeader)
	producer, _ := value.Bytes()
	return string(producer) == m.Producer
}

// publishing returns a message as it is sent by the given user.
func publishing(m *uplink.Outgoing, entry *config.Forward, user string) amqp091.Publishing {
	own, _ := m.Properties.Decode() // they were validated when they were published
	p := amqp091.Publishing{
		ContentType: own.ContentType, ContentEncoding: own.ContentEncoding, Headers: libraryTable(own.Headers),
		DeliveryMode: own.DeliveryMode, Priority: own.Priority, CorrelationId: own.CorrelationID, ReplyTo: own.ReplyTo,
		Expiration: own.Expiration, MessageId: own.MessageID, Type: own.Type, AppId: own.AppID, Body: m.Body,
	}
	if own.Timestamp != 0 {
		p.Timestamp = time.Unix(own.Timestamp, 0)
	}
	// A classic queue on the far side would confirm a transient message without storing it.
	if m.FromStream {
		if exchange, _ := destination(m, entry); exchange == mqttstore.Exchange && own.DeliveryMode != amqp091.Persistent {
			p.Headers[convert.HeaderQoS] = int32(0)
		}
		p.DeliveryMode = amqp091.Persistent
	}
	// Brokers refuse a user-id that is not the publisher's.
	if own.UserID == user {
		p.UserId = own.UserID
	} else if own.UserID != "" {
		p.Headers[originalUserHeader] = own.UserID
	}
	if keys, has := p.Headers[ccHeader]; has && entry.RoutingKey != nil {
		p.Headers[originalCCHeader] = keys
		delete(p.Headers, ccHeader)
	}
	if m.Path != "" {
		p.Headers[message.PathHeader] = m.Path
	}
	// An earlier hop's numbers need not rise in this queue, so they never go on.
	delete(p.Headers, producerIDHeader)
	delete(p.Headers, producerSeqHeader)
	if m.InSequence {
		p.Headers[producerIDHeader], p.Headers[producerSeqHeader] = m.Producer, m.Offset
	}
	return p
}
