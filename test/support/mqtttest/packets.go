package mqtttest

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
)

// Kind is the upper half of a packet's first byte.
type Kind byte

const (
	CONNECT Kind = (iota + 1) << 4
	CONNACK
	PUBLISH
	PUBACK
	PUBREC
	PUBREL
	PUBCOMP
	SUBSCRIBE
	SUBACK
	UNSUBSCRIBE
	UNSUBACK
	PINGREQ
	PINGRESP
	DISCONNECT
	AUTH
)

func (k Kind) String() string {
	return [...]string{"reserved", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
		"SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH"}[k>>4]
}

// firstByte adds the flags that the standard fixes.
func (k Kind) firstByte() byte {
	if k == PUBREL || k == SUBSCRIBE || k == UNSUBSCRIBE {
		return byte(k) | 2
	}
	return byte(k)
}

// Identifiers of properties.
const (
	PayloadFormat     = 0x01
	MessageExpiry     = 0x02
	ContentType       = 0x03
	ResponseTopic     = 0x08
	CorrelationData   = 0x09
	SubscriptionID    = 0x0b
	SessionExpiry     = 0x11
	AssignedClientID  = 0x12
	ServerKeepAlive   = 0x13
	AuthMethod        = 0x15
	WillDelay         = 0x18
	ReasonString      = 0x1f
	ReceiveMaximum    = 0x21
	AliasMaximum      = 0x22
	TopicAlias        = 0x23
	UserProperty      = 0x26
	MaximumPacketSize = 0x27
)

// Frame puts a fixed header before the parts.
func Frame(first byte, parts ...[]byte) []byte {
	return append([]byte{first}, Sized(parts...)...)
}

// Sized puts their length before the parts, as for a list of properties.
func Sized(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.AppendUvarint(nil, uint64(len(body))), body...)
}

func Uint16(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }
func Text(s string) []byte   { return append(Uint16(uint16(len(s))), s...) }

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

// propertyList leaves out values that are zero.
type propertyList []byte

func (l *propertyList) add(present bool, id byte, value ...byte) {
	if present {
		*l = append(append(*l, id), value...)
	}
}

func (l *propertyList) uint16(id byte, n uint16) { l.add(n != 0, id, Uint16(n)...) }
func (l *propertyList) text(id byte, s string)   { l.add(s != "", id, Text(s)...) }

func (l *propertyList) uint32(id byte, n uint32) {
	l.add(n != 0, id, binary.BigEndian.AppendUint32(nil, n)...)
}

func (l *propertyList) pairs(pairs []Pair) {
	for _, p := range pairs {
		l.add(true, UserProperty, append(Text(p.Key), Text(p.Value)...)...)
	}
}

// Properties returns a list of properties in version 5, and otherwise nothing.
func (v Version) Properties(list ...byte) []byte {
	if v != V5 {
		return nil
	}
	return Sized(list)
}

func (m Message) properties() (l propertyList) {
	l.add(m.UTF8, PayloadFormat, 1)
	l.uint32(MessageExpiry, m.Expiry)
	l.text(ContentType, m.ContentType)
	l.text(ResponseTopic, m.ResponseTopic)
	l.text(CorrelationData, m.Correlation)
	l.uint16(TopicAlias, m.Alias)
	l.pairs(m.User)
	return l
}

func (o Options) ConnectPacket() []byte {
	var own propertyList
	own.uint32(SessionExpiry, o.SessionExpiry)
	own.uint32(MaximumPacketSize, o.MaxPacketSize)
	own.uint16(ReceiveMaximum, o.ReceiveMaximum)
	own.uint16(AliasMaximum, o.AliasMaximum)
	own.text(AuthMethod, o.AuthMethod)
	flags := flag(!o.Resume, 0x02) | flag(o.Password != "", 0x40) | flag(o.User != "", 0x80)
	payload := Text(o.ID)
	if w := o.Will; w != nil {
		flags |= 0x04 | w.QoS<<3 | flag(w.Retain, 0x20)
		list := w.properties()
		list.uint32(WillDelay, o.WillDelay)
		payload = slices.Concat(payload, o.Version.Properties(list...), Text(w.Topic), Text(w.Payload))
	}
	for _, field := range []string{o.User, o.Password} {
		if field != "" {
			payload = append(payload, Text(field)...)
		}
	}
	return Frame(byte(CONNECT), o.Version.Greeting(), []byte{flags}, Uint16(o.KeepAlive), o.Version.Properties(own...), payload)
}

// Greeting is the protocol's name and level, with which CONNECT begins.
func (v Version) Greeting() []byte {
	if v == V31 {
		return append(Text("MQIsdp"), byte(v))
	}
	return append(Text("MQTT"), byte(v))
}

func (v Version) PublishPacket(m Message) []byte {
	var id []byte
	if m.QoS > 0 {
		id = Uint16(m.ID)
	}
	first := byte(PUBLISH) | flag(m.Duplicate, 0x08) | m.QoS<<1 | flag(m.Retain, 0x01)
	return Frame(first, Text(m.Topic), id, v.Properties(m.properties()...), []byte(m.Payload))
}

// Flood returns so many publishes. Their numbers, from 1, are their IDs and begin their payloads.
func (v Version) Flood(m Message, count int) (packets []byte) {
	padding := m.Payload
	for n := range count {
		m.ID, m.Payload = uint16(n%math.MaxUint16+1), strconv.Itoa(n+1)+padding
		packets = append(packets, v.PublishPacket(m)...)
	}
	return packets
}

