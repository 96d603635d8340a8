package amqp

import "encoding/binary"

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
func (p Properties) Validate() error { return new(Envelope).Decode(p) }

// skipToHeaders returns the flags, and where the headers are or would be. That is
// past the end if p is cut short.
func (p Properties) skipToHeaders() (flags uint16, at int) {
	if len(p) < propertyFlagsBytes {
		return 0, 2 * len(p) // empty properties are sound, and half of the flags is not
	}
	flags, at = uint16(p[0])<<8|uint16(p[1]), propertyFlagsBytes
	if flags&hasContentType != 0 {
		at = shortEnd(p, at)
	}
	if flags&hasContentEncoding != 0 {
		at = shortEnd(p, at)
	}
	return flags, at
}

// Headers returns the headers, which alias p, without validating them. It
// returns nil if they are absent or cannot be found.
func (p Properties) Headers() Table {
	flags, at := p.skipToHeaders()
	if flags&hasHeaders == 0 {
		return nil
	}
	return within(p, at+longLengthBytes, longEnd(p, at))
}

// Envelope holds the properties that a broker acts on. Its slices alias the
// properties, and an absent one has its zero value.
type Envelope struct {
	Headers                     Table
	DeliveryMode, Priority      uint8
	ReplyTo, Expiration, UserID []byte
	// Plain says that no header is one that brokers act on: CC, BCC, or any whose name
	// begins with "x-". Only Decode sets it.
	Plain bool
}

// Envelope reads p without validating it, and allocates nothing.
func (p Properties) Envelope() (e Envelope) {
	e.read(p)
	return e
}

// Decode is [Properties.Validate] and [Properties.Envelope] in one pass.
func (e *Envelope) Decode(p Properties) error {
	*e = Envelope{}
	flags, end := e.read(p)
	if flags&undefinedPropertyFlags != 0 {
		return Errorf(SyntaxError, "malformed properties: undefined flags in 0x%04X", flags)
	}
	var err error
	types, plain, sound := e.Headers.outline()
	if !sound || types&nestingTypes != 0 {
		err = e.Headers.check(1)
	}
	if err != nil || end != len(p) {
		r := reader{buf: p, at: end, tableErr: err}
		return Errorf(SyntaxError, "malformed properties: %v", r.fault())
	}
	e.Plain = plain
	return nil
}

// read fills in an empty envelope, and returns where the last property ends.
// It runs for each message, so it keeps its place in a register and not in a reader.
func (e *Envelope) read(p Properties) (flags uint16, at int) {
	flags, at = p.skipToHeaders()
	if flags&hasHeaders != 0 {
		end := longEnd(p, at)
		e.Headers, at = within(p, at+longLengthBytes, end), end
	}
	if flags&hasDeliveryMode != 0 {
		e.DeliveryMode, at = octetAt(p, at), at+1
	}
	if flags&hasPriority != 0 {
		e.Priority, at = octetAt(p, at), at+1
	}
	if flags&hasCorrelationID != 0 {
		at = shortEnd(p, at)
	}
	if flags&hasReplyTo != 0 {
		e.ReplyTo, at = shortAt(p, at)
	}
	if flags&hasExpiration != 0 {
		e.Expiration, at = shortAt(p, at)
	}
	if flags&hasMessageID != 0 {
		at = shortEnd(p, at)
	}
	if flags&hasTimestamp != 0 {
		at += 8
	}
	if flags&hasType != 0 {
		at = shortEnd(p, at)
	}
	if flags&hasUserID != 0 {
		e.UserID, at = shortAt(p, at)
	}
	if flags&hasAppID != 0 {
		at = shortEnd(p, at)
	}
	if flags&hasClusterID != 0 {
		at = shortEnd(p, at)
	}
	return flags, at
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
	if len(name) > maxShortStringBytes {
		name = cutAtRune(name, maxShortStringBytes)
	}
	if len(p) < propertyFlagsBytes {
		p = noProperties
	}
	flags, lengthAt := p.skipToHeaders()
	lengthAt = min(lengthAt, len(p))
	headersAt, end := lengthAt+longLengthBytes, longEnd(p, lengthAt)
	if flags&hasHeaders == 0 || end > len(p) {
		out, end = append(append(dst, p[:lengthAt]...), 0, 0, 0, 0), lengthAt
		out[len(dst)] |= byte(hasHeaders >> 8)
	} else {
		out = appendExcept(dst, Table(p[:end]), headersAt, name)
	}
	out = append(append(out, byte(len(name))), name...)
	valueAt = len(out) + 1
	out = appendValue(out, v)
	binary.BigEndian.PutUint32(out[len(dst)+lengthAt:], uint32(len(out)-len(dst)-headersAt))
	return append(out, p[end:]...), valueAt
}

// appendExcept appends t, whose entries begin at the given position, without those
// of one name. It copies runs, so a table without that name takes one copy.
func appendExcept(dst []byte, t Table, at int, name string) []byte {
	runStart := 0
	for at < len(t) {
		valueAt, end := t.entryAt(at)
		if end == 0 {
			break
		}
		if valueAt-at-1 == len(name) && string(t[at+1:valueAt]) == name {
			dst = append(dst, t[runStart:at]...)
			runStart = end
		}
		at = end
	}
	return append(dst, t[runStart:at]...)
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
	flags := r.uint16() // none if p is empty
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
