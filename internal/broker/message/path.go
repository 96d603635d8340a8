package message

import (
	"bytes"
	"iter"
	"slices"
	"strconv"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/ranges"
)

const (
	// PathHeader lists the queues that uplinks have taken a message from, the first
	// one first, with spaces between them. See [Hop].
	PathHeader = "x-runnel-path"

	// HopNameLength is ten of rand.Text's characters, or 50 bits. Every forwarded message carries them.
	HopNameLength = 10

	streamSign, classicSign, skippedSign = ":", ".", "-"
	hopBase                              = 36
)

// Hop is one message in one queue. It is written as the name, ":" for a stream or
// "." for a classic queue, the ID in base 36, and "-" and Skipped unless that is zero.
type Hop struct {
	// Name is one that the queue has drawn for itself.
	Name     []byte
	ID       int64
	InStream bool
	// Skipped counts the messages just before it that began their paths elsewhere.
	// It lets the far side keep what it has had of this queue as one range.
	Skipped int64
}

// AppendTo adds the hop to a path.
func (h Hop) AppendTo(path []byte) []byte {
	if len(path) > 0 {
		path = append(path, ' ')
	}
	sign := classicSign
	if h.InStream {
		sign = streamSign
	}
	path = strconv.AppendInt(append(append(path, h.Name...), sign...), h.ID, hopBase)
	if h.Skipped > 0 {
		path = strconv.AppendInt(append(path, skippedSign...), h.Skipped, hopBase)
	}
	return path
}

// PathExtender adds a queue to the paths of the messages that are read from it.
type PathExtender struct {
	// passing is the latest run of messages that began their paths elsewhere.
	passing ranges.Range
}

// Extend returns a path with a hop at its end, whose Skipped it fills in.
func (e *PathExtender) Extend(path []byte, here Hop) []byte {
	if e.passing.To != here.ID {
		e.passing = ranges.Range{From: here.ID, To: here.ID}
	}
	if len(path) > 0 {
		e.passing.To++
	} else {
		here.Skipped = e.passing.Len()
	}
	return here.AppendTo(slices.Clip(path))
}

func parseHop(text []byte) (h Hop, ok bool) {
	if len(text) <= HopNameLength {
		return h, false
	}
	sign := string(text[HopNameLength : HopNameLength+1])
	id, skipped, hasSkipped := bytes.Cut(text[HopNameLength+1:], []byte(skippedSign))
	h.Name, h.InStream = text[:HopNameLength], sign == streamSign
	h.ID, ok = parseHopNumber(id)
	if ok && hasSkipped {
		h.Skipped, ok = parseHopNumber(skipped)
	}
	return h, ok && (h.InStream || sign == classicSign)
}

func parseHopNumber(text []byte) (int64, bool) {
	n, err := strconv.ParseUint(string(text), hopBase, 62)
	return int64(n), err == nil
}

// Path borrows the value of [PathHeader].
func Path(headers amqp.Table) []byte {
	path, _ := args.Lookup(headers, PathHeader).Value.Bytes()
	return path
}

// Hops passes over what is not a hop.
func Hops(path []byte) iter.Seq[Hop] {
	return func(yield func(Hop) bool) {
		for rest := path; len(rest) > 0; {
			var text []byte
			text, rest, _ = bytes.Cut(rest, []byte{' '})
			if h, ok := parseHop(text); ok && !yield(h) {
				return
			}
		}
	}
}

// Ends returns a path's first and last hops, and how many it has.
func Ends(path []byte) (first, last Hop, count int) {
	for h := range Hops(path) {
		if count == 0 {
			first = h
		}
		last = h
		count++
	}
	return first, last, count
}

// IsOfOneHop reports whether a header is one that each link sets anew, or drops.
func IsOfOneHop(name []byte) bool {
	switch string(name) {
	case PathHeader, DeliveredByHeader, headerProducerID, headerProducerSeq:
		return true
	}
	return false
}

// DropPath makes a routed message a new one to uplinks. A program that publishes
// a message with another's headers means it to arrive, wherever that one has been.
func (m *Message) DropPath() {
	m.Header = withoutHeaders(m.Header, PathHeader)
}
