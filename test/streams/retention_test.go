package streams

import (
	"slices"
	"testing"
	"time"

	"runnel/test/harness"
)

func TestMaxLengthKeepsThatManyAndAtMostOneSegmentMore(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	const limit = 40
	s := b.NewStream(t, harness.WithSmallSegments(table{"x-max-length": limit}))
	for s.Published < 150 {
		s.PublishSized(7, harness.KiB)
		s.AwaitCount(min(limit, s.Published), limit+harness.PerSmallSegment)
	}

	eventually(t, "the oldest segment to start with the oldest message", func() bool {
		return b.Segments()[0].FirstOffset == s.Oldest()
	})
	s.Consume("", harness.From("first")).ExpectRange(s.Oldest(), s.Published)
}

func TestMaxLengthBytesKeepsThatMuchAndAtMostOneSegmentMore(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	const limit = 50 * harness.KiB
	s := b.NewStream(t, harness.WithSmallSegments(table{"x-max-length-bytes": limit}))
	s.PublishSized(limit/harness.KiB, harness.KiB)
	const mostStoredBytes = harness.KiB + 64 // a body, its properties and the framing
	for s.Published < 150 {
		s.PublishSized(7, harness.KiB)
		s.AwaitCount(limit/mostStoredBytes, (limit+harness.SmallSegmentBytes)/harness.KiB)
	}
	// The newest file may have room set aside beyond what it holds.
	eventually(t, "the space to be freed", func() bool { return b.SegmentBytes() <= limit+2*harness.SmallSegmentBytes })
	s.Consume("", harness.From("first")).ExpectRange(s.Oldest(), s.Published)
}

func TestTheTightestLimitWins(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	loose := harness.WithSmallSegments(table{"x-max-age": "1Y", "x-max-length": 1000, "x-max-length-bytes": harness.MiB})
	for _, test := range []struct {
		argument    string
		value       any
		least, most int
	}{
		{"x-max-length", 20, 20, 20 + harness.PerSmallSegment},
		{"x-max-length-bytes", 20 * harness.KiB, 15, 20 + harness.PerSmallSegment},
		{"x-max-age", "1s", 0, 0},
	} {
		harness.Parallel(t, test.argument, func(t *testing.T) {
			s := b.NewStream(t, harness.With(loose, test.argument, test.value))
			s.PublishSized(100, harness.KiB)
			s.AwaitCount(test.least, test.most)
		})
	}
}

func TestQuietStreamExpiresEntirely(t *testing.T) {
	t.Parallel()
	for name, count := range map[string]int{"part of a segment": 3, "several segments": 50} {
		harness.Parallel(t, name, func(t *testing.T) {
			b := harness.StartBroker(t)
			s := b.NewStream(t, harness.WithSmallSegments(table{"x-max-age": "2s"}))
			start := time.Now()
			s.PublishSized(count, harness.KiB)
			eventually(t, "a message to expire", func() bool { return s.Inspect().Messages < count })
			if age := time.Since(start); age < 2*time.Second {
				t.Errorf("a message expired when it was at most %v old", age)
			}
			s.AwaitCount(0, 0)
			eventually(t, "the space to be freed", func() bool { return b.SegmentBytes() < harness.KiB })

			// With no message left, something else must remember the offsets.
			b.Restart()
			s.Consume("", harness.From("first")).ExpectNoMore()
		})
	}
}

func TestTrickleDoesNotKeepOldMessagesAlive(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, table{"x-max-age": "2s"})
	// At this rate the first segment would take hours to fill.
	eventually(t, "the first message to expire", func() bool {
		s.Publish(1)
		time.Sleep(100 * time.Millisecond)
		return s.Inspect().Messages < s.Published
	})
}

func TestRestartDoesNotAgeMessages(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, harness.WithSmallSegments(table{"x-max-age": "1h"}))
		s.PublishSized(50, harness.KiB)
		restart()
		// When this one has expired, the timer has had its chance at the other.
		witness := b.NewStream(t, table{"x-max-age": "1s"})
		witness.Publish(1)
		witness.AwaitCount(0, 0)
		s.Consume("", harness.From("first")).ExpectRest(1)
	})
}

