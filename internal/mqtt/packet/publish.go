package packet

import "encoding/binary"

const (
	flagRetain = 1
	flagDup    = 8
	qosShift   = 1
)

// Publish is a message. Decode checks that its Topic is a valid string, but not that it is a topic.
type Publish struct {
	Topic, Payload []byte
	Properties     Properties
	// ID is zero at QoS 0.
	ID          uint16
	QoS         byte
	Retain, Dup bool
}

// Decode allocates nothing for a sound packet.
func (m *Publish) Decode(p Packet, v Version) error {
	r := p.reader(v)
	m.QoS, m.Retain, m.Dup = p.Flags>>qosShift&3, p.Flags&flagRetain != 0, p.Flags&flagDup != 0
	switch {
	case m.QoS == 3:
		r.fail(Malformed, "has QoS 3")
	case m.QoS == 0 && m.Dup && v != V31:
		r.fail(Malformed, "has DUP at QoS 0")
	}
	m.Topic, m.ID = r.text(), 0
	if m.QoS > 0 {
		m.ID = r.id()
	}
	m.Properties = r.properties()
	m.Payload = r.rest
	return r.err
}

func (m *Publish) Append(dst []byte, v Version) []byte {
	return append(m.AppendHead(dst, v, len(m.Payload)), m.Payload...)
}

// AppendHead appends all that comes before a payload of that size.
func (m *Publish) AppendHead(dst []byte, v Version, payloadBytes int) []byte {
	first := byte(TypePublish)<<4 | m.QoS<<qosShift | flagIf(m.Retain, flagRetain) | flagIf(m.Dup, flagDup)
	dst = appendSized(appendVarint(append(dst, first), m.bodyBytes(v, payloadBytes)), m.Topic)
	if m.QoS > 0 {
		dst = binary.BigEndian.AppendUint16(dst, m.ID)
	}
	return m.Properties.appendTo(dst, v)
}

// Size is that of the whole packet, with a payload of that size.
func (m *Publish) Size(v Version, payloadBytes int) int {
	body := m.bodyBytes(v, payloadBytes)
	return 1 + varintBytes(body) + body
}

func (m *Publish) bodyBytes(v Version, payloadBytes int) int {
	return 2 + len(m.Topic) + 2*int(min(m.QoS, 1)) + m.Properties.size(v) + payloadBytes
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}

// Ack is a PUBACK, PUBREC, PUBREL or PUBCOMP.
type Ack struct {
	Type       Type
	Reason     Reason
	ID         uint16
	Properties Properties
}

// Decode allocates nothing for a sound packet.
func (a *Ack) Decode(p Packet, v Version) error {
	r := p.reader(v)
	a.Type, a.ID = p.Type, r.id()
	a.Reason, a.Properties = r.outcome()
	return r.finish()
}

func (a *Ack) Append(dst []byte, v Version) []byte {
	dst = appendVarint(append(dst, byte(a.Type)<<4|a.Type.flags()), 2+outcomeBytes(v, a.Reason, a.Properties))
	return appendOutcome(binary.BigEndian.AppendUint16(dst, a.ID), v, a.Reason, a.Properties)
}

// outcome reads the reason and the properties that a packet of version 5 may end with.
func (r *reader) outcome() (reason Reason, properties Properties) {
	if r.version == V5 && len(r.rest) > 0 {
		reason = Reason(r.uint8())
		if len(r.rest) > 0 {
			properties = r.properties()
		}
	}
	return reason, properties
}

func outcomeBytes(v Version, reason Reason, properties Properties) int {
	switch {
	case v != V5, reason == Success && len(properties) == 0:
		return 0
	case len(properties) == 0:
		return 1
	}
	return 1 + properties.size(v)
}

func appendOutcome(dst []byte, v Version, reason Reason, properties Properties) []byte {
	switch outcomeBytes(v, reason, properties) {
	case 0:
		return dst
	case 1:
		return append(dst, byte(reason))
	}
	return properties.appendTo(append(dst, byte(reason)), v)
}
