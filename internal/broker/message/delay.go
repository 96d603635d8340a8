package message

import (
	"math"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/storage/seglog"
)

const headerDelay = "x-delay"

// DelayMillis returns how long a delayed exchange holds a message, which is 0 if not at all.
// The error is for a header that gives no usable time.
func DelayMillis(properties []byte) (int64, error) {
	header := args.Lookup(Headers(properties), headerDelay)
	millis, ok := header.Value.Int()
	switch f, isFraction := header.Value.Float(); {
	case ok || !header.Given():
		ok = true
	case isFraction:
		millis, ok = int64(math.Ceil(max(f, 0))), f <= MaxTTLMillis
	default:
		millis, ok = header.Number()
	}
	if !ok || millis > MaxTTLMillis {
		header.Name = "the header " + headerDelay
		return 0, header.Refuse("a number of milliseconds, up to ten years")
	}
	return max(millis, 0), nil
}

// Released makes the message that a delayed exchange passes on, but for its body. As in
// RabbitMQ its delay is negated, so that no exchange holds it again.
func Released(stored *seglog.Record) (m Message, trail Trail) {
	properties, headers := amqp.Properties(stored.Header), Headers(stored.Header)
	trail = trailOf(headers)
	if args.Lookup(headers, headerTrail).Given() {
		properties = withoutHeaders(properties, headerTrail)
	}
	millis, _ := DelayMillis(properties) // it was checked
	negated := amqp.Int64(-millis)
	if millis <= math.MaxInt32 {
		negated = amqp.Int32(int32(-millis))
	}
	m.Header, _ = properties.AppendWithHeader(nil, headerDelay, negated)
	m.Exchange, m.Key = slices.Clone(stored.Exchange), slices.Clone(stored.Key)
	_ = m.read(new(amqp.Properties(m.Header).Envelope())) // it passed when it was published
	m.HasCopies = m.HasCopies && !trail.rekeyed
	// Messages are due in any order, so most would be taken for repeats.
	m.HasProducer, m.Died = false, LastDeathQueue(headers) != nil
	return m, trail
}
