package broker

import (
	"bytes"
	"iter"
	"strconv"

	"runnel/amqp"
)

const (
	// PathHeader lists the queues that uplinks have taken a message from, the first
	// one first, with spaces between them. See [hop].
	PathHeader = "x-runnel-path"
	// UplinkProperty is the client property by which an uplink makes itself known.
	// Its value is [Source.Name].
	UplinkProperty = "runnel_uplink"

	// maxHops bounds the header.
	maxHops = 64

	streamSign, classicSign, skippedSign = ":", ".", "-"
	hopBase                              = 36
)

// hop is one message in one queue. It is written as the name, ":" for a stream or
// "." for a classic queue, the ID in base 36, and "-" and skipped unless that is zero.
type hop struct {
	// name is from the queue's [originRecord].
	name     []byte
	id       int64
	inStream bool
	// skipped counts the messages just before it that began their paths elsewhere.
	// It lets the far side keep what it has had of this queue as one range.
	skipped int64
}

func (h hop) appendTo(path []byte) []byte {
	if len(path) > 0 {
		path = append(path, ' ')
	}
	sign := classicSign
	if h.inStream {
		sign = streamSign
	}
	path = strconv.AppendInt(append(append(path, h.name...), sign...), h.id, hopBase)
	if h.skipped > 0 {
		path = strconv.AppendInt(append(path, skippedSign...), h.skipped, hopBase)
	}
	return path
}

func parseHop(text []byte) (h hop, ok bool) {
	if len(text) <= runNameLength {
		return h, false
	}
	sign := string(text[runNameLength : runNameLength+1])
	id, skipped, hasSkipped := bytes.Cut(text[runNameLength+1:], []byte(skippedSign))
	h.name, h.inStream = text[:runNameLength], sign == streamSign
	h.id, ok = parseHopNumber(id)
	if ok && hasSkipped {
		h.skipped, ok = parseHopNumber(skipped)
	}
	return h, ok && (h.inStream || sign == classicSign)
}

func parseHopNumber(text []byte) (int64, bool) {
	n, err := strconv.ParseUint(string(text), hopBase, 62)
	return int64(n), err == nil
}

// pathOf borrows from the headers.
func pathOf(headers amqp.Table) []byte {
	path, _ := lookup(headers, PathHeader).value.Bytes()
	return path
}

// hopsOf passes over what is not a hop.
func hopsOf(path []byte) iter.Seq[hop] {
	return func(yield func(hop) bool) {
		for rest := path; len(rest) > 0; {
			var text []byte
			text, rest, _ = bytes.Cut(rest, []byte{' '})
			if h, ok := parseHop(text); ok && !yield(h) {
				return
			}
		}
	}
}

// endsOf returns a path's first and last hops, and how many it has.
func endsOf(path []byte) (first, last hop, count int) {
	for h := range hopsOf(path) {
		if count == 0 {
			first = h
		}
		last = h
		count++
	}
	return first, last, count
}

// DropPath makes a routed message a new one to uplinks. A program that publishes
// a message with another's headers means it to arrive, wherever that one has been.
func (m *Message) DropPath() {
	properties, _ := amqp.Properties(m.Header).Decode() // they were validated
	properties.Headers = without(properties.Headers, PathHeader)
	m.Header = properties.Append(nil)
}
