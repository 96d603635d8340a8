package packet

import "encoding/binary"

// RetainHandling says when a subscription is sent the retained messages.
type RetainHandling byte

const (
	SendRetained RetainHandling = iota
	SendRetainedIfNew
	SendNoRetained
)

const (
	optionNoLocal           = 1 << 2
	optionRetainAsPublished = 1 << 3
	retainHandlingShift     = 4
)

// Subscription is a filter with its options. Before version 5 it has only a QoS.
type Subscription struct {
	Filter                     string
	QoS                        byte
	NoLocal, RetainAsPublished bool
	RetainHandling             RetainHandling
}

// Options returns them as the byte of version 5.
func (s *Subscription) Options() byte {
	return s.QoS | flagIf(s.NoLocal, optionNoLocal) | flagIf(s.RetainAsPublished, optionRetainAsPublished) | byte(s.RetainHandling)<<retainHandlingShift
}

// SetOptions is the reverse.
func (s *Subscription) SetOptions(options byte) {
	s.QoS, s.RetainHandling = options&3, RetainHandling(options>>retainHandlingShift&3)
	s.NoLocal, s.RetainAsPublished = options&optionNoLocal != 0, options&optionRetainAsPublished != 0
}

// Subscribe asks for messages. Decode checks that its filters are valid strings, but not that they are filters.
type Subscribe struct {
	ID            uint16
	Properties    Properties
	Subscriptions []Subscription
}

func (s *Subscribe) Decode(p Packet, v Version) error {
	r := p.reader(v)
	*s = Subscribe{ID: r.id(), Properties: r.properties()}
	if len(r.rest) == 0 {
		r.fail(ProtocolError, "has no filter")
	}
	for len(r.rest) > 0 {
		next := Subscription{Filter: string(r.text())}
		options := r.uint8()
		next.SetOptions(options)
		switch {
		case options>>6 != 0, v != V5 && options > 2:
			r.fail(Malformed, "has reserved options")
		case next.QoS == 3, next.RetainHandling > SendNoRetained:
			r.fail(ProtocolError, "has a QoS or a retain handling of 3")
		}
		s.Subscriptions = append(s.Subscriptions, next)
	}
	return r.finish()
}

func (s *Subscribe) Append(dst []byte, v Version) []byte {
	body := s.Properties.appendTo(binary.BigEndian.AppendUint16(nil, s.ID), v)
	for _, next := range s.Subscriptions {
		options := next.QoS
		if v == V5 {
			options = next.Options()
		}
		body = append(appendSized(body, next.Filter), options)
	}
	return appendPacket(dst, TypeSubscribe, body)
}

// Unsubscribe ends subscriptions.
type Unsubscribe struct {
	ID         uint16
	Properties Properties
	Filters    []string
}

func (u *Unsubscribe) Decode(p Packet, v Version) error {
	r := p.reader(v)
	*u = Unsubscribe{ID: r.id(), Properties: r.properties()}
	if len(r.rest) == 0 {
		r.fail(ProtocolError, "has no filter")
	}
	for len(r.rest) > 0 {
		u.Filters = append(u.Filters, string(r.text()))
	}
	return r.finish()
}

func (u *Unsubscribe) Append(dst []byte, v Version) []byte {
	body := u.Properties.appendTo(binary.BigEndian.AppendUint16(nil, u.ID), v)
	for _, filter := range u.Filters {
		body = appendSized(body, filter)
	}
	return appendPacket(dst, TypeUnsubscribe, body)
}

// Suback is a SUBACK or an UNSUBACK, with a reason for each filter. Before version 5
// every failure travels as [Unspecified], and an UNSUBACK has no reasons.
type Suback struct {
	Type       Type
	ID         uint16
	Properties Properties
	Reasons    []Reason
}

func (s *Suback) Decode(p Packet, v Version) error {
	r := p.reader(v)
	*s = Suback{Type: p.Type, ID: r.id(), Properties: r.properties()}
	for len(r.rest) > 0 && (v == V5 || p.Type == TypeSuback) {
		s.Reasons = append(s.Reasons, Reason(r.uint8()))
	}
	return r.finish()
}

func (s *Suback) Append(dst []byte, v Version) []byte {
	body := s.Properties.appendTo(binary.BigEndian.AppendUint16(nil, s.ID), v)
	for _, reason := range s.Reasons {
		if v == V5 {
			body = append(body, byte(reason))
		} else if s.Type == TypeSuback {
			body = append(body, byte(min(reason, Unspecified)))
		}
	}
	return appendPacket(dst, s.Type, body)
}
