package convert

import (
	"encoding/binary"
	"math"
	"strconv"

	"runnel/amqp"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

// NoExpiry is the ExpiryMillis of a message that has none.
const NoExpiry = -1

// Message is what AMQP properties say to MQTT. Its slices alias them.
type Message struct {
	QoS          byte
	Retain       bool
	ExpiryMillis int64

	contentType, correlation []byte
	headers                  amqp.Table
	// exact is nil unless the message has valid MQTT properties of its own.
	exact packet.Properties
}

// Read replaces m with what valid properties say.
func (m *Message) Read(properties amqp.Properties) {
	*m = Message{ExpiryMillis: NoExpiry}
	if len(properties) < 3 {
		return
	}
	flags, rest := binary.BigEndian.Uint16(properties), []byte(properties[2:])
	if flags == hasDeliveryMode {
		m.setMode(rest[0])
		return
	}
	take := func(flag uint16, size int) (field []byte) {
		if flags&flag != 0 && size <= len(rest) {
			field, rest = rest[:size], rest[size:]
		}
		return field
	}
	sized := func(flag uint16, lengthBytes int) []byte {
		var length uint32
		for _, b := range take(flag, lengthBytes) {
			length = length<<8 | uint32(b)
		}
		return take(flag, int(min(length, math.MaxInt32)))
	}
	m.contentType = sized(hasContentType, 1)
	sized(hasContentEncoding, 1)
	m.headers = sized(hasHeaders, 4)
	if mode := take(hasDeliveryMode, 1); mode != nil {
		m.setMode(mode[0])
	}
	take(hasPriority, 1)
	m.correlation = sized(hasCorrelationID, 1)
	sized(hasReplyTo, 1)
	if expiration := sized(hasExpiration, 1); len(expiration) > 0 {
		if millis, err := strconv.ParseUint(string(expiration), 10, 62); err == nil {
			m.ExpiryMillis = int64(millis)
		}
	}
	m.readHeaders()
}

func (m *Message) setMode(mode byte) {
	if mode == persistent {
		m.QoS = 1
	}
}

func (m *Message) readHeaders() {
	for name, value := range m.headers.All() {
		switch string(name) {
		case HeaderQoS:
			if qos, isNumber := value.Int(); isNumber && (qos == 0 || qos == 2) && m.QoS == 1 {
				m.QoS = byte(qos)
			}
		case HeaderRetain:
			retain, _ := value.Bool()
			m.Retain = m.Retain || retain
		case HeaderCorrelation:
			if data, ok := value.Bytes(); ok && len(data) <= packet.MaxStringBytes {
				m.correlation = data
			}
		case HeaderProperties:
			// Any AMQP client can set it.
			if data, _ := value.Bytes(); len(data) > 0 && packet.Properties(data).Check(packet.TypePublish) == nil {
				m.exact = data
			}
		}
	}
	if seconds := m.exact.Number(packet.MessageExpiry, 0); seconds > maxExpirationSeconds {
		m.ExpiryMillis = int64(seconds) * 1000
	}
}

// AppendProperties appends the message's MQTT properties. If it expires, it has leftMillis to live.
// A header that is no text, number or boolean is left out.
func (m *Message) AppendProperties(dst packet.Properties, leftMillis int64) packet.Properties {
	expiry := packet.Property{ID: packet.MessageExpiry, Number: uint32(min((max(leftMillis, 0)+999)/1000, math.MaxUint32))}
	if m.exact != nil {
		for p := range m.exact.All() {
			switch {
			case p.ID == packet.MessageExpiry && m.ExpiryMillis != NoExpiry:
				dst = dst.With(expiry)
			case p.ID == packet.ResponseTopic && !topic.Valid(p.Data):
			case p.ID == packet.UserProperty && string(p.Name) == HeaderDeliveredBy: // only the broker's word counts
			case p.ID != packet.MessageExpiry && p.ID != packet.TopicAlias && p.ID != packet.SubscriptionID:
				dst = dst.With(p)
			}
		}
		return m.appendOrigin(dst)
	}
	if m.ExpiryMillis != NoExpiry {
		dst = dst.With(expiry)
	}
	if len(m.contentType) > 0 && packet.ValidString(m.contentType) {
		dst = dst.With(packet.Property{ID: packet.ContentType, Data: m.contentType})
	}
	if value, found := m.headers.Lookup(HeaderReplyTopic); found {
		if key, _ := value.Bytes(); topic.Valid(key) && len(key) <= packet.MaxStringBytes {
			dst = topic.AppendSwapped(binary.BigEndian.AppendUint16(append(dst, byte(packet.ResponseTopic)), uint16(len(key))), key)
		}
	}
	if m.correlation != nil {
		dst = dst.With(packet.Property{ID: packet.CorrelationData, Data: m.correlation})
	}
	for name, value := range m.headers.All() {
		var scratch [32]byte
		if text, ok := textOf(scratch[:0], value); ok && !isReserved(name) && !namesProducer(name) && packet.ValidString(name) {
			dst = dst.With(packet.Property{ID: packet.UserProperty, Name: name, Data: text})
		}
	}
	return dst
}

// appendOrigin adds what the message has been given since its exact properties were noted.
func (m *Message) appendOrigin(dst packet.Properties) packet.Properties {
	for name, value := range m.headers.All() {
		if string(name) != HeaderDeliveredBy && (string(name) != HeaderOrigin && string(name) != HeaderOriginTime || m.hasExact(name)) {
			continue
		}
		var scratch [32]byte
		if text, ok := textOf(scratch[:0], value); ok {
			dst = dst.With(packet.Property{ID: packet.UserProperty, Name: name, Data: text})
		}
	}
	return dst
}

func (m *Message) hasExact(name []byte) bool {
	for p := range m.exact.All() {
		if p.ID == packet.UserProperty && string(p.Name) == string(name) {
			return true
		}
	}
	return false
}

func textOf(scratch []byte, value amqp.Value) ([]byte, bool) {
	if text, ok := value.Bytes(); ok {
		return text, packet.ValidString(text)
	}
	if n, ok := value.Int(); ok {
		return strconv.AppendInt(scratch, n, 10), true
	}
	if seconds, ok := value.Timestamp(); ok {
		return strconv.AppendInt(scratch, seconds, 10), true
	}
	if f, ok := value.Float(); ok {
		return strconv.AppendFloat(scratch, f, 'g', -1, 64), true
	}
	set, ok := value.Bool()
	return strconv.AppendBool(scratch, set), ok
}
