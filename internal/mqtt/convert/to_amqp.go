package convert

import (
	"encoding/binary"
	"math"
	"strconv"

	"runnel/amqp"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

// maxHeaders bounds the user properties that also become headers, since each is sought among the others.
const maxHeaders = 128

// ToAMQP is scratch space for one goroutine.
type ToAMQP struct {
	headers amqp.Table
	exact   packet.Properties
	key     []byte
}

// Append appends the AMQP properties of a message or a will. It leaves out the
// topic alias and the will's delay, which do not travel.
func (c *ToAMQP) Append(dst []byte, m *packet.Publish) amqp.Properties {
	c.headers, c.exact = c.headers[:0], c.exact[:0]
	var contentType, correlation []byte
	expiry, users, lossy := int64(-1), 0, false
	for p := range m.Properties.All() {
		switch p.ID {
		case packet.PayloadFormat:
			lossy = true
		case packet.MessageExpiry:
			expiry, lossy = min(int64(p.Number), maxExpirationSeconds), lossy || p.Number > maxExpirationSeconds
		case packet.ContentType:
			contentType, lossy = p.Data, lossy || !isShort(p.Data)
		case packet.ResponseTopic:
			c.key = topic.AppendSwapped(c.key[:0], p.Data)
			c.headers = appendHeader(c.headers, []byte(HeaderReplyTopic), 'S', c.key)
		case packet.CorrelationData:
			if isShort(p.Data) && packet.ValidString(p.Data) {
				correlation = p.Data
			} else {
				c.headers = appendHeader(c.headers, []byte(HeaderCorrelation), 'x', p.Data)
			}
		case packet.UserProperty:
			users++
			added := users <= maxHeaders && c.addUser(p)
			lossy = lossy || !added || users > 1 || namesProducer(p.Name)
		default:
			continue
		}
		c.exact = c.exact.With(p)
	}
	if lossy {
		c.headers = appendHeader(c.headers, []byte(HeaderProperties), 'x', c.exact)
	}
	if m.QoS == 2 {
		c.headers = c.headers.With(HeaderQoS, amqp.Int32(2))
	}
	if m.Retain {
		c.headers = c.headers.With(HeaderRetain, amqp.Bool(true))
	}

	start, flags := len(dst), hasDeliveryMode
	dst = append(dst, 0, 0)
	if isShort(contentType) {
		flags, dst = flags|hasContentType, appendShort(dst, contentType)
	}
	if len(c.headers) > 0 {
		flags, dst = flags|hasHeaders, append(binary.BigEndian.AppendUint32(dst, uint32(len(c.headers))), c.headers...)
	}
	dst = append(dst, transient+min(m.QoS, 1))
	if correlation != nil {
		flags, dst = flags|hasCorrelationID, appendShort(dst, correlation)
	}
	if expiry >= 0 {
		var digits [20]byte
		flags, dst = flags|hasExpiration, appendShort(dst, strconv.AppendInt(digits[:0], expiry*1000, 10))
	}
	binary.BigEndian.PutUint16(dst[start:], flags)
	return dst
}

// addUser reports whether a user property can be a header.
func (c *ToAMQP) addUser(p packet.Property) bool {
	if len(p.Name) > math.MaxUint8 || isReserved(p.Name) {
		return false
	}
	for name := range c.headers.All() {
		if string(name) == string(p.Name) {
			return false
		}
	}
	c.headers = appendHeader(c.headers, p.Name, 'S', p.Data)
	return true
}
