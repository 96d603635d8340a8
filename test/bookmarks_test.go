package test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
)

func TestBookmarkBeforeTheOldestMessageResumesThere(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, withSmallSegments(table{"x-max-length": 20}))
	s.publishSized(10, kib)
	s.bookmark("reader", nil, 3)
	s.publishSized(90, kib)
	s.awaitCount(20, 20+perSmallSegment)

	oldest := s.oldest()
	s.consume("reader", nil).expectRange(oldest, 100)
	b.awaitLine(t, s.name, "reader", "skip", logged(oldest-4))
}

func TestBookmarkBeyondACutLogMissesNothingNew(t *testing.T) {
	t.Parallel()
	for _, restarts := range []int{0, 1} {
		parallel(t, fmt.Sprint(restarts, " further restarts"), func(t *testing.T) {
			b := startBroker(t)
			s := b.newStream(t, nil)
			s.publishSized(100, kib)
			s.bookmark("reader", nil, 100)
			b.stop()
			must(t, os.Truncate(b.newestSegment().path, 60*kib))
			b.crashed = true
			b.start()
			s.awaitCount(0, 60)

			s.publish(10)
			for range restarts {
				b.restart()
			}
			c := s.consume("reader", nil)
			if first := c.expect(101); first.offset <= 100 {
				t.Errorf("offset %d was given to a second message", first.offset)
			}
			c.expectRest(102)
		})
	}
}

func TestBookmarkBeyondAMissingSegmentMissesNothingNew(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, withSmallSegments(nil))
	s.publishSized(50, kib)
	s.bookmark("reader", nil, 50)
	lost := b.newestSegment()
	b.stop()
	must(t, os.Remove(lost.path))
	b.crashed = true
	b.start()
	b.awaitLine(t, `"level":"(WARN|ERROR)"`, s.name)

	s.publish(10)
	s.consume("reader", nil).expectRest(51)
	replay := s.consume("", from("first"))
	replay.expectRange(1, lost.firstOffset-1)
	if first := replay.expect(51); first.offset <= 50 {
		t.Errorf("offset %d was given to a second message", first.offset)
	}

	// Counts, and positions counted from the end, leave the gap out.
	s.expectCount(lost.firstOffset - 1 + 11)
	s.consume("", from(-12)).expect(lost.firstOffset-1, 51)
	s.consume("", from(lost.firstOffset)).expect(51)
}

func TestDeletingAStreamDeletesItsBookmarks(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	old := b.newStream(t, nil)
	old.publish(5)
	old.bookmark("reader", nil, 3)
	old.delete()

	s := b.declareStream(t, old.name, nil)
	s.publish(5)
	s.expectResume("reader", 1)
}

// bookmarkFileBytes returns the size of the bookmark file of a broker's only stream.
func bookmarkFileBytes(b *broker) int64 {
	b.t.Helper()
	files := b.queueFiles("bookmarks")
	if len(files) != 1 {
		b.t.Fatalf("got bookmark files %v, want one", files)
	}
	return slices.Collect(maps.Values(files))[0]
}

const longTagBytes = 255

func longTag(number int) string { return fmt.Sprintf("%0*d", longTagBytes, number) }

func TestBookmarkFileGrowsForManyTags(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	const tags = 150
	s.publish(tags)
	s.bookmark("first", nil, 1)
	initial := bookmarkFileBytes(b)

	c := b.connect(t).prefetch(1)
	for offset := 1; offset <= tags; offset++ {
		c.consume(s, longTag(offset), flagged(from(offset)))
	}
	if size := bookmarkFileBytes(b); size <= initial {
		t.Errorf("the file went from %d to %d bytes, want it to grow", initial, size)
	}

	b.killAndRestart()
	c = b.connect(t).prefetch(1)
	for offset := 1; offset <= tags; offset++ {
		c.consume(s, longTag(offset), nil).expect(offset)
	}
}

func TestBookmarkFileIsCompacted(t *testing.T) {
	t.Parallel()
	b := startBroker(t, threeBookmarks)
	s := b.newStream(t, nil)
	s.publish(10)
	s.bookmark("lasting", flagged(nil), 7)

	const tags = 200
	c := b.connect(t)
	for i := range tags {
		must(t, c.newChannel().consume(s, longTag(i), nil).Close())
	}
	if size := bookmarkFileBytes(b); size >= tags*longTagBytes {
		t.Errorf("three bookmarks take %d bytes, enough for every tag that there has been", size)
	}
	b.killAndRestart()
	s.expectResume("lasting", 8)
}

const threeBookmarks = "RUNNEL_STREAMS_MAX_BOOKMARKS=3"

func TestLongestUnusedBookmarkWithoutTheFlagMakesRoom(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, nil)
		s.publish(10)
		s.bookmark("flagged", flagged(nil), 2)
		s.bookmark("used-again", nil, 3)
		s.bookmark("unused", nil, 4)
		c := s.consume("used-again", nil)
		c.ack(c.expect(4))
		c.drop()
		restart()

		s.bookmark("newcomer", nil, 6)
		s.expectResume("flagged", 3)
		s.expectResume("used-again", 5)
		s.expectResume("newcomer", 7)
		s.expectResume("unused", 1)
	}, threeBookmarks)
}

func TestNewTrackedConsumerIsRefusedWhenNoBookmarkCanGo(t *testing.T) {
	t.Parallel()
	b := startBroker(t, threeBookmarks)
	s := b.newStream(t, nil)
	s.publish(10)
	for _, tag := range []string{"one", "two", "three"} {
		s.bookmark(tag, flagged(nil), 2)
		s.expectResume(tag, 3) // without the flag, but having set it once is enough
	}
	s.expectConsumeRefused("four", nil, "bookmark", `\b3\b`)
	s.expectConsumeRefused("four", flagged(nil), "bookmark", `\b3\b`)

	s.expectResume("one", 3)
	s.consume("four", from("first")).expect(1)
	other := b.newStream(t, nil)
	other.consume("four", flagged(nil)).expectNoMore()
}

func TestBookmarkOfALiveConsumerIsNotEvicted(t *testing.T) {
	t.Parallel()
	s := startBroker(t, threeBookmarks).newStream(t, nil)
	s.publish(10)
	live := s.consume("live", nil)
	live.ackThrough(live.expectRange(1, 2))
	for _, tag := range []string{"one", "two", "three", "four"} {
		s.bookmark(tag, nil, 5)
	}
	live.drop()
	s.expectResume("live", 3)
}
