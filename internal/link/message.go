package link

import (
	"errors"
	"math"

	"runnel/amqp"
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

	persistentMode = 2
)

// errCameBack is for a loop through something that is no uplink, such as another
// broker's shovel. The message has then lost its path, and would fill the disk.
var errCameBack = errors.New("has this very uplink's x-producer-id, so it may go round for ever; something on the far side sends messages back")

var errLongKey = errors.New("has a key of more than 255 bytes with routing_key_prefix before it")

// rewriter turns stored messages into those that are sent, whatever carries them.
type rewriter struct {
	entry *config.Forward
	// user is the far side's login, and site this box's name.
	user, site string
	// headers is scratch.
	headers amqp.Table
}

// rewrite changes a message's exchange, routing key and properties. An error says
// that it can never be sent, in words that follow its description.
func (w *rewriter) rewrite(m *uplink.Outgoing) error {
	m.Exchange, m.RoutingKey = w.entry.Destination(m.Exchange, m.RoutingKey)
	if len(m.RoutingKey) > math.MaxUint8 {
		return errLongKey
	}
	p, _ := m.Properties.Decode() // they were validated when they were published
	if producer, _ := producerOf(p.Headers); producer != "" && producer == m.Producer {
		return errCameBack
	}
	// A classic queue on the far side would confirm a transient message without storing it.
	keepsQoS0 := m.FromStream && m.Exchange == mqttstore.Exchange && p.DeliveryMode != persistentMode
	if m.FromStream {
		p.DeliveryMode = persistentMode
	}
	// Brokers refuse a user-id that is not the publisher's.
	hidesUser := p.UserID != "" && p.UserID != w.user
	_, hasCopies := p.Headers.Lookup(ccHeader)
	hidesCopies := hasCopies && w.entry.RoutingKey != nil

	headers := w.headers[:0]
	for name, value := range p.Headers.All() {
		switch text := string(name); {
		case text == producerIDHeader, text == producerSeqHeader: // an earlier hop's numbers need not rise in this queue
		case text == message.PathHeader && m.Path != "":
		case text == convert.HeaderQoS && keepsQoS0:
		case text == originalUserHeader && hidesUser:
		case text == originalCCHeader && hidesCopies:
		case text == ccHeader && hidesCopies:
			headers = headers.With(originalCCHeader, value)
		case text == ccHeader && w.entry.RoutingKeyPrefix != "":
			headers = headers.With(ccHeader, w.prefixEach(value))
		default:
			headers = headers.With(text, value)
		}
	}
	headers = message.AppendOrigin(headers, w.site, m.Time)
	if keepsQoS0 {
		headers = headers.With(convert.HeaderQoS, amqp.Int32(0))
	}
	if hidesUser {
		headers, p.UserID = headers.With(originalUserHeader, amqp.String(p.UserID)), ""
	}
	if m.Path != "" {
		headers = headers.With(message.PathHeader, amqp.String(m.Path))
	}
	if m.InSequence {
		headers = headers.With(producerIDHeader, amqp.String(m.Producer)).With(producerSeqHeader, amqp.Int64(m.Offset))
	}
	w.headers, p.Headers = headers, headers
	m.Properties = p.Append(make([]byte, 0, len(m.Properties)+len(headers)+8))
	return nil
}

// prefixEach takes an array of routing keys. Brokers pass over its other items.
func (w *rewriter) prefixEach(keys amqp.Value) amqp.Value {
	var prefixed amqp.Array
	array, _ := keys.Array()
	for item := range array.All() {
		if key, isText := item.Bytes(); isText {
			item = amqp.String(w.entry.RoutingKeyPrefix + string(key))
		}
		prefixed = prefixed.With(item)
	}
	return amqp.ArrayValue(prefixed)
}

// producerOf returns "" for a message without a sequence number.
func producerOf(headers amqp.Table) (producer string, offset int64) {
	id, _ := headers.Lookup(producerIDHeader)
	sequence, _ := headers.Lookup(producerSeqHeader)
	text, _ := id.Bytes()
	offset, _ = sequence.Int()
	return string(text), offset
}
