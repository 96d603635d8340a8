package stream

import (
	"container/heap"
	"container/list"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/seglog"
	"runnel/offsets"
)

// tracker keeps a stream's bookmarks in step with its live consumers.
type tracker struct {
	env  *queue.Env
	file *commitlog.Bookmarks

	mu   sync.Mutex
	live map[string]*liveTag
	// count is of the bookmarks, and bytes their part of Shared.BookmarkBytes.
	count int
	bytes int64
	// allMade says that every bookmark is known to be on the disk. A killed
	// process or a failed sync may have left one in memory only.
	allMade bool
	// open says that the file has unsynced writes, and so holds a descriptor.
	open   bool
	closed bool
}

// liveTag is a bookmark in use. It is the lowest of its active consumers' positions.
type liveTag struct {
	bookmark offsets.Bookmark
	// active is never empty while the tag is live. standbys wait, in order, for it to become so.
	active   slowestFirst
	standbys list.List
	// unsynced says that the bookmark is new, and that its loss would skip messages.
	unsynced bool
}

// tracking is one consumer's share in a bookmark. It belongs to the consumer,
// which changes position only under tracker.mu, and leaves it alone while it stands by.
type tracking struct {
	consumer *consumer
	tag      *liveTag
	// activeAt and standby are its place in the tag's lists. tracker.mu guards them.
	activeAt int
	standby  *list.Element
	pinned   bool
	position int64
	// unsettled holds the offsets delivered and not yet settled.
	unsettled ranges.Set
	// written is the offset up to which all deliveries have reached the socket.
	written int64
	// answered says that the client has acknowledged or rejected something, and
	// answerSaved that the bookmark says so too.
	answered, answerSaved bool
	// start is where it began to read.
	start int64
	// rewound is what was settled provisionally before start, once that is taken back
	// and until the consumer collects it. tracker.mu guards it; hasRewound mirrors it.
	rewound    ranges.Range
	hasRewound atomic.Bool
}

// resumeOffset is where a bookmark's next consumer starts.
func resumeOffset(bookmark offsets.Bookmark) int64 { return bookmark.Offset + bookmark.Provisional }

// recover mends the file, and makes sure that no bookmark lies beyond the end
// of the stream, where it would hide new messages.
func (t *tracker) recover(log *seglog.Log) {
	var highest int64
	for bookmark := range t.file.All() {
		highest = max(highest, resumeOffset(bookmark))
		t.account(1, bookmarkCost(bookmark.Tag))
	}
	// A consumer may have seen the offsets below its bookmark, so it is the stream that moves.
	if next := log.Stats().Next; highest > next {
		t.env.Logger().Warn("a bookmark lies beyond the end of the stream, which goes on from there", "end", next, "bookmark", highest)
		t.env.ReportFailure("skip to a bookmark", log.SkipTo(highest))
	}
	_ = t.sync()
}

// firstStart is where a tag that has no bookmark starts.
type firstStart struct {
	offset int64
	// oldest says that asking again would give the oldest message again, and so skip none.
	oldest bool
	// ownPlace says that it starts there whatever the bookmark says, and never stands by.
	ownPlace bool
}

// join adds a consumer to its tag, and returns where it starts: at the bookmark,
// or else at start, which then becomes the bookmark. With single set it stands by
// if the tag has another consumer.
func (t *tracker) join(joining *tracking, start firstStart, single bool) (offset int64, standby bool, err error) {
	t.mu.Lock()
	unsure, err := t.enter(joining, start, single)
	offset, standby = joining.position, joining.consumer.standby.Load()
	t.mu.Unlock()
	if err == nil && unsure {
		err = t.makeDurable(joining)
	}
	return offset, standby, err
}

// makeDurable syncs the bookmark of a consumer that has just entered, or turns
// the consumer away. Were a power cut or a failover to take a new bookmark,
// "next" would move and skip.
func (t *tracker) makeDurable(joining *tracking) error {
	live := joining.tag
	err := t.env.AwaitCopies()
	if err == nil {
		err = t.sync()
	}
	t.mu.Lock()
	if err == nil {
		t.allMade, live.unsynced = true, false
	}
	refused := live.unsynced
	t.mu.Unlock()
	switch {
	case err == nil:
		t.env.NoteBookmarks(true)
		return nil
	case !refused:
		return nil
	}
	t.leave(joining, false)
	t.mu.Lock()
	defer t.mu.Unlock()
	if tag := joining.consumer.Tag; t.live[tag] == nil && live.unsynced && !t.closed {
		t.remove(tag)
	}
	if errors.Is(err, errBookmarkUnsynced) {
		return t.env.StorageError("store a new bookmark", err)
	}
	return err
}

// enter reports whether the bookmark may not be on the disk. The caller holds mu.
func (t *tracker) enter(joining *tracking, start firstStart, single bool) (unsure bool, err error) {
	if t.closed {
		return false, t.env.Gone()
	}
	tag := joining.consumer.Tag
	live := t.live[tag]
	if live == nil {
		bookmark, exists := t.file.Get(tag)
		unsure = !exists
		if unsure {
			bookmark = offsets.Bookmark{Tag: tag, Offset: start.offset}
		}
		live = &liveTag{bookmark: bookmark, unsynced: !exists && !start.oldest && !start.ownPlace}
	}
	live.bookmark.Pinned = live.bookmark.Pinned || joining.pinned
	if err := t.putMakingRoom(live.bookmark); err != nil {
		return false, err
	}
	joining.tag = live
	switch {
	case start.ownPlace:
		live.activate(joining, start.offset)
	case single && len(live.active) > 0:
		joining.consumer.standby.Store(true)
		joining.standby = live.standbys.PushBack(joining)
	default:
		live.activate(joining, resumeOffset(live.bookmark))
	}
	if t.live == nil {
		t.live = make(map[string]*liveTag)
	}
	t.live[tag] = live
	return unsure || live.unsynced || !t.allMade, nil
}

