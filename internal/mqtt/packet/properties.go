package packet

import (
	"encoding/binary"
	"fmt"
	"iter"
)

// PropertyID names a property of version 5.
type PropertyID byte

const (
	PayloadFormat         PropertyID = 0x01
	MessageExpiry         PropertyID = 0x02
	ContentType           PropertyID = 0x03
	ResponseTopic         PropertyID = 0x08
	CorrelationData       PropertyID = 0x09
	SubscriptionID        PropertyID = 0x0B
	SessionExpiry         PropertyID = 0x11
	AssignedClientID      PropertyID = 0x12
	ServerKeepAlive       PropertyID = 0x13
	AuthMethod            PropertyID = 0x15
	AuthData              PropertyID = 0x16
	RequestProblemInfo    PropertyID = 0x17
	WillDelay             PropertyID = 0x18
	RequestResponseInfo   PropertyID = 0x19
	ResponseInfo          PropertyID = 0x1A
	ServerReference       PropertyID = 0x1C
	ReasonString          PropertyID = 0x1F
	ReceiveMaximum        PropertyID = 0x21
	TopicAliasMaximum     PropertyID = 0x22
	TopicAlias            PropertyID = 0x23
	MaximumQoS            PropertyID = 0x24
	RetainAvailable       PropertyID = 0x25
	UserProperty          PropertyID = 0x26
	MaximumPacketSize     PropertyID = 0x27
	WildcardsAvailable    PropertyID = 0x28
	SubscriptionIDsUsable PropertyID = 0x29
	SharedAvailable       PropertyID = 0x2A
)

type layout byte

const (
	asFlag layout = iota + 1
	asUint16
	asUint32
	asVarint
	asString
	asBinary
	asPair
)

// Where a property may stand: a bit for each type of packet, and that of type 0 for a will.
const (
	inWill       = 1
	inConnect    = 1 << TypeConnect
	inConnack    = 1 << TypeConnack
	inPublish    = 1 << TypePublish
	inDisconnect = 1 << TypeDisconnect
	inMessage    = inWill | inPublish
	inHandshake  = inConnect | inConnack
	inAuth       = inHandshake | 1<<TypeAuth
	inAnswers    = inConnack | 1<<TypePuback | 1<<TypePubrec | 1<<TypePubrel | 1<<TypePubcomp | 1<<TypeSuback | 1<<TypeUnsuback | inDisconnect | 1<<TypeAuth
)

var propertyRules = [256]struct {
	layout  layout
	places  uint16
	nonZero bool
}{
	PayloadFormat:         {asFlag, inMessage, false},
	MessageExpiry:         {asUint32, inMessage, false},
	ContentType:           {asString, inMessage, false},
	ResponseTopic:         {asString, inMessage, false},
	CorrelationData:       {asBinary, inMessage, false},
	SubscriptionID:        {asVarint, inPublish | 1<<TypeSubscribe, true},
	SessionExpiry:         {asUint32, inHandshake | inDisconnect, false},
	AssignedClientID:      {asString, inConnack, false},
	ServerKeepAlive:       {asUint16, inConnack, false},
	AuthMethod:            {asString, inAuth, false},
	AuthData:              {asBinary, inAuth, false},
	RequestProblemInfo:    {asFlag, inConnect, false},
	WillDelay:             {asUint32, inWill, false},
	RequestResponseInfo:   {asFlag, inConnect, false},
	ResponseInfo:          {asString, inConnack, false},
	ServerReference:       {asString, inConnack | inDisconnect, false},
	ReasonString:          {asString, inAnswers, false},
	ReceiveMaximum:        {asUint16, inHandshake, true},
	TopicAliasMaximum:     {asUint16, inHandshake, false},
	TopicAlias:            {asUint16, inPublish, false},
	MaximumQoS:            {asFlag, inConnack, false},
	RetainAvailable:       {asFlag, inConnack, false},
	UserProperty:          {asPair, 0xFFFF, false},
	MaximumPacketSize:     {asUint32, inHandshake, true},
	WildcardsAvailable:    {asFlag, inConnack, false},
	SubscriptionIDsUsable: {asFlag, inConnack, false},
	SharedAvailable:       {asFlag, inConnack, false},
}

// Properties are as on the wire, without their length. The With methods append, as append does.
type Properties []byte

// Property is one of them. It has a Number or else Data, and a user property has a Name too.
type Property struct {
	ID         PropertyID
	Number     uint32
	Name, Data []byte
}

