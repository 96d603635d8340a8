package mqttlink

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

// In version 5, a message's [message.PathHeader] travels as the user property of that name, after a checksum of
// the body. A program may copy the properties of a request to its reply, and that is another message.

func appendChecksum(dst, body []byte) []byte {
	return fmt.Appendf(dst, "%08x ", crc32.ChecksumIEEE(body))
}

// pathIn returns nil unless the property's value is about this body.
func pathIn(value, body []byte) []byte {
	if path, matches := bytes.CutPrefix(value, appendChecksum(nil, body)); matches {
		return path
	}
	return nil
}

// encoder turns stored messages into packets. It is scratch space for one goroutine.
type encoder struct {
	stored  convert.Message
	own     packet.Properties
	path    []byte
	publish packet.Publish
}

// encode sets publish. It reports false for a message that this very queue has sent before.
func (e *encoder) encode(m *Outgoing, v packet.Version) (isNew bool) {
	e.stored.Read(m.Properties)
	p := &e.publish
	p.Topic, p.QoS, p.Retain, p.Properties = topic.AppendSwapped(p.Topic[:0], []byte(m.RoutingKey)), 1, e.stored.Retain, p.Properties[:0]
	e.own = e.stored.AppendProperties(e.own[:0], e.stored.ExpiryMillis)
	// earlier is the path that it had when a link published it here over MQTT.
	var earlier []byte
	for property := range e.own.All() {
		switch string(property.Name) {
		case message.PathHeader:
			earlier = pathIn(property.Data, m.Body)
		case message.OriginHeader, message.OriginTimeHeader, message.DeliveredByHeader, "x-producer-id", "x-producer-seq":
		default:
			p.Properties = p.Properties.With(property)
		}
	}
	_, here, hops := message.Ends([]byte(m.Path))
	for hop := range message.Hops(earlier) {
		if bytes.Equal(hop.Name, here.Name) {
			return false
		}
	}
	if v != packet.V5 {
		return true
	}
	for _, name := range [...]string{message.OriginHeader, message.OriginTimeHeader} {
		value, _ := m.Properties.Headers().Lookup(name)
		if number, ok := value.Int(); ok {
			p.Properties = p.Properties.WithUser(name, strconv.FormatInt(number, 10))
		} else if text, ok := value.Bytes(); ok && packet.ValidString(text) {
			p.Properties = p.Properties.WithUser(name, string(text))
		}
	}
	if hops > 0 {
		e.appendPath(earlier, m)
	}
	return true
}

func (e *encoder) appendPath(earlier []byte, m *Outgoing) {
	e.path = bytes.TrimSpace(appendChecksum(e.path[:0], m.Body))
	for _, path := range [...][]byte{earlier, []byte(m.Path)} {
		for hop := range message.Hops(path) {
			// The far side has delivered it by the time it comes back, so dropping it then loses nothing.
			hop.InStream = true
			e.path = hop.AppendTo(e.path)
		}
	}
	if packet.ValidString(e.path) {
		e.publish.Properties = e.publish.Properties.With(packet.Property{ID: packet.UserProperty, Name: []byte(message.PathHeader), Data: e.path})
	}
}

// decoder is the reverse.
type decoder struct {
	converter convert.ToAMQP
	rest      packet.Properties
}

// decode turns the topic into the routing key where it lies. What links add becomes headers of the types that they have over AMQP.
func (d *decoder) decode(p packet.Publish) Incoming {
	var added amqp.Table
	d.rest = d.rest[:0]
	for property := range p.Properties.All() {
		name := string(property.Name)
		if _, repeated := added.Lookup(name); repeated {
			continue
		}
		switch name {
		case message.PathHeader:
			if path := pathIn(property.Data, p.Payload); path != nil {
				added = added.With(name, amqp.String(string(path)))
			}
		case message.OriginHeader:
			added = added.With(name, amqp.String(string(property.Data)))
		case message.OriginTimeHeader:
			if millis, err := strconv.ParseInt(string(property.Data), 10, 64); err == nil {
				added = added.With(name, amqp.Int64(millis))
			}
		default:
			d.rest = d.rest.With(property)
		}
	}
	p.Properties = d.rest
	properties := d.converter.Append(nil, &p)
	if len(added) > 0 {
		decoded, _ := properties.Decode() // they were just made
		decoded.Headers = slices.Concat(decoded.Headers, added)
		properties = decoded.Append(nil)
	}
	return Incoming{RoutingKey: string(topic.AppendSwapped(p.Topic[:0], p.Topic)), Properties: properties, Body: p.Payload, id: p.ID, qos: p.QoS}
}
