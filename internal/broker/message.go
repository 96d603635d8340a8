package broker

import (
	"iter"
	"slices"
	"strconv"

	"runnel/amqp"
	"runnel/internal/storage/seglog"
)

const (
	// MaxPropertiesBytes bounds a message's properties. It leaves room in a frame
	// of 128 KiB for the headers that a delivery adds.
	MaxPropertiesBytes = 127 << 10

	headerCC  = "CC"
	headerBCC = "BCC"

	persistentMode = 2
)

// Message is a published message. Its Topic is the exchange, its Key the routing
// key and its Header the raw properties.
type Message struct {
	seglog.Record
	Traits
	// privateHeader, if set, is the Header for queues that dead-letter. It has BCC or a trail.
	privateHeader []byte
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
	HasProducer bool
	// HasPath says that it has a [PathHeader]. Routing then sets Republished if it
	// needs DropPath, or Looped if a queue that it matched has had it before.
	HasPath, Republished, Looped bool
}

// CheckSizes refuses a message that is too large.
func (b *Broker) CheckSizes(bodyBytes uint64, propertiesBytes int) error {
	if limit := b.config.Limits.MaxMessageSize; bodyBytes > uint64(limit) {
		return refusal("message size %d is larger than the limit of %d (limits.max_message_size)", bodyBytes, limit)
	}
	if propertiesBytes > MaxPropertiesBytes {
		return refusal("the message's properties take %d bytes; the limit is %d", propertiesBytes, MaxPropertiesBytes)
	}
	return nil
}

// CheckUserID refuses a message that claims to be from another user.
func CheckUserID(envelope *amqp.Envelope, user string) error {
	if len(envelope.UserID) > 0 && string(envelope.UserID) != user {
		return refusal("user_id property set to %.80q but authenticated user was %.80q", envelope.UserID, user)
	}
	return nil
}

// TraitsOf reads valid properties, and refuses those that make no sense.
func TraitsOf(envelope *amqp.Envelope) (Traits, error) {
	traits := Traits{Persistent: envelope.DeliveryMode == persistentMode, Priority: envelope.Priority}
	if traits.Expires = len(envelope.Expiration) > 0; traits.Expires && expirationMillis(envelope.Expiration) == unset {
		return traits, refusal("invalid expiration %.40q; it must be a whole number of milliseconds from 0 to %d", envelope.Expiration, int64(maxTTLMillis))
	}
	for name, value := range envelope.Headers.All() {
		if string(name) == headerProducerID || string(name) == headerProducerSeq {
			traits.HasProducer = traits.HasProducer || value.Kind() != amqp.KindVoid
		}
		if string(name) == headerTrail {
			return traits, refusal("the header %s is reserved for the broker", headerTrail)
		}
		traits.HasPath = traits.HasPath || string(name) == PathHeader
		if string(name) != headerCC && string(name) != headerBCC {
			continue
		}
		if value.Kind() != amqp.KindArray {
			return traits, argument{"the header " + string(name), value}.refuse("an array of routing keys")
		}
		traits.HasCopies, traits.HasBCC = true, traits.HasBCC || string(name) == headerBCC
	}
	return traits, nil
}

// expirationMillis returns unset for anything but a valid time to live.
func expirationMillis(expiration []byte) int64 {
	if len(expiration) == 0 {
		return unset
	}
	millis, err := strconv.ParseUint(string(expiration), 10, 63)
	if err != nil || millis > maxTTLMillis {
		return unset
	}
	return int64(millis)
}

// copyKeys yields the routing keys in the CC and BCC headers.
func copyKeys(headers amqp.Table) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, name := range [...]string{headerCC, headerBCC} {
			keys, _ := lookup(headers, name).value.Array()
			for value := range keys.All() {
				if key, ok := value.Bytes(); ok && !yield(key) {
					return
				}
			}
		}
	}
}

// HideBCC takes the BCC header out of a message that has been routed.
func (m *Message) HideBCC() {
	m.privateHeader, m.Header = slices.Clone(m.Header), publicHeader(m.Header)
}

// publicHeader returns properties without the headers that clients must not see.
func publicHeader(encoded amqp.Properties) []byte {
	properties, _ := encoded.Decode() // they were validated
	properties.Headers = without(properties.Headers, headerBCC, headerTrail)
	return properties.Append(nil)
}

// hasPrivateHeader reports whether stored properties need publicHeader.
func hasPrivateHeader(encoded amqp.Properties) bool {
	for name := range encoded.Headers().All() {
		if string(name) == headerBCC || string(name) == headerTrail {
			return true
		}
	}
	return false
}

// without returns a copy of a table that lacks the named entries.
func without(table amqp.Table, names ...string) amqp.Table {
	var kept amqp.Table
	for name, value := range table.All() {
		if !slices.Contains(names, string(name)) {
			kept = kept.With(string(name), value)
		}
	}
	return kept
}
