package test

import (
	"slices"
	"testing"
	"time"
)

func TestMaxLengthKeepsThatManyAndAtMostOneSegmentMore(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	const limit = 40
	s := b.newStream(t, withSmallSegments(table{"x-max-length": limit}))
	for s.published < 150 {
		s.publishSized(7, kib)
		s.awaitCount(min(limit, s.published), limit+perSmallSegment)
	}

	eventually(t, "the oldest segment to start with the oldest message", func() bool {
		return b.segments()[0].firstOffset == s.oldest()
	})
	s.consume("", from("first")).expectRange(s.oldest(), s.published)
}

func TestMaxLengthBytesKeepsThatMuchAndAtMostOneSegmentMore(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	const limit = 50 * kib
	s := b.newStream(t, withSmallSegments(table{"x-max-length-bytes": limit}))
	s.publishSized(limit/kib, kib)
	const mostStoredBytes = kib + 64 // a body, its properties and the framing
	for s.published < 150 {
		s.publishSized(7, kib)
		s.awaitCount(limit/mostStoredBytes, (limit+smallSegmentBytes)/kib)
	}
	// The newest file may have room set aside beyond what it holds.
	eventually(t, "the space to be freed", func() bool { return b.segmentBytes() <= limit+2*smallSegmentBytes })
	s.consume("", from("first")).expectRange(s.oldest(), s.published)
}

func TestTheTightestLimitWins(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	loose := withSmallSegments(table{"x-max-age": "1Y", "x-max-length": 1000, "x-max-length-bytes": mib})
	for _, test := range []struct {
		argument    string
		value       any
		least, most int
	}{
		{"x-max-length", 20, 20, 20 + perSmallSegment},
		{"x-max-length-bytes", 20 * kib, 15, 20 + perSmallSegment},
		{"x-max-age", "1s", 0, 0},
	} {
		parallel(t, test.argument, func(t *testing.T) {
			s := b.newStream(t, with(loose, test.argument, test.value))
			s.publishSized(100, kib)
			s.awaitCount(test.least, test.most)
		})
	}
}

func TestQuietStreamExpiresEntirely(t *testing.T) {
	t.Parallel()
	for name, count := range map[string]int{"part of a segment": 3, "several segments": 50} {
		parallel(t, name, func(t *testing.T) {
			b := startBroker(t)
			s := b.newStream(t, withSmallSegments(table{"x-max-age": "2s"}))
			start := time.Now()
			s.publishSized(count, kib)
			eventually(t, "a message to expire", func() bool { return s.inspect().Messages < count })
			if age := time.Since(start); age < 2*time.Second {
				t.Errorf("a message expired when it was at most %v old", age)
			}
			s.awaitCount(0, 0)
			eventually(t, "the space to be freed", func() bool { return b.segmentBytes() < kib })

			// With no message left, something else must remember the offsets.
			b.restart()
			s.consume("", from("first")).expectNoMore()
		})
	}
}

func TestTrickleDoesNotKeepOldMessagesAlive(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, table{"x-max-age": "2s"})
	// At this rate the first segment would take hours to fill.
	eventually(t, "the first message to expire", func() bool {
		s.publish(1)
		time.Sleep(100 * time.Millisecond)
		return s.inspect().Messages < s.published
	})
}

func TestRestartDoesNotAgeMessages(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, withSmallSegments(table{"x-max-age": "1h"}))
		s.publishSized(50, kib)
		restart()
		// When this one has expired, the timer has had its chance at the other.
		witness := b.newStream(t, table{"x-max-age": "1s"})
		witness.publish(1)
		witness.awaitCount(0, 0)
		s.consume("", from("first")).expectRest(1)
	})
}

func TestRestartDoesNotMakeMessagesYoungAgain(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	const maxAge = 4 * time.Second
	s := b.newStream(t, table{"x-max-age": "4s"})
	s.publish(3)
	// No run lasts as long as the limit, so only an age that adds up can reach it.
	eventually(t, "the messages to expire", func() bool {
		b.restart()
		time.Sleep(maxAge / 2)
		return s.inspect().Messages == 0
	})
}

