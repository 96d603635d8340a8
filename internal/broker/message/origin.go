package message

import (
	"runnel/amqp"
	"runnel/internal/mqtt/convert"
)

const (
	// OriginHeader names the site from which a link first took a message, and OriginTimeHeader
	// says when it arrived there, in Unix milliseconds. Both are only what the sender claims.
	OriginHeader, OriginTimeHeader = convert.HeaderOrigin, convert.HeaderOriginTime
	// DeliveredByHeader is the login that brought it. The broker sets it on every message that has any of the three.
	DeliveredByHeader = convert.HeaderDeliveredBy
)

// AppendOrigin adds to headers those of the origin that they lack. An empty site or a zero time adds nothing.
func AppendOrigin(headers amqp.Table, site string, millis int64) amqp.Table {
	if _, has := headers.Lookup(OriginHeader); !has && site != "" {
		headers = headers.With(OriginHeader, amqp.String(site))
	}
	if _, has := headers.Lookup(OriginTimeHeader); !has && millis != 0 {
		headers = headers.With(OriginTimeHeader, amqp.Int64(millis))
	}
	return headers
}

// WithOrigin is AppendOrigin for whole properties, which may be nil. It returns them, or a copy if they change.
func WithOrigin(properties []byte, site string, millis int64) []byte {
	if _, has := Headers(properties).Lookup(OriginHeader); !has && site != "" {
		properties = withHeader(properties, OriginHeader, amqp.String(site), len(site))
	}
	if _, has := Headers(properties).Lookup(OriginTimeHeader); !has && millis != 0 {
		properties = withHeader(properties, OriginTimeHeader, amqp.Int64(millis), 0)
	}
	return properties
}

// entryBytes is enough for one of these headers, but for its text, in properties that had none.
const entryBytes = 32

func withHeader(properties amqp.Properties, name string, value amqp.Value, textBytes int) []byte {
	added, _ := properties.AppendWithHeader(make([]byte, 0, len(properties)+entryBytes+textBytes), name, value)
	return added
}

// maxChunkBytes is the most that a [Deliverer] allocates at once, unless one message needs more.
const maxChunkBytes = 32 << 10

// Deliverer sets [DeliveredByHeader], with one allocation for many messages. The zero value sets none.
type Deliverer struct {
	login amqp.Value
	bytes int
	// trusted says that a message may bring its own.
	trusted bool
	// chunk is only ever appended to, so the properties in it stay valid.
	chunk []byte
}

// NewDeliverer returns one for a login. If that is trusted, what a message has already stays.
func NewDeliverer(login string, trusted bool) Deliverer {
	return Deliverer{login: amqp.String(login), bytes: len(login), trusted: trusted}
}

// Sign replaces the properties of a parsed message.
func (d *Deliverer) Sign(m *Message) {
	if d.bytes == 0 {
		return
	}
	if d.trusted {
		if _, has := Headers(m.Header).Lookup(DeliveredByHeader); has {
			return
		}
	}
	if needed := len(m.Header) + entryBytes + d.bytes; cap(d.chunk)-len(d.chunk) < needed {
		d.chunk = make([]byte, 0, max(needed, min(2*cap(d.chunk), maxChunkBytes)))
	}
	start := len(d.chunk)
	d.chunk, _ = amqp.Properties(m.Header).AppendWithHeader(d.chunk, DeliveredByHeader, d.login)
	m.Header = d.chunk[start:len(d.chunk):len(d.chunk)]
}

// Rest lets go of the memory, for a publisher that may be idle for long.
func (d *Deliverer) Rest() { d.chunk = nil }
