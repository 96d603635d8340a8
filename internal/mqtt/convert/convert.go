// Package convert maps a message between MQTT and the AMQP properties in which it is stored.
//
//	QoS 0, and the others   delivery_mode 1, and 2
//	QoS 2                   x-mqtt-publish-qos, which is 0 for QoS 0 that an uplink has made persistent
//	retain                  x-mqtt-retain
//	content type            content_type
//	correlation data        correlation_id, or x-correlation-id if it is no short text
//	message expiry          expiration
//	response topic          x-reply-to-topic, as a routing key
//	user properties         headers
//
// Headers have no order and no repeats, and AMQP's fields are short. So whenever the way back could
// lose something, x-mqtt-properties holds the MQTT properties as they came, and outranks the rest.
// Neither direction allocates once its scratch space has grown.
package convert

import (
	"bytes"
	"encoding/binary"
	"math"
)

// The headers that stand for parts of an MQTT message.
const (
	HeaderQoS         = "x-mqtt-publish-qos"
	HeaderRetain      = "x-mqtt-retain"
	HeaderProperties  = "x-mqtt-properties"
	HeaderReplyTopic  = "x-reply-to-topic"
	HeaderCorrelation = "x-correlation-id"
)

// The headers that links and the broker add to a message. They reach MQTT even beside x-mqtt-properties.
const (
	HeaderOrigin      = "x-origin"
	HeaderOriginTime  = "x-origin-time"
	HeaderDeliveredBy = "x-delivered-by"
)

// The flags of AMQP's properties, in the order of their values.
const (
	hasContentType uint16 = 1 << (15 - iota)
	hasContentEncoding
	hasHeaders
	hasDeliveryMode
	hasPriority
	hasCorrelationID
	hasReplyTo
	hasExpiration
)

const (
	transient, persistent = 1, 2
	// maxExpirationSeconds is the ten years that AMQP's expiration may be.
	maxExpirationSeconds = 315_360_000
)

// isReserved reports whether a header means something to the broker, and so is no user property.
func isReserved(name []byte) bool {
	switch string(name) {
	case "CC", "BCC", HeaderReplyTopic, HeaderCorrelation:
		return true
	}
	return bytes.HasPrefix(name, []byte("x-mqtt-")) || bytes.HasPrefix(name, []byte("x-runnel-"))
}

// namesProducer reports whether a header is for de-duplication. An uplink adds those, and a subscriber
// that published them again would have its message dropped by streams as a repeat.
func namesProducer(name []byte) bool {
	return string(name) == "x-producer-id" || string(name) == "x-producer-seq"
}

func isShort(text []byte) bool { return len(text) > 0 && len(text) <= math.MaxUint8 }

func appendShort(dst, text []byte) []byte { return append(append(dst, byte(len(text))), text...) }

// appendHeader appends an entry whose value has a length: a string or bytes.
func appendHeader(dst, name []byte, kind byte, value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(appendShort(dst, name), kind), uint32(len(value))), value...)
}
