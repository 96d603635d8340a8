package link

import (
	"time"

	"runnel/internal/broker/uplink"
)

// The most that is sent and not confirmed. Over a round trip of 300 ms that is
// 27,000 messages or 55 MB a second. A message in flight takes about 200 bytes here.
const (
	maxWindow      = 8192
	maxWindowBytes = 16 << 20

	// leastWireBytes is about what plain frames add to a message.
	leastWireBytes = 100
)

// sentMessage is a message that has been handed to the carrier.
type sentMessage struct {
	id, offset int64
	// producer is "" if the message went without a sequence number.
	producer             string
	exchange, routingKey string
	bytes, bodyBytes     int64
	// writtenWith is the size of the write that it was part of, all of which may have to arrive before its confirm.
	writtenWith int64
	verdict     verdict
	// what words a verdict that refuses it.
	what string
	// maybeReturned says that it, or one before it, was returned. Its confirm then means nothing.
	maybeReturned bool
}

func newSentMessage(m *uplink.Outgoing) sentMessage {
	f := sentMessage{
		id: m.ID, offset: m.Offset, exchange: m.Exchange, routingKey: m.RoutingKey,
		bodyBytes: int64(len(m.Body)), bytes: int64(len(m.Body) + len(m.Properties) + leastWireBytes),
	}
	if m.InSequence {
		f.producer = m.Producer
	}
	return f
}

// window is the messages in flight in one transfer, oldest first.
type window struct {
	inFlight []sentMessage
	bytes    int64
	// size starts at one, so that a message which is still refused is not overtaken.
	size int
	// removed counts the messages before the oldest, whose number is one more.
	removed int64
	// oldestSince is when the oldest message last made progress.
	oldestSince time.Time
}

func (w *window) add(f *sentMessage) {
	if len(w.inFlight) == 0 {
		w.oldestSince = time.Now()
	}
	w.inFlight = append(w.inFlight, *f)
	w.bytes += f.bytes
}

// added is the number of the newest message.
func (w *window) added() int64 { return w.removed + int64(len(w.inFlight)) }

// between returns those of the messages with such numbers that are in flight.
func (w *window) between(first, last int64) []sentMessage {
	first, last = max(first, w.removed+1), min(last, w.added())
	if first > last {
		return nil
	}
	return w.inFlight[first-w.removed-1 : last-w.removed]
}

func (w *window) note(a *answer) {
	answered := w.between(a.first, a.last)
	for i := range answered {
		if f := &answered[i]; f.verdict == unanswered {
			f.verdict, f.what = a.verdict, a.what
		}
	}
}

func (w *window) removeOldest() {
	w.bytes -= w.inFlight[0].bytes
	w.removed++
	w.inFlight = w.inFlight[1:]
	if len(w.inFlight) == 0 {
		w.inFlight = nil
	}
}

// markReturned marks the message that came back and all after it, and returns the first
// that it marks. A return names no delivery tag, so when in doubt it marks more.
func (w *window) markReturned(r *returned) (first sentMessage, isCertain bool) {
	from := 0
	for i := range w.inFlight {
		if f := &w.inFlight[i]; f.maybeReturned || f.producer == r.producer && (r.producer == "" || f.offset == r.offset) {
			from = i
			break
		}
	}
	for i := from; i < len(w.inFlight) && !w.inFlight[i].maybeReturned; i++ {
		w.inFlight[i].maybeReturned = true
	}
	first = w.inFlight[from]
	return first, len(w.inFlight) == 1 || r.producer != "" && first.producer == r.producer && first.offset == r.offset
}