func (live *liveTag) activate(starting *tracking, offset int64) {
	starting.start = offset
	starting.position, starting.written = starting.start, starting.start
	heap.Push(&live.active, starting)
	starting.consumer.offset.Store(starting.position)
	starting.consumer.standby.Store(false)
}

func (t *tracker) putMakingRoom(bookmark offsets.Bookmark) error {
	if _, exists := t.file.Get(bookmark.Tag); exists {
		return t.put(bookmark)
	}
	if err := t.makeRoom(bookmark.Tag); err != nil {
		return err
	}
	for errors.Is(t.put(bookmark), offsets.ErrFull) { // the file has a limit of its own
		if !t.evict("streams.max_bookmarks") {
			return t.errTooMany(bookmark.Tag)
		}
	}
	t.account(1, bookmarkCost(bookmark.Tag))
	return nil
}

// remove deletes a bookmark. If the disk refuses, the next sync tries again.
func (t *tracker) remove(tag string) {
	if _, exists := t.file.Get(tag); exists {
		t.account(-1, -bookmarkCost(tag))
	}
	t.env.ReportFailure("delete a bookmark", t.file.Delete(tag))
	t.env.NoteChange()
}

// evict deletes the longest-unused bookmark that never set the flag, if there is one.
func (t *tracker) evict(limit string) bool {
	retaining := t.env.Settings().Retention.RetainFor
	var evicted offsets.Bookmark
	for bookmark := range t.file.All() {
		if !bookmark.Pinned && t.live[bookmark.Tag] == nil && !slices.Contains(retaining, bookmark.Tag) {
			evicted = bookmark
			break
		}
	}
	if evicted.Tag == "" {
		return false
	}
	t.remove(evicted.Tag)
	t.env.Logger().Warn("dropped the longest-unused bookmark to make room ("+limit+")",
		"consumer", evicted.Tag, "bookmark", evicted.Offset)
	return true
}

// move sets a consumer's position, and writes the bookmark if that changes it.
func (t *tracker) move(share *tracking, position int64) {
	if position == share.position && share.answered == share.answerSaved {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	share.position, share.answerSaved = position, share.answered
	share.tag.active.fix(share)
	t.update(share.tag, share.answered)
}

// update moves a bookmark up to the lowest position of its active consumers. What was
// settled provisionally holds it in place until the tag first answers.
func (t *tracker) update(live *liveTag, answered bool) {
	moved := live.bookmark
	if answered && moved.Provisional > 0 {
		moved.Provisional = 0
		live.rewind()
	}
	position := live.active[0].firstUnsettled()
	if moved.Provisional > 0 {
		extendProvisional(&moved, position)
	} else {
		moved.Offset = max(moved.Offset, position)
	}
	moved.Acknowledged = moved.Acknowledged || answered
	t.store(live, moved)
}

func (t *tracker) store(live *liveTag, moved offsets.Bookmark) {
	if moved != live.bookmark && !t.closed {
		live.bookmark = moved
		_ = t.put(moved) // a known tag always has room
	}
}

// put writes a bookmark, and fails only with offsets.ErrFull. One that the disk
// refuses is kept in memory, and each tick tries again.
func (t *tracker) put(bookmark offsets.Bookmark) error {
	err := t.file.Put(bookmark)
	if errors.Is(err, offsets.ErrFull) {
		return err
	}
	t.env.ReportFailure("write a bookmark", err)
	t.env.NoteChange()
	t.env.TickSoon()
	if !t.open {
		t.open = true
		open, limit := t.env.OpenBookmarks.Add(1), t.env.MaxOpenBookmarks
		if limit > 0 && open > limit {
			t.markSynced()
			t.env.ReportFailure("sync bookmarks", t.file.Sync())
		}
	}
	return nil
}

func (t *tracker) markSynced() {
	if t.open {
		t.open = false
		t.env.OpenBookmarks.Add(-1)
	}
}

var errBookmarkUnsynced = errors.New("the disk failed, so the change may not survive a restart")

func (t *tracker) sync() error { return t.synced(t.file.Sync()) }

// synced takes the result of a sync. It logs a failure, and the next tick then tries again.
func (t *tracker) synced(err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.markSynced()
	if err == nil {
		return nil
	}
	if !t.closed {
		t.env.ReportFailure("sync bookmarks", err)
		t.env.TickSoon()
	}
	t.allMade = false
	return errBookmarkUnsynced
}

// leave takes a consumer off its tag. One that was cut off may be back in a
// moment, so the bookmark then stays until another consumer moves or leaves in order.
func (t *tracker) leave(share *tracking, inOrder bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	live := share.tag
	if share.consumer.standby.Load() {
		live.standbys.Remove(share.standby)
		return
	}
	if inOrder {
		t.update(live, false)
	}
	heap.Remove(&live.active, share.activeAt)
	switch {
	case len(live.active) > 0:
		if inOrder && share.unsettled.Len() == 0 {
			t.update(live, false)
		}
	case live.standbys.Len() > 0:
		next := live.standbys.Remove(live.standbys.Front()).(*tracking)
		live.activate(next, resumeOffset(live.bookmark))
		next.consumer.Waker.Wake()
	default:
		delete(t.live, live.bookmark.Tag)
	}
}

func (t *tracker) close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.account(-t.count, -t.bytes)
	t.markSynced()
	return t.file.Close()
}
