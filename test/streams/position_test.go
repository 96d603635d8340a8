package streams

import (
	"fmt"
	"math"
	"regexp"
	"testing"
	"time"

	"runnel/test/harness"
)

func TestConsumerStartsAtItsOffset(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	const count, next = 10, 11
	for _, test := range []struct {
		name  string
		args  table
		first int
	}{
		{"absent", nil, 1},
		{"null", harness.From(nil), 1},
		{"first", harness.From("first"), 1},
		{"last of one segment", harness.From("last"), 1},
		{"next", harness.From("next"), next},
		{"zero", harness.From(0), 1},
		{"one", harness.From(1), 1},
		{"the newest", harness.From(count), count},
		{"just past the end", harness.From(next), next},
		{"far past the end", harness.From(500), next},
		{"the largest number", harness.From(int64(math.MaxInt64)), next},
		{"minus one", harness.From(-1), count},
		{"minus three", harness.From(-3), 8},
		{"minus all", harness.From(-count), 1},
		{"minus more than there are", harness.From(-500), 1},
		{"the smallest number", harness.From(int64(math.MinInt64)), 1},
		{"int8", harness.From(int8(7)), 7},
		{"negative int8", harness.From(int8(-2)), 9},
		{"uint8", harness.From(uint8(7)), 7},
		{"uint8 with its top bit set", harness.From(uint8(254)), next},
		{"int16", harness.From(int16(7)), 7},
		{"uint16", harness.From(uint16(7)), 7},
		{"int32", harness.From(int32(7)), 7},
		{"uint32", harness.From(uint32(7)), 7},
		{"int64", harness.From(int64(7)), 7},
		{"float32", harness.From(float32(7)), 7},
		{"float64", harness.From(7.0), 7},
		{"negative float64", harness.From(-2.0), 9},
		{"digits", harness.From("7"), 7},
		{"timestamp in 1970", harness.From(time.Unix(0, 0)), 1},
		{"timestamp in the past", harness.From(time.Now().Add(-time.Hour)), 1},
		{"timestamp in the future", harness.From(time.Now().Add(time.Hour)), next},
		{"seconds ago", harness.From("900s"), 1},
		{"minutes ago", harness.From("15m"), 1},
		{"hours ago", harness.From("1h"), 1},
		{"days ago", harness.From("7D"), 1},
		{"months ago", harness.From("1M"), 1},
		{"years ago, before 1970", harness.From("99Y"), 1},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			s := b.NewStream(t, nil)
			s.Publish(count)
			s.Consume("", test.args).ExpectRest(test.first)
		})
	}
}

func TestEveryPositionOfAnEmptyStreamIsItsFirstMessage(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	var consumers []*harness.Consumer
	for _, position := range []any{nil, "first", "last", "next", 0, 5, -5, time.Now(), "1h"} {
		consumers = append(consumers, s.Consume("", harness.From(position)))
	}
	s.Publish(2)
	for _, c := range consumers {
		c.Expect(1, 2)
	}
}

func TestEveryOffsetCanBeFoundAcrossSegments(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, harness.WithSmallSegments(nil))
	const count = 50
	s.PublishSized(count, harness.KiB)
	check := func() {
		c := b.Connect(t).Prefetch(1)
		for offset := 1; offset <= count; offset++ {
			c.ConsumeStream(s, "", harness.From(offset)).Expect(offset)
			c.ConsumeStream(s, "", harness.From(-offset)).Expect(count + 1 - offset)
		}
	}
	check()
	b.Restart()
	check()
}

func TestLastIsTheStartOfTheNewestSegmentWithMessages(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, harness.WithSmallSegments(nil))
		s.PublishSized(40, harness.KiB)
		first := b.NewestSegment().FirstOffset
		if first == 1 {
			t.Fatal("the messages did not fill a segment")
		}
		s.Consume("", harness.From("last")).ExpectRange(first, 40)
		restart() // which may open a new, empty segment
		s.Consume("", harness.From("last")).ExpectRest(first)
	})
}

func TestPositionsBeforeTheOldestMessageStartThere(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, harness.WithSmallSegments(table{"x-max-length": 20}))
	s.PublishSized(100, harness.KiB)
	s.AwaitCount(20, 20+harness.PerSmallSegment)
	oldest := s.Published - s.Inspect().Messages + 1
	for _, position := range []any{nil, "first", 0, 1, oldest - 1, oldest, -100, time.Unix(1, 0), "1h"} {
		s.Consume("", harness.From(position)).ExpectRange(oldest, 100)
	}
}

func TestTimestampStartsAtTheFirstArrivalInThatSecond(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, harness.WithSmallSegments(nil))
		// What counts is arrival, so the timestamp properties point the wrong way.
		s.PublishSized(20, harness.KiB)
		s.Send(message{Timestamp: time.Now().Add(time.Hour)})
		second := time.Now().Truncate(time.Second).Add(time.Second)
		time.Sleep(time.Until(second))
		s.Send(message{Timestamp: time.Now().Add(-time.Hour)})
		s.PublishSized(20, harness.KiB)

		s.Consume("", harness.From(second)).ExpectRest(22)
		restart()
		s.Consume("", harness.From(second)).ExpectRest(22)
	})
}

func TestAgeStartsThatLongAgo(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.Publish(3)
	quietFrom := time.Now()
	const quiet = 4 * time.Second
	time.Sleep(quiet)
	s.Publish(3)

	// The age has to end in the quiet spell, in a later second than it began.
	// It only does if the broker reads its clock soon after the test has.
	eventually(t, "a consume that is answered promptly", func() bool {
		age := (time.Since(quietFrom) - time.Second).Truncate(time.Second)
		c := s.Consume("", harness.From(fmt.Sprintf("%.0fs", age.Seconds())))
		if time.Since(quietFrom)-age >= quiet {
			return false
		}
		c.ExpectRest(4)
		return true
	})
}

func TestInvalidOffsetIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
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
		harness.Parallel(t, test.name, func(t *testing.T) {
			b.NewStream(t, nil).ExpectConsumeRefused("", harness.From(test.value),
				harness.OffsetKey, regexp.QuoteMeta(test.shown), "first", "last", "next", "timestamp")
		})
	}
}

func TestTimestampInMillisecondsIsRefused(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.ExpectConsumeRefused("", harness.From(time.Unix(1737376496000, 0)), harness.OffsetKey, "1737376496000", "seconds")
}

func TestOffsetThatLooksLikeAUnixTimeGetsAHint(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(3)
	now := time.Now().Unix()
	s.Consume("", harness.From(now)).ExpectNoMore()
	b.AwaitLine(t, s.Name, fmt.Sprint(now), "timestamp")
}