func TestLimitsSurviveARestart(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, withSmallSegments(table{"x-max-length": 20}))
		s.publishSized(10, kib)
		restart()
		s.publishSized(90, kib)
		s.awaitCount(20, 20+perSmallSegment)
	})
}

func TestRetentionDefaultsByNamePattern(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.configure(`
[storage]
segment_size = "16KiB"

[[streams.defaults]]
pattern = "sensors.raw.*"
max_length_bytes = "50KiB"

[[streams.defaults]]
pattern = "sensors.*"
max_length = 20

[[streams.defaults]]
pattern = "debug-?"
max_age = "1s"
`)
	b.start()
	for _, test := range []struct {
		name        string
		args        table
		least, most int
	}{
		{"sensors.north", nil, 20, 20 + perSmallSegment},
		{"sensors.raw.north", nil, 45, 50 + perSmallSegment},
		{"sensors.with-its-own-limit", table{"x-max-length": 60}, 60, 60 + perSmallSegment},
		{"sensors.with-another-limit", table{"x-max-age": "1h"}, 20, 20 + perSmallSegment},
		{"debug-1", nil, 0, 0},
		{"orders", nil, 100, 100},
	} {
		parallel(t, test.name, func(t *testing.T) {
			s := b.declareStream(t, test.name, test.args)
			s.publishSized(100, kib)
			s.awaitCount(test.least, test.most)
			// A default is not an argument, so the program's declare still matches.
			must(t, b.connect(t).declare(test.name, test.args))
		})
	}
}

func TestNewRetentionDefaultsApplyToExistingStreams(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, withSmallSegments(nil))
	s.publishSized(100, kib)
	b.configure("[[streams.defaults]]\npattern = \"*\"\nmax_length = 20\n")
	b.restart()
	s.awaitCount(20, 20+perSmallSegment)
}

func TestConsumerOvertakenByRetentionGoesOnFromTheOldest(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, withSmallSegments(table{"x-max-length": 20}))
	s.publishSized(5, kib)
	c := b.connect(t).prefetch(1).consume(s, "reader", nil)
	held := c.expect(1)
	s.publishSized(95, kib)
	s.awaitCount(20, 20+perSmallSegment)

	oldest := s.oldest()
	c.ack(held)
	c.ack(c.expect(oldest))
	c.expect(oldest + 1)
}

func TestPurgeDropsAllMessagesAndOffsetsContinue(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, withSmallSegments(nil))
		s.publishSized(50, kib)
		if counts := []int{s.purge(), s.purge()}; !slices.Equal(counts, []int{50, 0}) {
			t.Errorf("two purges reported %v messages, want 50 and 0", counts)
		}
		s.expectCount(0)
		restart()

		s.expectCount(0)
		eventually(t, "the space to be freed", func() bool { return b.segmentBytes() < kib })
		if d := s.consume("", from("first")).expectNoMore(); d.offset <= 50 {
			t.Errorf("offset %d was given to a second message", d.offset)
		}
	})
}

func TestConsumersGoOnAfterAPurge(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(10)
	s.bookmark("absent", nil, 3)
	caughtUp, behind := s.consume("", nil), b.connect(t).prefetch(1).consume(s, "", nil)
	caughtUp.expectRange(1, 10)
	held := behind.expect(1)

	s.purge()
	caughtUp.expectNoMore()
	behind.ack(held)
	behind.expect(11)
	s.expectResume("absent", 11)
}

func TestRequeueOfAPurgedMessageFreesItsPrefetch(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(1)
	c := b.connect(t).prefetch(1).consume(s, "reader", nil)
	held := c.expect(1)
	s.purge()
	must(t, held.Reject(true))
	c.ack(c.expectNoMore())
	s.expectResume("reader", 3)
}
