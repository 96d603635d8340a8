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

// flight is a message that has been handed to the sender.
type flight struct {
	id, offset int64
	// producer is "" if the message went without a sequence number.
	producer             string
	exchange, routingKey string
	bytes, bodyBytes     int64
	// doubted says that it, or one before it, was returned. Its confirm then means nothing.
	doubted bool
}

// window is the messages in flight on one channel, oldest first.
type window struct {
	flights []flight
	bytes   int64
	// size starts at one, so that a message which is still refused is not overtaken.
	size int

	// published has the answers to come, in the order of flights. The oldest's is
	// moved to answer. (The library's other way to report confirms can show a nack
	// as an ack, if they come out of order.)
	published chan *amqp091.DeferredConfirmation
	answer    *amqp091.DeferredConfirmation
	// oldestSince is when the oldest flight last made progress.
	oldestSince time.Time
}

func newWindow() window {
	return window{size: 1, published: make(chan *amqp091.DeferredConfirmation, maxWindow)}
}

func (w *window) add(f flight) {
	if len(w.flights) == 0 {
		w.oldestSince = time.Now()
	}
	w.flights = append(w.flights, f)
	w.bytes += f.bytes
}

// oldestAnswered reports whether the oldest flight has its ack or nack, or never will.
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
	w.bytes -= w.flights[0].bytes
	w.answer, w.oldestSince = nil, time.Now()
	w.flights = w.flights[1:]
	if len(w.flights) == 0 {
		w.flights = nil
	}
}

// doubt marks the flight that came back and all after it, and returns the first
// that it marks. A return names no delivery tag, so when in doubt it marks more.
func (w *window) doubt(returned *amqp091.Return) (first flight) {
	producer, _ := returned.Headers[producerIDHeader].(string)
	offset, _ := returned.Headers[producerSeqHeader].(int64)
	from := 0
	for i, f := range w.flights {
		if f.doubted || f.producer == producer && (producer == "" || f.offset == offset) {
			from = i
			break
		}
	}
	for i := from; i < len(w.flights) && !w.flights[i].doubted; i++ {
		w.flights[i].doubted = true
	}
	return w.flights[from]
}
