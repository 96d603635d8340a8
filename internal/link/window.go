package link

import (
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// The most that is sent and not confirmed. Over a round trip of 300 ms that is
// 27,000 messages or 55 MB a second. A message in flight takes about 300 bytes here.
const (
	maxWindow      = 8192
	maxWindowBytes = 16 << 20
)

// sentMessage is a message that has been handed to the sender.
type sentMessage struct {
	id, offset int64
	// producer is "" if the message went without a sequence number.
	producer             string
	exchange, routingKey string
	bytes, bodyBytes     int64
	// maybeReturned says that it, or one before it, was returned. Its confirm then means nothing.
	maybeReturned bool
}

// window is the messages in flight on one channel, oldest first.
type window struct {
	inFlight []sentMessage
	bytes    int64
	// size starts at one, so that a message which is still refused is not overtaken.
	size int

	// published has the answers to come, in the order of inFlight. The oldest's is
	// moved to answer. (The library's other way to report confirms can show a nack
	// as an ack, if they come out of order.)
	published chan *amqp091.DeferredConfirmation
	answer    *amqp091.DeferredConfirmation
	// oldestSince is when the oldest message last made progress.
	oldestSince time.Time
}

func newWindow() window {
	return window{size: 1, published: make(chan *amqp091.DeferredConfirmation, maxWindow)}
}

func (w *window) add(f sentMessage) {
	if len(w.inFlight) == 0 {
		w.oldestSince = time.Now()
	}
	w.inFlight = append(w.inFlight, f)
	w.bytes += f.bytes
}

// oldestAnswered reports whether the oldest message has its ack or nack, or never will.
func (w *window) oldestAnswered() bool {
	if w.answer == nil {
		select {
		case w.answer = <-w.published:
		default:
			return false
		}
	}
	select {
	case <-w.answer.Done():
		return true
	default:
		return false
	}
}

func (w *window) removeOldest() {
	w.bytes -= w.inFlight[0].bytes
	w.answer, w.oldestSince = nil, time.Now()
	w.inFlight = w.inFlight[1:]
	if len(w.inFlight) == 0 {
		w.inFlight = nil
	}
}

// markReturned marks the message that came back and all after it, and returns the first
// that it marks. A return names no delivery tag, so when in doubt it marks more.
func (w *window) markReturned(returned *amqp091.Return) (first sentMessage) {
	producer, _ := returned.Headers[producerIDHeader].(string)
	offset, _ := returned.Headers[producerSeqHeader].(int64)
	from := 0
	for i, f := range w.inFlight {
		if f.maybeReturned || f.producer == producer && (producer == "" || f.offset == offset) {
			from = i
			break
		}
	}
	for i := from; i < len(w.inFlight) && !w.inFlight[i].maybeReturned; i++ {
		w.inFlight[i].maybeReturned = true
	}
	return w.inFlight[from]
}