// All yields them in order, up to the first that is malformed.
func (p Properties) All() iter.Seq[Property] {
	return func(yield func(Property) bool) {
		for r := (reader{rest: p}); len(r.rest) > 0; {
			property := r.property()
			if r.err != nil || !yield(property) {
				return
			}
		}
	}
}

// Find returns the first with that ID.
func (p Properties) Find(id PropertyID) (Property, bool) {
	for property := range p.All() {
		if property.ID == id {
			return property, true
		}
	}
	return Property{}, false
}

// Number returns the value of a numeric property, or absent.
func (p Properties) Number(id PropertyID, absent uint32) uint32 {
	if property, found := p.Find(id); found {
		return property.Number
	}
	return absent
}

// With adds a property.
func (p Properties) With(property Property) Properties {
	p = append(p, byte(property.ID))
	switch propertyRules[property.ID].layout {
	case asFlag:
		return append(p, byte(property.Number))
	case asUint16:
		return binary.BigEndian.AppendUint16(p, uint16(property.Number))
	case asUint32:
		return binary.BigEndian.AppendUint32(p, property.Number)
	case asVarint:
		return appendVarint(p, int(property.Number))
	case asPair:
		p = appendSized(p, property.Name)
	}
	return appendSized(p, property.Data)
}

// WithNumber adds a numeric property.
func (p Properties) WithNumber(id PropertyID, n uint32) Properties {
	return p.With(Property{ID: id, Number: n})
}

// WithString adds a property that is text or binary data.
func (p Properties) WithString(id PropertyID, text string) Properties {
	return appendSized(append(p, byte(id)), text)
}

// WithUser adds a user property.
func (p Properties) WithUser(name, value string) Properties {
	return appendSized(p.WithString(UserProperty, name), value)
}

// Check says why they could not stand in a packet of that type.
func (p Properties) Check(in Type) error {
	r := reader{rest: p, of: in}
	r.checkProperties(1 << in)
	return r.err
}

func (r *reader) property() Property {
	p := Property{ID: PropertyID(r.uint8())}
	switch propertyRules[p.ID].layout {
	case asFlag:
		p.Number = uint32(r.uint8())
	case asUint16:
		p.Number = uint32(r.uint16())
	case asUint32:
		p.Number = r.uint32()
	case asVarint:
		p.Number = uint32(r.varint())
	case asString:
		p.Data = r.text()
	case asBinary:
		p.Data = r.binary()
	case asPair:
		p.Name, p.Data = r.text(), r.text()
	default:
		r.failProperty(Malformed, p.ID, "is unknown")
	}
	return p
}

func (r *reader) failProperty(reason Reason, id PropertyID, text string) {
	r.fail(reason, fmt.Sprintf("has the property 0x%02X, which %s", byte(id), text))
}

func (r *reader) checkProperties(place uint16) {
	var seen uint64
	for len(r.rest) > 0 {
		p := r.property()
		rule := &propertyRules[p.ID]
		repeatable := p.ID == UserProperty || p.ID == SubscriptionID && place == inPublish
		switch {
		case rule.places&place == 0:
			r.failProperty(Malformed, p.ID, "does not belong there")
		case seen>>p.ID&1 != 0 && !repeatable:
			r.failProperty(ProtocolError, p.ID, "may be given only once")
		case rule.nonZero && p.Number == 0:
			r.failProperty(ProtocolError, p.ID, "must not be 0")
		case rule.layout == asFlag && p.Number > 1:
			r.failProperty(ProtocolError, p.ID, "must be 0 or 1")
		}
		seen |= 1 << p.ID
	}
}

func (r *reader) properties() Properties { return r.propertiesIn(1 << r.of) }

func (r *reader) propertiesIn(place uint16) Properties {
	if r.version != V5 {
		return nil
	}
	all := r.take(r.varint())
	if len(all) == 0 {
		return nil
	}
	inner := reader{rest: all, of: r.of}
	inner.checkProperties(place)
	if inner.err != nil {
		r.err, r.rest = inner.err, nil
	}
	return all
}

func (p Properties) appendTo(dst []byte, v Version) []byte {
	if v != V5 {
		return dst
	}
	return append(appendVarint(dst, len(p)), p...)
}

func (p Properties) size(v Version) int {
	if v != V5 {
		return 0
	}
	return varintBytes(len(p)) + len(p)
}
