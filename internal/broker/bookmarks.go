package broker

import (
	"errors"
	"math"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/offsets"
)

// BookmarkInfo describes where a named reader of a stream stands.
type BookmarkInfo struct {
	VHost, Stream, Name string
	// Offset is where it resumes, and Lag how many messages the stream holds from there on.
	Offset, Lag int64
	// State is StateAbsent, or that of the consumer that holds it back most.
	State     ReaderState
	Consumers int
	// Retains says that retention spares what it has not read.
	Retains bool
	// Awaited says that it does not exist yet, although retention waits for it.
	Awaited bool
}

// Bookmarks describes the bookmarks of all streams, ordered by virtual host, stream and name.
func (b *Broker) Bookmarks() []BookmarkInfo {
	var infos []BookmarkInfo
	for _, q := range b.sortedQueues() {
		infos = append(infos, q.Bookmarks()...)
	}
	return infos
}

// Bookmarks describes a stream's bookmarks, ordered by name. Other queues have none.
func (q *Queue) Bookmarks() []BookmarkInfo {
	if q.fault != nil || !q.IsStream() {
		return nil
	}
	s := q.contents.(*stream)
	retaining := s.limits.Load().RetainFor
	var infos []BookmarkInfo
	add := func(name string, offset int64, awaited bool) {
		infos = append(infos, BookmarkInfo{
			VHost: q.vhostName, Stream: q.name, Name: name, Offset: offset, Lag: s.log.CountFrom(offset),
			State: StateAbsent, Retains: slices.Contains(retaining, name), Awaited: awaited,
		})
	}
	for _, bookmark := range s.tracker.file.List() {
		add(bookmark.Tag, resumeOffset(bookmark), false)
	}
	for _, name := range retaining {
		if !slices.ContainsFunc(infos, func(info BookmarkInfo) bool { return info.Name == name }) {
			add(name, s.log.Stats().Start, true)
		}
	}
	slices.SortFunc(infos, func(a, b BookmarkInfo) int { return strings.Compare(a.Name, b.Name) })
	if len(infos) > 0 {
		addConsumers(infos, q.Consumers())
	}
	return infos
}

func addConsumers(bookmarks []BookmarkInfo, consumers []ConsumerInfo) {
	worstLag := make([]int64, len(bookmarks))
	for i := range consumers {
		consumer := &consumers[i]
		at, found := slices.BinarySearchFunc(bookmarks, consumer.Tag, func(info BookmarkInfo, tag string) int { return strings.Compare(info.Name, tag) })
		if !found || !consumer.Tracked {
			continue
		}
		bookmark := &bookmarks[at]
		bookmark.Consumers++
		if bookmark.Consumers == 1 || bookmark.State == StateStandby || consumer.State != StateStandby && consumer.Lag > worstLag[at] {
			bookmark.State, worstLag[at] = consumer.State, consumer.Lag
		}
	}
}

// SetBookmark makes or moves a bookmark, durably, and returns its offset. The
// position is any value of x-stream-offset. One that a client is using is refused
// with RESOURCE_LOCKED, since its next acknowledgement would undo the move. An
// uplink's consumer is ended instead, and the uplink starts another.
func (q *Queue) SetBookmark(name string, position amqp.Value) (int64, error) {
	s, err := q.asStream("bookmarks")
	if err != nil {
		return 0, err
	}
	if name == "" || len(name) > math.MaxUint8 {
		return 0, refusal("the bookmark's name has %d bytes; it must have 1 to 255", len(name))
	}
	where := argument{"the offset", position}
	if !where.given() {
		return 0, refusal("no offset is given for bookmark %s", quoted(name))
	}
	parsed, err := parsePosition(where)
	if err != nil {
		return 0, err
	}
	offset, err := s.resolve(parsed)
	if err != nil {
		return 0, err
	}
	err = s.changeAnyBookmark(name, offset, func(bookmark offsets.Bookmark, _ bool) error {
		bookmark.Tag, bookmark.Offset, bookmark.Provisional, bookmark.Pinned = name, offset, 0, true
		return s.tracker.putMakingRoom(bookmark)
	})
	if err != nil {
		return 0, err
	}
	s.noteBookmarks(true)
	s.logger().Info("a bookmark was set", "consumer", name, "bookmark", offset)
	return offset, nil
}

// DeleteBookmark removes a bookmark, durably. One in use is refused as by SetBookmark.
func (q *Queue) DeleteBookmark(name string) error {
	s, err := q.asStream("bookmarks")
	if err != nil {
		return err
	}
	err = s.changeAnyBookmark(name, 0, func(_ offsets.Bookmark, exists bool) error {
		if !exists {
			return amqp.Errorf(amqp.NotFound, "no bookmark %s in %s", quoted(name), q)
		}
		s.tracker.remove(name)
		return nil
	})
	if err == nil {
		s.logger().Info("a bookmark was deleted", "consumer", name)
	}
	return err
}

var errBookmarkUnsynced = errors.New("the disk failed, so the change may not survive a restart")

// changeBookmark calls change, with tracker.mu held, unless the bookmark is in use.
func (s *stream) changeBookmark(name string, change func(bookmark offsets.Bookmark, exists bool) error) error {
	// Retention must not act on the old place once the bookmark has moved back.
	s.limitsMu.Lock()
	t := s.tracker
	t.mu.Lock()
	var err error
	switch live := t.live[name]; {
	case t.closed:
		err = s.gone()
	case live != nil:
		err = amqp.Errorf(amqp.ResourceLocked, "bookmark %s of %s is in use; stop its consumers first", quoted(name), s.Queue)
	default:
		err = change(t.file.Get(name))
	}
	t.mu.Unlock()
	s.updateKeep(s.limits.Load())
	s.limitsMu.Unlock()
	if err != nil {
		return err
	}
	if !t.sync() {
		return s.broker.storageError("store a bookmark", errBookmarkUnsynced)
	}
	s.applyLimits()
	return s.awaitCopies()
}