func TestRestartDoesNotMakeMessagesYoungAgain(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	const maxAge = 4 * time.Second
	s := b.NewStream(t, table{"x-max-age": "4s"})
	s.Publish(3)
	// No run lasts as long as the limit, so only an age that adds up can reach it.
	eventually(t, "the messages to expire", func() bool {
		b.Restart()
		time.Sleep(maxAge / 2)
		return s.Inspect().Messages == 0
	})
}

func TestLimitsSurviveARestart(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, harness.WithSmallSegments(table{"x-max-length": 20}))
		s.PublishSized(10, harness.KiB)
		restart()
		s.PublishSized(90, harness.KiB)
		s.AwaitCount(20, 20+harness.PerSmallSegment)
	})
}

func TestRetentionDefaultsByNamePattern(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	b.Configure(`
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
	b.Start()
	for _, test := range []struct {
		name        string
		args        table
		least, most int
	}{
		{"sensors.north", nil, 20, 20 + harness.PerSmallSegment},
		{"sensors.raw.north", nil, 45, 50 + harness.PerSmallSegment},
		{"sensors.with-its-own-limit", table{"x-max-length": 60}, 60, 60 + harness.PerSmallSegment},
		{"sensors.with-another-limit", table{"x-max-age": "1h"}, 20, 20 + harness.PerSmallSegment},
		{"debug-1", nil, 0, 0},
		{"orders", nil, 100, 100},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			s := b.DeclareStream(t, test.name, test.args)
			s.PublishSized(100, harness.KiB)
			s.AwaitCount(test.least, test.most)
			// A default is not an argument, so the program's declare still matches.
			must(t, b.Connect(t).DeclareStream(test.name, test.args))
		})
	}
}

func TestNewRetentionDefaultsApplyToExistingStreams(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, harness.WithSmallSegments(nil))
	s.PublishSized(100, harness.KiB)
	b.Configure("[[streams.defaults]]\npattern = \"*\"\nmax_length = 20\n")
	b.Restart()
	s.AwaitCount(20, 20+harness.PerSmallSegment)
}

func TestConsumerOvertakenByRetentionGoesOnFromTheOldest(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, harness.WithSmallSegments(table{"x-max-length": 20}))
	s.PublishSized(5, harness.KiB)
	c := b.Connect(t).Prefetch(1).ConsumeStream(s, "reader", nil)
	held := c.Expect(1)
	s.PublishSized(95, harness.KiB)
	s.AwaitCount(20, 20+harness.PerSmallSegment)

	oldest := s.Oldest()
	c.Acknowledge(held)
	c.Acknowledge(c.Expect(oldest))
	c.Expect(oldest + 1)
}

func TestPurgeDropsAllMessagesAndOffsetsContinue(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, harness.WithSmallSegments(nil))
		s.PublishSized(50, harness.KiB)
		if counts := []int{s.Purge(), s.Purge()}; !slices.Equal(counts, []int{50, 0}) {
			t.Errorf("two purges reported %v messages, want 50 and 0", counts)
		}
		s.ExpectCount(0)
		restart()

		s.ExpectCount(0)
		eventually(t, "the space to be freed", func() bool { return b.SegmentBytes() < harness.KiB })
		if d := s.Consume("", harness.From("first")).ExpectNoMore(); d.Offset <= 50 {
			t.Errorf("offset %d was given to a second message", d.Offset)
		}
	})
}

func TestConsumersGoOnAfterAPurge(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(10)
	s.Bookmark("absent", nil, 3)
	caughtUp, behind := s.Consume("", nil), b.Connect(t).Prefetch(1).ConsumeStream(s, "", nil)
	caughtUp.ExpectRange(1, 10)
	held := behind.Expect(1)

	s.Purge()
	caughtUp.ExpectNoMore()
	behind.Acknowledge(held)
	behind.Expect(11)
	s.ExpectResume("absent", 11)
}

func TestRequeueOfAPurgedMessageFreesItsPrefetch(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(1)
	c := b.Connect(t).Prefetch(1).ConsumeStream(s, "reader", nil)
	held := c.Expect(1)
	s.Purge()
	must(t, held.Reject(true))
	c.Acknowledge(c.ExpectNoMore())
	s.ExpectResume("reader", 3)
}
