package test

import (
	"fmt"
	"math"
	"regexp"
	"testing"
	"time"
)

func TestConsumerStartsAtItsOffset(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	const count, next = 10, 11
	for _, test := range []struct {
		name  string
		args  table
		first int
	}{
		{"absent", nil, 1},
		{"null", from(nil), 1},
		{"first", from("first"), 1},
		{"last of one segment", from("last"), 1},
		{"next", from("next"), next},
		{"zero", from(0), 1},
		{"one", from(1), 1},
		{"the newest", from(count), count},
		{"just past the end", from(next), next},
		{"far past the end", from(500), next},
		{"the largest number", from(int64(math.MaxInt64)), next},
		{"minus one", from(-1), count},
		{"minus three", from(-3), 8},
		{"minus all", from(-count), 1},
		{"minus more than there are", from(-500), 1},
		{"the smallest number", from(int64(math.MinInt64)), 1},
		{"int8", from(int8(7)), 7},
		{"negative int8", from(int8(-2)), 9},
		{"uint8", from(uint8(7)), 7},
		{"uint8 with its top bit set", from(uint8(254)), next},
		{"int16", from(int16(7)), 7},
		{"uint16", from(uint16(7)), 7},
		{"int32", from(int32(7)), 7},
		{"uint32", from(uint32(7)), 7},
		{"int64", from(int64(7)), 7},
		{"float32", from(float32(7)), 7},
		{"float64", from(7.0), 7},
		{"negative float64", from(-2.0), 9},
		{"digits", from("7"), 7},
		{"timestamp in 1970", from(time.Unix(0, 0)), 1},
		{"timestamp in the past", from(time.Now().Add(-time.Hour)), 1},
		{"timestamp in the future", from(time.Now().Add(time.Hour)), next},
		{"seconds ago", from("900s"), 1},
		{"minutes ago", from("15m"), 1},
		{"hours ago", from("1h"), 1},
		{"days ago", from("7D"), 1},
		{"months ago", from("1M"), 1},
		{"years ago, before 1970", from("99Y"), 1},
	} {
		parallel(t, test.name, func(t *testing.T) {
			s := b.newStream(t, nil)
			s.publish(count)
			s.consume("", test.args).expectRest(test.first)
		})
	}
}

func TestEveryPositionOfAnEmptyStreamIsItsFirstMessage(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	var consumers []*consumer
	for _, position := range []any{nil, "first", "last", "next", 0, 5, -5, time.Now(), "1h"} {
		consumers = append(consumers, s.consume("", from(position)))
	}
	s.publish(2)
	for _, c := range consumers {
		c.expect(1, 2)
	}
}

func TestEveryOffsetCanBeFoundAcrossSegments(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, withSmallSegments(nil))
	const count = 50
	s.publishSized(count, kib)
	check := func() {
		c := b.connect(t).prefetch(1)
		for offset := 1; offset <= count; offset++ {
			c.consume(s, "", from(offset)).expect(offset)
			c.consume(s, "", from(-offset)).expect(count + 1 - offset)
		}
	}
	check()
	b.restart()
	check()
}

func TestLastIsTheStartOfTheNewestSegmentWithMessages(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, withSmallSegments(nil))
		s.publishSized(40, kib)
		first := b.newestSegment().firstOffset
		if first == 1 {
			t.Fatal("the messages did not fill a segment")
		}
		s.consume("", from("last")).expectRange(first, 40)
		restart() // which may open a new, empty segment
		s.consume("", from("last")).expectRest(first)
	})
}

func TestPositionsBeforeTheOldestMessageStartThere(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, withSmallSegments(table{"x-max-length": 20}))
	s.publishSized(100, kib)
	s.awaitCount(20, 20+perSmallSegment)
	oldest := s.published - s.inspect().Messages + 1
	for _, position := range []any{nil, "first", 0, 1, oldest - 1, oldest, -100, time.Unix(1, 0), "1h"} {
		s.consume("", from(position)).expectRange(oldest, 100)
	}
}

func TestTimestampStartsAtTheFirstArrivalInThatSecond(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, withSmallSegments(nil))
		// What counts is arrival, so the timestamp properties point the wrong way.
		s.publishSized(20, kib)
		s.send(message{Timestamp: time.Now().Add(time.Hour)})
		second := time.Now().Truncate(time.Second).Add(time.Second)
		time.Sleep(time.Until(second))
		s.send(message{Timestamp: time.Now().Add(-time.Hour)})
		s.publishSized(20, kib)

		s.consume("", from(second)).expectRest(22)
		restart()
		s.consume("", from(second)).expectRest(22)
	})
}

func TestAgeStartsThatLongAgo(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.publish(3)
	quietFrom := time.Now()
	const quiet = 4 * time.Second
	time.Sleep(quiet)
	s.publish(3)

	// The age has to end in the quiet spell, in a later second than it began.
	// It only does if the broker reads its clock soon after the test has.
	eventually(t, "a consume that is answered promptly", func() bool {
		age := (time.Since(quietFrom) - time.Second).Truncate(time.Second)
		c := s.consume("", from(fmt.Sprintf("%.0fs", age.Seconds())))
		if time.Since(quietFrom)-age >= quiet {
			return false
		}
		c.expectRest(4)
		return true
	})
}

func TestInvalidOffsetIsRefused(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for _, test := range []struct {
		name  string
		value any
		shown string
	}{
		{"unknown word", "newest", "newest"},
		{"wrong case", "FIRST", "FIRST"},
		{"empty", "", `""`},
		{"fraction", 2.5, "2.5"},
		{"fraction as text", "2.5", "2.5"},
		{"not a number", math.NaN(), "NaN"},
		{"infinity", math.Inf(1), "Inf"},
		{"too many digits", "99999999999999999999", "99999999999999999999"},
		{"unknown unit", "3w", "3w"},
		{"date as text", "2025-01-20", "2025-01-20"},
		{"boolean", true, "true"},
		{"array", []any{1}, ""},
		{"table", table{"offset": 1}, ""},
	} {
		parallel(t, test.name, func(t *testing.T) {
			b.newStream(t, nil).expectConsumeRefused("", from(test.value),
				offsetKey, regexp.QuoteMeta(test.shown), "first", "last", "next", "timestamp")
		})
	}
}

func TestTimestampInMillisecondsIsRefused(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.expectConsumeRefused("", from(time.Unix(1737376496000, 0)), offsetKey, "1737376496000", "seconds")
}

func TestOffsetThatLooksLikeAUnixTimeGetsAHint(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(3)
	now := time.Now().Unix()
	s.consume("", from(now)).expectNoMore()
	b.awaitLine(t, s.name, fmt.Sprint(now), "timestamp")
}
