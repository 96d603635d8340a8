package load

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"runnel/amqp"
	"runnel/internal/bench/box"
)

const (
	// stampBytes is the size of the smallest body.
	stampBytes = 16

	// In a filtered stream, every matchEvery-th message has rareFilterValue and
	// the others take turns among commonFilterValues of the same length.
	// Many more would saturate RabbitMQ's default Bloom filter.
	matchEvery         = 10_000
	rareFilterValue    = "rare"
	commonFilterValues = 10
)

// shape is what a workload's messages look like. They are numbered from 1, and
// each body is
//
//	number 8 | number scrambled 8 | filler | the number's low byte
//
// where a 16-byte body has only the first two parts.
type shape struct {
	bodyBytes int
	filtered  bool   // messages carry x-stream-filter-value
	exchange  string // if not the default one
	variant   int    // shapes that differ in this share no filler
	varied    bool   // messages are as variedBatch makes them instead
}

func (s shape) filler() []byte {
	return box.Noise((s.variant + 1) * s.bodyBytes)[s.variant*s.bodyBytes:]
}

func scramble(number uint64) uint64 { return number * 0x9E3779B97F4A7C15 }

// frameSource makes the frames of numbered messages.
type frameSource interface {
	// capacityFrom is the most messages that number can return from there.
	capacityFrom(first uint64) int
	// number returns the frames of count messages, from first on. They are valid
	// until the next call.
	number(first uint64, count int) []byte
}

func newFrameSource(s shape, queue string, frameMax, maxBytes int) frameSource {
	if s.varied {
		return newVariedBatch(s)
	}
	return newBatch(s, queue, frameMax, maxBytes)
}

// batch is the frames of some messages, built once and renumbered for each write.
type batch struct {
	shape
	frames       []byte
	messageBytes int
	stampAt      int // from the start of a message
	filterAt     int
}

// newBatch prepares as many messages as fit in maxBytes, and at least one.
func newBatch(s shape, queue string, frameMax, maxBytes int) *batch {
	const persistent = 2
	properties := amqp.BasicProperties{DeliveryMode: persistent}
	if s.filtered {
		properties.Headers = amqp.Table{}.With("x-stream-filter-value", amqp.String(rareFilterValue))
	}
	message := (&amqp.BasicPublish{Exchange: []byte(s.exchange), RoutingKey: []byte(queue)}).Append(nil, channel)
	header := amqp.ContentHeader{BodySize: uint64(s.bodyBytes), Properties: properties.Append(nil)}
	message = header.Append(message, channel)

	b := &batch{shape: s, filterAt: bytes.LastIndex(message, []byte(rareFilterValue))}
	b.stampAt = len(amqp.AppendFrameStart(message, amqp.FrameBody, channel, 0))
	message = amqp.AppendBody(message, channel, s.filler(), frameMax)
	b.messageBytes = len(message)
	b.frames = bytes.Repeat(message, max(maxBytes/len(message), 1))
	return b
}

func (b *batch) capacity() int { return len(b.frames) / b.messageBytes }

func (b *batch) capacityFrom(uint64) int { return b.capacity() }

func (b *batch) number(first uint64, count int) []byte {
	frames := b.frames[:count*b.messageBytes]
	for rest, number := frames, first; len(rest) > 0; rest, number = rest[b.messageBytes:], number+1 {
		stamp := rest[b.stampAt : b.stampAt+stampBytes]
		binary.BigEndian.PutUint64(stamp, number)
		binary.BigEndian.PutUint64(stamp[8:], scramble(number))
		if b.bodyBytes > stampBytes {
			rest[b.messageBytes-2] = byte(number) // just before the frame's end octet
		}
		if b.filtered {
			putFilterValue(rest[b.filterAt:], number)
		}
	}
	return frames
}

func putFilterValue(dst []byte, number uint64) {
	if number%matchEvery == 0 {
		copy(dst, rareFilterValue)
		return
	}
	dst[copy(dst, "no.")] = '0' + byte(number%commonFilterValues)
}

// bodyChecker checks bodies frame by frame, where they were read.
type bodyChecker struct {
	filler []byte // a body without its stamps
	number uint64 // of the message being checked
}

// check takes the part of a body that starts at the given position.
func (c *bodyChecker) check(part []byte, at int) error {
	if len(part) > len(c.filler)-at {
		return fmt.Errorf("a body frame goes past the body's %d bytes", len(c.filler))
	}
	if at == 0 {
		if len(part) < stampBytes {
			return fmt.Errorf("a body starts with a frame of only %d bytes", len(part))
		}
		c.number = binary.BigEndian.Uint64(part)
		if binary.BigEndian.Uint64(part[8:]) != scramble(c.number) {
			return fmt.Errorf("a body has a damaged stamp: %x", part[:stampBytes])
		}
		part, at = part[stampBytes:], stampBytes
	}
	if len(part) == 0 {
		return nil
	}
	intact := true
	if last := len(part) - 1; at+len(part) == len(c.filler) {
		intact, part = part[last] == byte(c.number), part[:last]
	}
	if !intact || !bytes.Equal(part, c.filler[at:at+len(part)]) {
		return fmt.Errorf("message %d has a damaged body", c.number)
	}
	return nil
}
