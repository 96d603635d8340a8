package amqp

import (
	"encoding/binary"
	"math/bits"
)

// The flags that say which properties are present, in the order of their values.
const (
	hasContentType uint16 = 1 << (15 - iota)
	hasContentEncoding
	hasHeaders
	hasDeliveryMode
	hasPriority
	hasCorrelationID
	hasReplyTo
	hasExpiration
	hasMessageID
	hasTimestamp
	hasType
	hasUserID
	hasAppID
	hasClusterID

	// A consumer would take the lowest of these bits to announce more flags,
	// and misread the rest, so they cannot be passed on.
	undefinedPropertyFlags = hasClusterID - 1
)

const propertyFlagsBytes = 2

var noProperties = Properties{0, 0}

// Properties are a message's properties as they are on the wire: 16 flags, then
// the value of each property whose flag is set. Nil means that there are none.
type Properties []byte

// Validate checks p, including the headers and everything nested in them. It
// allocates nothing if they are sound.
func (p Properties) Validate() error {
	r := reader{buf: p}
	flags := r.propertyFlags()
	for left := flags &^ undefinedPropertyFlags; left != 0; {
		flag := firstFlag(left)
		left &^= flag
		switch flag {
		case hasHeaders:
			r.table()
		case hasDeliveryMode, hasPriority:
			r.uint8()
		case hasTimestamp:
			r.take(8)
		default:
			r.shortBytes()
		}
	}
	if flags&undefinedPropertyFlags != 0 {
		return Errorf(SyntaxError, "malformed properties: undefined flags in 0x%04X", flags)
	}
	if err := r.fault(); err != nil {
		return Errorf(SyntaxError, "malformed properties: %v", err)
	}
	return nil
}

func firstFlag(flags uint16) uint16 {
	return 1 << (bits.Len16(flags) - 1)
}

// Headers returns the headers, which alias p, without validating them. It
// returns nil if they are absent or cannot be found.
func (p Properties) Headers() Table {
	r := reader{buf: p}
	flags := r.propertyFlags()
	if flags&hasHeaders == 0 {
		return nil
	}
	skipToHeaders(&r, flags)
	return r.longBytes()
}

// Envelope holds the properties that a broker acts on. Its slices alias the
// properties, and an absent one has its zero value.
type Envelope struct {
	Headers                     Table
	DeliveryMode, Priority      uint8
	ReplyTo, Expiration, UserID []byte
}

// Envelope reads p without validating it, and allocates nothing.
func (p Properties) Envelope() Envelope {
	var e Envelope
	r := reader{buf: p}
	for left := r.propertyFlags() &^ (hasUserID - 1); left != 0; {
		flag := firstFlag(left)
		left &^= flag
		switch flag {
		case hasHeaders:
			e.Headers = r.longBytes()
		case hasDeliveryMode:
			e.DeliveryMode = r.uint8()
		case hasPriority:
			e.Priority = r.uint8()
		case hasReplyTo:
			e.ReplyTo = r.shortBytes()
		case hasExpiration:
			e.Expiration = r.shortBytes()
		case hasTimestamp:
			r.take(8)
		case hasUserID:
			e.UserID = r.shortBytes()
		default:
			r.shortBytes()
		}
	}
	return e
}

// AppendWithHeader appends a copy of p in which the header name is v. Every
// entry of that name is dropped, and the new one comes last. dst must not
// overlap p.
//
// out[valueAt:] starts with the bytes of v that follow its type octet, so a
// caller can reuse out for another number of the same type by overwriting them.
//
// p should have been validated. If it is malformed, so may the copy be.
func (p Properties) AppendWithHeader(dst []byte, name string, v Value) (out []byte, valueAt int) {
	name = cutAtRune(name, maxShortStringBytes)
	r := reader{buf: p}
	flags := r.propertyFlags()
	skipToHeaders(&r, flags)
	before := r.buf[min(propertyFlagsBytes, len(r.buf)):min(r.at, len(r.buf))]
	var headers Table
	if flags&hasHeaders != 0 {
		headers = r.longBytes()
	}
	after := r.buf[min(r.at, len(r.buf)):]

	out = binary.BigEndian.AppendUint16(dst, flags|hasHeaders)
	out = append(append(out, before...), 0, 0, 0, 0)
	headersAt := len(out)
	out = appendShort(appendEntriesExcept(out, headers, name), name)
	valueAt = len(out) + 1
	out = appendValue(out, v)
	binary.BigEndian.PutUint32(out[headersAt-4:], uint32(len(out)-headersAt))
	return append(out, after...), valueAt
}

