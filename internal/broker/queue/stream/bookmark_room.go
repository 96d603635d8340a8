package stream

import (
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/units"
)

// manyBookmarks is what a stream may have until all the memory for bookmarks is used. More
// need half of it free, so that one stream cannot take all the room from the others.
const manyBookmarks = 1000

// bookmarkCost counts the tag twice, since a rewrite of the file has it in memory too.
func bookmarkCost(tag string) int64 { return 160 + 2*int64(len(tag)) }

// account notes that bookmarks were added or, with negative numbers, removed. The caller holds mu.
func (t *tracker) account(count int, bytes int64) {
	t.count, t.bytes = t.count+count, t.bytes+bytes
	t.env.BookmarkBytes.Add(bytes)
}

// makeRoom comes before a new tag. A stream with many bookmarks gives up
// an old one for it, as at streams.max_bookmarks. The caller holds mu.
func (t *tracker) makeRoom(tag string) error {
	budget, limit := t.env.Config.Limits.BookmarkBytes(), t.env.Config.Streams.MaxBookmarks
	lacks := func(budget int64) bool { return t.env.BookmarkBytes.Load()+bookmarkCost(tag) > budget }
	before := t.bytes
	grows := func() bool { return t.bytes+bookmarkCost(tag) > before }
	for t.count >= limit {
		if !t.evict("streams.max_bookmarks") {
			return t.errTooMany(tag)
		}
	}
	for t.count >= manyBookmarks && lacks(budget/2) && grows() {
		if !t.evict("limits.memory") {
			break
		}
	}
	if lacks(budget) && grows() {
		return errs.Invalid.Errorf("cannot track consumer tag %s: the bookmarks of all streams may take %s of the broker's memory (limits.memory); delete some that are unused",
			errs.Quote(tag), units.FormatBytes(budget))
	}
	return nil
}

func (t *tracker) errTooMany(tag string) error {
	return errs.Invalid.Errorf("cannot track consumer tag %s: the stream has %d bookmarks (streams.max_bookmarks), all in use or set with %s",
		errs.Quote(tag), t.env.Config.Streams.MaxBookmarks, queue.ArgTracking)
}
