package feed

import (
	"encoding/binary"
	"errors"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/message"
)

const (
	// Capability is among those of a server that has feeds.
	Capability = "runnel_pull"
	// Argument is the argument of basic.consume that asks for a feed.
	Argument = "x-runnel-pull"
	// TagPrefix and a request's Name make the bookmark that shows how far a site has got.
	TagPrefix = "pull:"
)

var errMalformed = errors.New("the far side sent something that is not a batch of messages")

// Offered reports whether a server with these properties has feeds.
func Offered(server amqp.Table) bool {
	capabilities, _ := field(server, "capabilities").Table()
	offered, _ := field(capabilities, Capability).Bool()
	return offered
}

// Request is what a site asks of a queue.
type Request struct {
	// Name is what the queue's operator sees the site as.
	Name string
	// Place is empty for a site that has never read this stream. It then begins at Start,
	// which is as x-stream-offset, or "" for the oldest message.
	Place Place
	Start string
	// Linger is the least time between two bundles that are not full.
	Linger time.Duration
}

// Value returns the request as the value of [Argument].
func (r *Request) Value() amqp.Value {
	table := amqp.Table(nil).With("name", amqp.String(r.Name))
	if len(r.Place) > 0 {
		table = table.With("place", r.Place.value())
	} else if r.Start != "" {
		table = table.With("start", amqp.String(r.Start))
	}
	if r.Linger > 0 {
		table = table.With("linger", amqp.Int64(r.Linger.Milliseconds()))
	}
	return amqp.TableValue(table)
}

func requestOf(value amqp.Value) Request {
	table, _ := value.Table()
	millis, _ := field(table, "linger").Int()
	return Request{
		Name: text(table, "name"), Place: placeOf(field(table, "place")), Start: text(table, "start"),
		Linger: time.Duration(min(max(millis, 0), maxLinger.Milliseconds())) * time.Millisecond,
	}
}

func field(table amqp.Table, name string) amqp.Value {
	value, _ := table.Lookup(name)
	return value
}

func text(table amqp.Table, name string) string {
	bytes, _ := field(table, name).Bytes()
	return string(bytes)
}

// Greeting is a feed's answer to a request.
type Greeting struct {
	// Name is that of the queue's current run, by which a site knows that it pulls from itself.
	Name   string
	Stream bool
	// Place is where the site begins, if it gave none that the stream knows.
	Place Place
	// Notice is for the site's log, or "".
	Notice string
}

func (g *Greeting) encode() []byte {
	table := amqp.Table(nil).With("name", amqp.String(g.Name)).With("stream", amqp.Bool(g.Stream))
	if len(g.Place) > 0 {
		table = table.With("place", g.Place.value())
	}
	if g.Notice != "" {
		table = table.With("notice", amqp.String(g.Notice))
	}
	return table
}

// ParseGreeting reads the body of a feed's first delivery.
func ParseGreeting(body []byte) (Greeting, error) {
	table := amqp.Table(body)
	if table.Validate() != nil {
		return Greeting{}, errMalformed
	}
	g := Greeting{Name: text(table, "name"), Place: placeOf(field(table, "place")), Notice: text(table, "notice")}
	g.Stream, _ = field(table, "stream").Bool()
	for _, mark := range g.Place {
		if len(mark.Run) != message.HopNameLength {
			return Greeting{}, errMalformed
		}
	}
	return g, nil
}

// Progress is where a site stands once it has stored a bundle:
//
//	| Lag × 2, and 1 if Run follows: uvarint | Next: uvarint | Run |
type Progress struct {
	// Lag is how many messages come after the bundle, before any filter.
	Lag int64
	// Next is 0 in a classic queue. Run is that of the offset before it, or empty if it is the last that was sent.
	Next int64
	Run  []byte
}

func (p *Progress) appendTo(dst []byte) []byte {
	dst = binary.AppendUvarint(dst, uint64(p.Lag)<<1|uint64(min(len(p.Run), 1)))
	return append(binary.AppendUvarint(dst, uint64(p.Next)), p.Run...)
}

// ParseBundle takes apart the body of a bundle, which the results borrow. packed may be empty.
func ParseBundle(body []byte) (p Progress, packed []byte, err error) {
	var numbers [2]uint64
	for i := range numbers {
		var size int
		if numbers[i], size = binary.Uvarint(body); size <= 0 || numbers[i]>>63 != 0 {
			return p, nil, errMalformed
		}
		body = body[size:]
	}
	runBytes := int(numbers[0]&1) * message.HopNameLength
	if len(body) < runBytes {
		return p, nil, errMalformed
	}
	return Progress{Lag: int64(numbers[0] >> 1), Next: int64(numbers[1]), Run: body[:runBytes]}, body[runBytes:], nil
}