// appendEntriesExcept copies runs of entries, so a table without that name
// takes one copy.
func appendEntriesExcept(dst []byte, t Table, name string) []byte {
	runStart, at := 0, 0
	for {
		valueAt, size := t[at:].firstEntry()
		if size == 0 {
			return append(dst, t[runStart:at]...)
		}
		if string(t[at+1:at+valueAt]) == name {
			dst = append(dst, t[runStart:at]...)
			runStart = at + size
		}
		at += size
	}
}

// propertyFlags takes empty properties for ones with no flag set.
func (r *reader) propertyFlags() uint16 {
	if len(r.buf) == 0 {
		return 0
	}
	return r.uint16()
}

func skipToHeaders(r *reader, flags uint16) {
	if flags&hasContentType != 0 {
		r.shortBytes()
	}
	if flags&hasContentEncoding != 0 {
		r.shortBytes()
	}
}

// BasicProperties are a message's properties, decoded. A field with its zero
// value stands for a property that is absent.
type BasicProperties struct {
	ContentType     string
	ContentEncoding string
	Headers         Table
	DeliveryMode    uint8 // 1 for transient, 2 for persistent
	Priority        uint8
	CorrelationID   string
	ReplyTo         string
	Expiration      string // milliseconds, in decimal
	MessageID       string
	Timestamp       int64 // seconds since the Unix epoch
	Type            string
	UserID          string
	AppID           string
	ClusterID       string
}

// Decode validates and decodes p. The headers alias p.
func (p Properties) Decode() (BasicProperties, error) {
	var b BasicProperties
	if err := p.Validate(); err != nil {
		return b, err
	}
	r := reader{buf: p}
	flags := r.propertyFlags()
	text := func(flag uint16) string {
		if flags&flag == 0 {
			return ""
		}
		return r.shortString()
	}
	b.ContentType = text(hasContentType)
	b.ContentEncoding = text(hasContentEncoding)
	if flags&hasHeaders != 0 {
		b.Headers = r.longBytes()
	}
	if flags&hasDeliveryMode != 0 {
		b.DeliveryMode = r.uint8()
	}
	if flags&hasPriority != 0 {
		b.Priority = r.uint8()
	}
	b.CorrelationID = text(hasCorrelationID)
	b.ReplyTo = text(hasReplyTo)
	b.Expiration = text(hasExpiration)
	b.MessageID = text(hasMessageID)
	if flags&hasTimestamp != 0 {
		b.Timestamp = int64(r.uint64())
	}
	b.Type = text(hasType)
	b.UserID = text(hasUserID)
	b.AppID = text(hasAppID)
	b.ClusterID = text(hasClusterID)
	return b, nil
}

// Append appends the wire form of b to dst.
func (b BasicProperties) Append(dst []byte) Properties {
	flagsAt := len(dst)
	dst = append(dst, 0, 0)
	var flags uint16
	text := func(flag uint16, s string) {
		if s != "" {
			flags, dst = flags|flag, appendShort(dst, s)
		}
	}
	text(hasContentType, b.ContentType)
	text(hasContentEncoding, b.ContentEncoding)
	if b.Headers != nil {
		flags, dst = flags|hasHeaders, appendLong(dst, b.Headers)
	}
	if b.DeliveryMode != 0 {
		flags, dst = flags|hasDeliveryMode, append(dst, b.DeliveryMode)
	}
	if b.Priority != 0 {
		flags, dst = flags|hasPriority, append(dst, b.Priority)
	}
	text(hasCorrelationID, b.CorrelationID)
	text(hasReplyTo, b.ReplyTo)
	text(hasExpiration, b.Expiration)
	text(hasMessageID, b.MessageID)
	if b.Timestamp != 0 {
		flags, dst = flags|hasTimestamp, binary.BigEndian.AppendUint64(dst, uint64(b.Timestamp))
	}
	text(hasType, b.Type)
	text(hasUserID, b.UserID)
	text(hasAppID, b.AppID)
	text(hasClusterID, b.ClusterID)
	binary.BigEndian.PutUint16(dst[flagsAt:], flags)
	return dst
}
