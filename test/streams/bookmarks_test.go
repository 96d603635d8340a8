package streams

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"runnel/test/harness"
)

func TestBookmarkBeforeTheOldestMessageResumesThere(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, harness.WithSmallSegments(table{"x-max-length": 20}))
	s.PublishSized(10, harness.KiB)
	s.Bookmark("reader", nil, 3)
	s.PublishSized(90, harness.KiB)
	s.AwaitCount(20, 20+harness.PerSmallSegment)

	oldest := s.Oldest()
	s.Consume("reader", nil).ExpectRange(oldest, 100)
	b.AwaitLine(t, s.Name, "reader", "skip", harness.Logged(oldest-4))
}

func TestBookmarkBeyondACutLogMissesNothingNew(t *testing.T) {
	t.Parallel()
	for _, restarts := range []int{0, 1} {
		harness.Parallel(t, fmt.Sprint(restarts, " further restarts"), func(t *testing.T) {
			b := harness.StartBroker(t)
			s := b.NewStream(t, nil)
			s.PublishSized(100, harness.KiB)
			s.Bookmark("reader", nil, 100)
			b.Stop()
			must(t, os.Truncate(b.NewestSegment().Path, 60*harness.KiB))
			b.Crashed = true
			b.Start()
			s.AwaitCount(0, 60)

			s.Publish(10)
			for range restarts {
				b.Restart()
			}
			c := s.Consume("reader", nil)
			if first := c.Expect(101); first.Offset <= 100 {
				t.Errorf("offset %d was given to a second message", first.Offset)
			}
			c.ExpectRest(102)
		})
	}
}

func TestBookmarkBeyondAMissingSegmentMissesNothingNew(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, harness.WithSmallSegments(nil))
	s.PublishSized(50, harness.KiB)
	s.Bookmark("reader", nil, 50)
	lost := b.NewestSegment()
	b.Stop()
	must(t, os.Remove(lost.Path))
	b.Crashed = true
	b.Start()
	b.AwaitLine(t, `"level":"(WARN|ERROR)"`, s.Name)

	s.Publish(10)
	s.Consume("reader", nil).ExpectRest(51)
	replay := s.Consume("", harness.From("first"))
	replay.ExpectRange(1, lost.FirstOffset-1)
	if first := replay.Expect(51); first.Offset <= 50 {
		t.Errorf("offset %d was given to a second message", first.Offset)
	}

	// Counts, and positions counted from the end, leave the gap out.
	s.ExpectCount(lost.FirstOffset - 1 + 11)
	s.Consume("", harness.From(-12)).Expect(lost.FirstOffset-1, 51)
	s.Consume("", harness.From(lost.FirstOffset)).Expect(51)
}

func TestDeletingAStreamDeletesItsBookmarks(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	old := b.NewStream(t, nil)
	old.Publish(5)
	old.Bookmark("reader", nil, 3)
	old.Delete()

	s := b.DeclareStream(t, old.Name, nil)
	s.Publish(5)
	s.ExpectResume("reader", 1)
}

// bookmarkFileBytes returns the size of the bookmark file of a broker's only stream.
func bookmarkFileBytes(b *harness.Broker) int64 {
	b.T.Helper()
	files := b.QueueFiles("bookmarks")
	if len(files) != 1 {
		b.T.Fatalf("got bookmark files %v, want one", files)
	}
	return slices.Collect(maps.Values(files))[0]
}

const longTagBytes = 255

func longTag(number int) string { return fmt.Sprintf("%0*d", longTagBytes, number) }

func TestBookmarkFileGrowsForManyTags(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	const tags = 150
	s.Publish(tags)
	s.Bookmark("first", nil, 1)
	initial := bookmarkFileBytes(b)

	c := b.Connect(t).Prefetch(1)
	for offset := 1; offset <= tags; offset++ {
		c.ConsumeStream(s, longTag(offset), harness.Flagged(harness.From(offset)))
	}
	if size := bookmarkFileBytes(b); size <= initial {
		t.Errorf("the file went from %d to %d bytes, want it to grow", initial, size)
	}

	b.KillAndRestart()
	c = b.Connect(t).Prefetch(1)
	for offset := 1; offset <= tags; offset++ {
		c.ConsumeStream(s, longTag(offset), nil).Expect(offset)
	}
}

func TestBookmarkFileIsCompacted(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, threeBookmarks)
	s := b.NewStream(t, nil)
	s.Publish(10)
	s.Bookmark("lasting", harness.Flagged(nil), 7)

	const tags = 200
	c := b.Connect(t)
	for i := range tags {
		must(t, c.NewChannel().ConsumeStream(s, longTag(i), nil).Close())
	}
	if size := bookmarkFileBytes(b); size >= tags*longTagBytes {
		t.Errorf("three bookmarks take %d bytes, enough for every tag that there has been", size)
	}
	b.KillAndRestart()
	s.ExpectResume("lasting", 8)
}

const threeBookmarks = "RUNNEL_STREAMS_MAX_BOOKMARKS=3"

func TestLongestUnusedBookmarkWithoutTheFlagMakesRoom(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, nil)
		s.Publish(10)
		s.Bookmark("flagged", harness.Flagged(nil), 2)
		s.Bookmark("used-again", nil, 3)
		s.Bookmark("unused", nil, 4)
		c := s.Consume("used-again", nil)
		c.Acknowledge(c.Expect(4))
		c.Drop()
		restart()

		s.Bookmark("newcomer", nil, 6)
		s.ExpectResume("flagged", 3)
		s.ExpectResume("used-again", 5)
		s.ExpectResume("newcomer", 7)
		s.ExpectResume("unused", 1)
	}, threeBookmarks)
}

func TestNewTrackedConsumerIsRefusedWhenNoBookmarkCanGo(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, threeBookmarks)
	s := b.NewStream(t, nil)
	s.Publish(10)
	for _, tag := range []string{"one", "two", "three"} {
		s.Bookmark(tag, harness.Flagged(nil), 2)
		s.ExpectResume(tag, 3) // without the flag, but having set it once is enough
	}
	s.ExpectConsumeRefused("four", nil, "bookmark", `\b3\b`)
	s.ExpectConsumeRefused("four", harness.Flagged(nil), "bookmark", `\b3\b`)

	s.ExpectResume("one", 3)
	s.Consume("four", harness.From("first")).Expect(1)
	other := b.NewStream(t, nil)
	other.Consume("four", harness.Flagged(nil)).ExpectNoMore()
}

func TestBookmarkOfALiveConsumerIsNotEvicted(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t, threeBookmarks).NewStream(t, nil)
	s.Publish(10)
	live := s.Consume("live", nil)
	live.AcknowledgeThrough(live.ExpectRange(1, 2))
	for _, tag := range []string{"one", "two", "three", "four"} {
		s.Bookmark(tag, nil, 5)
	}
	live.Drop()
	s.ExpectResume("live", 3)
}
