package broker

import (
	"math"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
)

// SetBookmark makes or moves a bookmark, durably, and returns its offset. One that a
// client is using is refused as [errs.Locked], since its next acknowledgement would
// undo the move. An uplink's consumer is ended instead, and the uplink starts another.
func (q *Queue) SetBookmark(name string, position queue.Position) (int64, error) {
	if err := q.checkStream("bookmarks"); err != nil {
		return 0, err
	}
	if name == "" || len(name) > math.MaxUint8 {
		return 0, errs.Invalid.Errorf("the bookmark's name has %d bytes; it must have 1 to 255", len(name))
	}
	if position.Kind == queue.Unspecified {
		return 0, errs.Invalid.Errorf("no offset is given for bookmark %s", errs.Quote(name))
	}
	bookmarks := q.Parts.Bookmarks
	offset, err := bookmarks.Locate(position)
	if err != nil {
		return 0, err
	}
	return offset, q.vhost.broker.sources.MoveBookmark(&q.uplinks, name, offset, func() error { return bookmarks.SetBookmark(name, offset) })
}

// DeleteBookmark removes a bookmark, durably. One in use is refused as by SetBookmark.
func (q *Queue) DeleteBookmark(name string) error {
	if err := q.checkStream("bookmarks"); err != nil {
		return err
	}
	return q.vhost.broker.sources.MoveBookmark(&q.uplinks, name, 0, func() error { return q.Parts.Bookmarks.DeleteBookmark(name) })
}

// noteBookmarks records in the definition whether the bookmark file exists.
func (q *Queue) noteBookmarks(exist bool) {
	c := &q.vhost.broker.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	if q.def.HasBookmarks == exist || !q.Exists() {
		return
	}
	q.def.HasBookmarks = exist
	if err := q.storeDefinition(); err != nil {
		q.def.HasBookmarks = !exist // only the report of a loss depends on it
	}
}
