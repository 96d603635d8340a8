package broker

import (
	"time"

	"runnel/amqp"
	"runnel/internal/units"
)

const (
	argQueueType      = "x-queue-type"
	argMaxAge         = "x-max-age"
	argMaxLength      = "x-max-length"
	argMaxLengthBytes = "x-max-length-bytes"
	argSegmentBytes   = "x-stream-max-segment-size-bytes"

	typeStream = "stream"

	// maxArgumentsBytes bounds what one declare makes the broker keep.
	maxArgumentsBytes = 16 << 10
	maxSegmentBytes   = 1 << 30
	unset             = -1
)

// notForStreams are the arguments that make sense only where reading removes messages.
var notForStreams = [...]string{
	"x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy",
	"x-expires", "x-overflow", "x-delivery-limit", "x-max-priority",
}

// settings are the arguments of a queue that mean something to the broker. A
// number that was not given is unset.
type settings struct {
	queueType      string
	maxAge         time.Duration
	maxLength      int64
	maxLengthBytes int64
	segmentBytes   int64
}

func parseSettings(arguments amqp.Table) (settings, error) {
	var s settings
	if len(arguments) > maxArgumentsBytes {
		return s, refusal("the arguments take %d bytes; the limit is %d", len(arguments), maxArgumentsBytes)
	}
	if arg := lookup(arguments, argQueueType); arg.given() {
		var ok bool
		if s.queueType, ok = arg.text(); !ok {
			return s, arg.refuse(`"stream"`)
		}
	}
	for _, number := range [...]struct {
		name   string
		lowest int64
		into   *int64
	}{
		{argMaxLength, 0, &s.maxLength},
		{argMaxLengthBytes, 0, &s.maxLengthBytes},
		{argSegmentBytes, 1, &s.segmentBytes},
	} {
		var err error
		if *number.into, err = lookup(arguments, number.name).atLeast(number.lowest); err != nil {
			return s, err
		}
	}
	if arg := lookup(arguments, argMaxAge); arg.given() {
		text, _ := arg.text()
		var err error
		if s.maxAge, err = units.ParseAge(text); err != nil {
			return s, arg.refuse(`a whole number above 0 and a unit (Y, M, D, h, m or s), such as "7D"`)
		}
	}
	return s, nil
}

// atLeast reads a number with a lower bound, or unset.
func (a argument) atLeast(lowest int64) (int64, error) {
	if !a.given() {
		return unset, nil
	}
	n, ok := a.number()
	if !ok || n < lowest {
		return 0, refusal("%s is %s; it must be a whole number, %d or more", a.name, a.value, lowest)
	}
	return n, nil
}

// checkStream refuses what a stream cannot be.
func checkStream(declare *amqp.QueueDeclare) error {
	switch {
	case !declare.Durable:
		return refusal("durable is false; a stream must be durable")
	case declare.Exclusive:
		return refusal("exclusive is true; a stream must not be exclusive")
	case declare.AutoDelete:
		return refusal("auto-delete is true; a stream must not be auto-delete")
	case declare.Queue == "":
		return refusal("the queue name is empty; a stream must have a name")
	}
	for _, name := range notForStreams {
		if arg := lookup(declare.Arguments, name); arg.given() {
			return arg.refuse("left out for a stream, which is limited by x-max-age, x-max-length or x-max-length-bytes")
		}
	}
	return nil
}

// difference returns the first argument in which two queues' settings differ, or "".
func (s *settings) difference(other *settings) string {
	switch {
	case s.queueType != other.queueType:
		return argQueueType
	case s.maxAge != other.maxAge:
		return argMaxAge
	case s.maxLength != other.maxLength:
		return argMaxLength
	case s.maxLengthBytes != other.maxLengthBytes:
		return argMaxLengthBytes
	case s.segmentBytes != other.segmentBytes:
		return argSegmentBytes
	}
	return ""
}
