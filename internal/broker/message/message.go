package message

import (
	"errors"
	"iter"
	"slices"
	"strconv"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/dedup"
	"runnel/internal/broker/errs"
	"runnel/internal/mqtt/convert"
	"runnel/internal/storage/seglog"
)

const (
	// MaxPropertiesBytes bounds a message's properties. It leaves room in a frame
	// of 128 KiB for the headers that a delivery adds.
	MaxPropertiesBytes = 127 << 10
	// MaxTTLMillis is the longest time to live: ten years, as in RabbitMQ.
	MaxTTLMillis = 315_360_000_000

	headerCC            = "CC"
	headerBCC           = "BCC"
	headerDeliveryCount = "x-delivery-count"

	persistentMode = 2
)

// Message is a published message. Its Key is the routing key, and its Header the properties.
type Message struct {
	seglog.Record
	Traits
	// PrivateHeader, if set, is the Header for queues that dead-letter. It has BCC or a trail.
	PrivateHeader []byte
	// Number may be set on a prepared message.
	Number *Number
	// Cache is that of the exchange which it was published to, if that drops duplicates.
	Cache *dedup.Cache
}

// Traits is what a message's properties mean to the broker.
type Traits struct {
	Persistent bool
	Priority   uint8
	// Expires says that it has a time to live of its own.
	Expires bool
	// HasCopies says that CC or BCC gives more routing keys, and HasBCC that BCC is there.
	HasCopies, HasBCC bool
	// HasProducer says that it has a header for de-duplication.
	// FromUplink says that one has just brought it, so those headers are its own.
	HasProducer, FromUplink bool
	HasReplyTo              bool
	// Retain asks that it be kept for later MQTT subscribers.
	Retain bool
	// HasPath says that it has a [PathHeader]. Routing then sets Looped if a queue
	// that it matched has had it before.
	HasPath, Looped bool
	// HasOrigin says that it has an [OriginHeader], an [OriginTimeHeader] or a [DeliveredByHeader].
	HasOrigin bool
	// Died says that it is a dead letter, which is never taken for a duplicate.
	Died bool
	// Plain says that no header means anything to the broker, as in [amqp.Envelope].
	Plain bool
}

// Parse validates the properties and sets the traits. It refuses a message that claims
// to be from someone other than user, unless that is empty.
func (m *Message) Parse(user string) error {
	var envelope amqp.Envelope
	if fault, malformed := errors.AsType[*amqp.Error](envelope.Decode(m.Header)); malformed {
		return errs.Malformed.Errorf("%s", fault.Text)
	}
	if len(envelope.UserID) > 0 && user != "" && string(envelope.UserID) != user {
		return errs.Invalid.Errorf("user_id property set to %.80q but authenticated user was %.80q", envelope.UserID, user)
	}
	return m.read(&envelope)
}

func (t *Traits) read(envelope *amqp.Envelope) error {
	*t = Traits{}
	t.Persistent, t.Priority, t.Plain = envelope.DeliveryMode == persistentMode, envelope.Priority, envelope.Plain
	t.Expires, t.HasReplyTo = len(envelope.Expiration) > 0, len(envelope.ReplyTo) > 0
	if t.Expires && parseTTL(envelope.Expiration) == args.Unset {
		return errs.Invalid.Errorf("invalid expiration %.40q; it must be a whole number of milliseconds from 0 to %d", envelope.Expiration, int64(MaxTTLMillis))
	}
	if t.Plain {
		return nil
	}
	return t.readHeaders(envelope.Headers)
}

// readHeaders is not called for a plain message, so any new name must begin with "x-".
func (t *Traits) readHeaders(headers amqp.Table) error {
	for name, value := range headers.All() {
		switch string(name) {
		case headerProducerID, headerProducerSeq:
			t.HasProducer = t.HasProducer || value.Kind() != amqp.KindVoid
		case headerTrail:
			return errs.Invalid.Errorf("the header %s is reserved for the broker", headerTrail)
		case PathHeader:
			t.HasPath = true
		case OriginHeader, OriginTimeHeader, DeliveredByHeader:
			t.HasOrigin = true
		case convert.HeaderRetain:
			t.Retain, _ = value.Bool()
		case headerCC, headerBCC:
			if value.Kind() != amqp.KindArray {
				return args.Arg{Name: "the header " + string(name), Value: value}.Refuse("an array of routing keys")
			}
			t.HasCopies, t.HasBCC = true, t.HasBCC || string(name) == headerBCC
		}
	}
	return nil
}

// NoProperties returns the properties of a message that has none.
func NoProperties() []byte { return new(amqp.BasicProperties).Append(nil) }

// Headers borrows the headers from properties, for routing and filters.
func Headers(properties []byte) amqp.Table { return amqp.Properties(properties).Headers() }

// TTLMillis returns a message's own time to live, or [args.Unset].
func TTLMillis(properties []byte) int64 {
	return parseTTL(amqp.Properties(properties).Envelope().Expiration)
}

func parseTTL(expiration []byte) int64 {
	if len(expiration) == 0 {
		return args.Unset
	}
	millis, err := strconv.ParseUint(string(expiration), 10, 63)
	if err != nil || millis > MaxTTLMillis {
		return args.Unset
	}
	return int64(millis)
}

// CopyKeys yields the routing keys in the CC and BCC headers.
func CopyKeys(headers amqp.Table) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, name := range [...]string{headerCC, headerBCC} {
			keys, _ := args.Lookup(headers, name).Value.Array()
			for value := range keys.All() {
				if key, ok := value.Bytes(); ok && !yield(key) {
					return
				}
			}
		}
	}
}

// HideBCC leaves the BCC header of a routed message only to queues that dead-letter.
func (m *Message) HideBCC() {
	m.PrivateHeader, m.Header = slices.Clone(m.Header), Public(m.Header)
}

// SetReplyTo replaces that property of a routed message, for every queue.
func (m *Message) SetReplyTo(address string) {
	for _, header := range [...]*[]byte{&m.Header, &m.PrivateHeader} {
		if *header != nil {
			properties, _ := amqp.Properties(*header).Decode() // they were validated
			properties.ReplyTo = address
			*header = properties.Append(nil)
		}
	}
}

// Public returns a copy of properties without the headers that clients must not see.
func Public(properties []byte) []byte { return withoutHeaders(properties, headerBCC, headerTrail) }

func withoutHeaders(encoded amqp.Properties, names ...string) []byte {
	properties, _ := encoded.Decode() // they were validated
	properties.Headers = args.Without(properties.Headers, names...)
	return properties.Append(nil)
}

// HasPrivateHeaders reports whether stored properties need [Public].
func HasPrivateHeaders(properties []byte) bool {
	for name := range Headers(properties).All() {
		if string(name) == headerBCC || string(name) == headerTrail {
			return true
		}
	}
	return false
}

// WithDeliveryCount returns a copy of properties that says how often the message has come back.
func WithDeliveryCount(properties []byte, count int64) []byte {
	counted, _ := amqp.Properties(properties).AppendWithHeader(nil, headerDeliveryCount, amqp.Int64(count))
	return counted
}