// SubscribePacket takes its properties from the first subscription.
func (v Version) SubscribePacket(id uint16, all ...Subscription) []byte {
	var list propertyList
	list.add(all[0].ID != 0, SubscriptionID, binary.AppendUvarint(nil, uint64(all[0].ID))...)
	list.pairs(all[0].User)
	parts := [][]byte{Uint16(id), v.Properties(list...)}
	for _, s := range all {
		parts = append(parts, Text(s.Filter), []byte{s.QoS | flag(s.NoLocal, 0x04) | flag(s.RetainAsPublished, 0x08) | s.RetainHandling<<4})
	}
	return Frame(SUBSCRIBE.firstByte(), parts...)
}

// AckPacket is a PUBACK, PUBREC, PUBREL or PUBCOMP.
func AckPacket(kind Kind, id uint16, code ...byte) []byte {
	return Frame(kind.firstByte(), Uint16(id), code)
}

// Packet is one that a broker sent.
type Packet struct {
	Kind Kind
	Size int
	Answer
	Message // its ID is that of any packet
	Present bool
	// Codes has one for each filter. The first is also in Answer.
	Codes []byte
	// Numbers has the properties that are numbers.
	Numbers map[byte]int
}

func (p Packet) String() string {
	return fmt.Sprintf("%v(ID %d, code %#x %q, topic %q, payload %.40q, QoS %d, DUP %v)",
		p.Kind, p.ID, p.Code, p.Reason, p.Topic, p.Payload, p.QoS, p.Duplicate)
}

var errMalformed = errors.New("the broker sent a malformed packet")

// cursor yields zeros once it has run short.
type cursor struct {
	rest []byte
	bad  bool
}

func (c *cursor) take(n int) []byte {
	if n > len(c.rest) {
		c.bad, c.rest = true, make([]byte, n)
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) number(size int) (n int) {
	for _, b := range c.take(size) {
		n = n<<8 | int(b)
	}
	return n
}

func (c *cursor) varint() int {
	n, size := binary.Uvarint(c.rest)
	c.bad = c.bad || size <= 0
	c.take(max(size, 0))
	return int(n)
}

func (c *cursor) text() string { return string(c.take(c.number(2))) }

func (v Version) readPacket(r *bufio.Reader) (Packet, error) {
	first, err := r.ReadByte()
	if err != nil {
		return Packet{}, err
	}
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return Packet{}, err
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return Packet{}, err
	}
	p, c := Packet{Kind: Kind(first & 0xf0), Size: 1 + len(binary.AppendUvarint(nil, size)) + len(body)}, &cursor{rest: body}
	v.decode(&p, first, c)
	if c.bad || len(c.rest) > 0 || p.Kind != PUBLISH && first != p.Kind.firstByte() {
		return p, fmt.Errorf("%w: %#x % .80x", errMalformed, first, body)
	}
	return p, nil
}

func (v Version) decode(p *Packet, first byte, c *cursor) {
	switch p.Kind {
	case CONNACK:
		p.Present, p.Code = c.number(1) == 1, byte(c.number(1))
		if len(c.rest) > 0 || p.Code == 0 { // a refusal of the version is in the old form
			v.decodeProperties(p, c)
		}
	case PUBLISH:
		p.Duplicate, p.QoS, p.Retain, p.Topic = first&0x08 != 0, first>>1&3, first&1 != 0, c.text()
		if p.QoS > 0 {
			p.ID = uint16(c.number(2))
			c.bad = c.bad || p.ID == 0
		}
		v.decodeProperties(p, c)
		p.Payload = string(c.take(len(c.rest)))
	case PUBACK, PUBREC, PUBREL, PUBCOMP, DISCONNECT:
		if p.Kind != DISCONNECT {
			p.ID = uint16(c.number(2))
		}
		c.bad = c.bad || v != V5 && p.Kind == DISCONNECT
		if v == V5 && len(c.rest) > 0 {
			p.Code = byte(c.number(1))
		}
		if len(c.rest) > 0 {
			v.decodeProperties(p, c)
		}
	case SUBACK, UNSUBACK:
		p.ID = uint16(c.number(2))
		v.decodeProperties(p, c)
		p.Codes = c.take(len(c.rest))
		if len(p.Codes) > 0 {
			p.Code = p.Codes[0]
		}
	case PINGRESP:
	default:
		c.bad = true
	}
}

// numberSizes has the size of each property of a broker's that is a plain number.
var numberSizes = map[byte]int{
	PayloadFormat: 1, 0x24: 1, 0x25: 1, 0x28: 1, 0x29: 1, 0x2a: 1,
	ServerKeepAlive: 2, ReceiveMaximum: 2, AliasMaximum: 2, TopicAlias: 2,
	MessageExpiry: 4, SessionExpiry: 4, MaximumPacketSize: 4,
}

func (v Version) decodeProperties(p *Packet, outer *cursor) {
	if v != V5 {
		return
	}
	c := &cursor{rest: outer.take(outer.varint())}
	texts := map[byte]string{}
	p.Numbers = map[byte]int{}
	for len(c.rest) > 0 && !c.bad {
		switch id := byte(c.number(1)); {
		case id == UserProperty:
			p.User = append(p.User, Pair{c.text(), c.text()})
		case id == SubscriptionID:
			p.SubscriptionIDs = append(p.SubscriptionIDs, c.varint())
		case numberSizes[id] > 0:
			p.Numbers[id] = c.number(numberSizes[id])
		default:
			texts[id] = c.text()
		}
	}
	outer.bad = outer.bad || c.bad
	p.Reason, p.ContentType, p.ResponseTopic, p.Correlation = texts[ReasonString], texts[ContentType], texts[ResponseTopic], texts[CorrelationData]
	p.UTF8, p.Expiry, p.Alias = p.Numbers[PayloadFormat] == 1, uint32(p.Numbers[MessageExpiry]), uint16(p.Numbers[TopicAlias])
}
