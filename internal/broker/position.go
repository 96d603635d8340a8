package broker

import (
	"time"

	"runnel/amqp"
	"runnel/internal/units"
)

const (
	argOffset = "x-stream-offset"
	// OffsetHeader is the header that gives a stream delivery's offset.
	OffsetHeader = argOffset

	// maxTimestamp is the year 5138 in seconds, but 1973 in milliseconds.
	maxTimestamp = 100_000_000_000
	// earliestLikelyTime is 2001 in seconds. Few streams reach such an offset.
	earliestLikelyTime = 1_000_000_000
)

type positionKind int

const (
	atFirst positionKind = iota
	atLast
	atNext
	atOffset    // value
	beforeEnd   // value messages
	atTimestamp // value, in seconds
	atAge       // value, as a time.Duration
)

// position is where a consumer asks to start.
type position struct {
	kind  positionKind
	value int64
}

func parsePosition(arg argument) (position, error) {
	if !arg.given() {
		return position{kind: atFirst}, nil
	}
	if seconds, ok := arg.value.Timestamp(); ok {
		if seconds >= maxTimestamp {
			return position{}, arg.refuse("a timestamp in seconds, and this one looks like milliseconds")
		}
		return position{atTimestamp, max(seconds, -maxTimestamp)}, nil
	}
	if n, ok := arg.number(); ok {
		if n < 0 {
			return position{beforeEnd, -max(n, -1<<62)}, nil
		}
		return position{atOffset, n}, nil
	}
	text, _ := arg.text()
	switch text {
	case "first":
		return position{kind: atFirst}, nil
	case "last":
		return position{kind: atLast}, nil
	case "next":
		return position{kind: atNext}, nil
	}
	if age, err := units.ParseAge(text); err == nil {
		return position{atAge, int64(age)}, nil
	}
	return position{}, arg.refuse(`"first", "last", "next", a whole number, a timestamp, or an age such as "1h"`)
}

// resolve returns the offset at which a position lies now.
func (s *stream) resolve(p position) (int64, error) {
	stats := s.log.Stats()
	var offset int64
	var err error
	switch p.kind {
	case atFirst:
		offset = stats.Start
	case atLast:
		offset = s.log.NewestSegment()
	case atNext:
		offset = stats.Next
	case atOffset:
		if p.value > stats.Next && p.value >= earliestLikelyTime {
			s.logger().Warn("a consumer's x-stream-offset is past the end and looks like a Unix time, so it starts at the next message; "+
				"to start at a time, send the AMQP timestamp type (a Date or datetime), in seconds", "offset", p.value)
		}
		offset = min(max(p.value, stats.Start), stats.Next)
	case beforeEnd:
		offset, err = s.log.Last(p.value)
	case atTimestamp:
		offset, err = s.log.AtTime(p.value * 1000)
	case atAge:
		now, _ := s.broker.clock.Now()
		offset, err = s.log.AtTime((now - time.Duration(p.value).Milliseconds()) / 1000 * 1000)
	}
	if err != nil {
		s.reportFailure("find a consumer's start", err)
		return 0, amqp.Errorf(amqp.InternalError, "could not read queue %s: %s", quoted(s.name), cause(err))
	}
	return offset, nil
}
