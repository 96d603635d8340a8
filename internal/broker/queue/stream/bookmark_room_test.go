package stream

import (
	"fmt"
	"strings"
	"testing"

	"runnel/internal/broker/queue"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
)

func TestBookmarksOfAllStreamsShareTheMemory(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	const fitting = 3000
	tagOf := func(i int) string { return fmt.Sprintf("tag-%06d", i) }
	use := func(q *queue.Queue, tags int) {
		for i := range tags {
			h.Consume(q, queue.ConsumeOptions{Tag: tagOf(i), Tracked: true}).Close(true)
		}
	}
	greedy, modest, late := h.Open("greedy", Open), h.Open("modest", Open), h.Open("late", Open)
	greedy.Env.Config.Limits.Memory = 8 * fitting * bookmarkCost(tagOf(0))
	use(greedy, 2000)
	use(modest, 1200)
	if got, other := len(greedy.Bookmarks()), len(modest.Bookmarks()); got != fitting/2 || other != manyBookmarks {
		t.Fatalf("the streams keep %d and %d bookmarks", got, other)
	}
	use(late, fitting/2-manyBookmarks)
	if err := late.Parts.Bookmarks.SetBookmark("one more", 1); err == nil || !strings.Contains(err.Error(), "limits.memory") {
		t.Fatalf("got %v, want a refusal by name", err)
	}
	use(late, 1) // a known tag needs no room
	h.Must(greedy.Parts.Bookmarks.DeleteBookmark(tagOf(1999)))
	h.Must(late.Parts.Bookmarks.SetBookmark("one more", 1))
}
