package rest

import (
	"bytes"
	"slices"
	"time"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
)

var (
	listBookmarks       = list(findBookmarks, bookmarkName, view.Bookmark)
	listStreamBookmarks = list(findStreamBookmarks, bookmarkName, view.Bookmark)
)

func bookmarkName(b *queue.BookmarkInfo) string { return b.Name }

func findBookmarks(r *web.Request) ([]queue.BookmarkInfo, error) {
	return web.InVHosts(r, r.Broker.Bookmarks, func(b *queue.BookmarkInfo) string { return b.VHost })
}

func findStreamBookmarks(r *web.Request) ([]queue.BookmarkInfo, error) {
	q, err := findStream(r)
	if err != nil {
		return nil, err
	}
	return q.Bookmarks(), nil
}

func getBookmark(r *web.Request) error {
	q, err := findStream(r)
	if err != nil {
		return err
	}
	bookmarks, name := q.Bookmarks(), r.PathValue("bookmark")
	i := slices.IndexFunc(bookmarks, func(b queue.BookmarkInfo) bool { return b.Name == name })
	if i < 0 {
		return web.NotFound("no bookmark %.255q in %s", name, q)
	}
	return r.ReplyOne(view.Bookmark(r, &bookmarks[i]))
}

func putBookmark(r *web.Request) error {
	var settings struct {
		Offset api.Position `json:"offset"`
		Time   string       `json:"time"`
	}
	if err := r.Decode(&settings); err != nil {
		return err
	}
	position, err := parsePosition(string(settings.Offset), settings.Time)
	if err != nil {
		return err
	}
	name := r.PathValue("bookmark")
	if err := convert.CheckName("the bookmark's name", name); err != nil {
		return err
	}
	q, err := queueFor(r, access.Read)
	if err != nil {
		return err
	}
	start, err := queue.ParsePosition("the offset", position)
	if err != nil {
		return err
	}
	if _, err := q.SetBookmark(name, start); err != nil {
		return err
	}
	return getBookmark(r)
}

func deleteBookmark(r *web.Request) error {
	q, err := queueFor(r, access.Read)
	if err == nil {
		err = q.DeleteBookmark(r.PathValue("bookmark"))
	}
	return r.ReplyDone(err)
}

// parsePosition returns a value for x-stream-offset, which is void if neither is given.
func parsePosition(offset, at string) (amqp.Value, error) {
	switch {
	case offset != "" && at != "":
		return amqp.Value{}, web.BadRequest("give offset or time, not both")
	case offset != "":
		return amqp.String(offset), nil
	case at == "":
		return amqp.Void(), nil
	}
	text := []byte(at)
	// A query turns an unescaped + into a space.
	if space := bytes.LastIndexByte(text, ' '); space == len(text)-len("+00:00") && space > 0 {
		text[space] = '+'
	}
	parsed, err := time.Parse(time.RFC3339, string(text))
	if err != nil {
		return amqp.Value{}, web.BadRequest("time is %.40q; it must be like 2026-03-01T12:00:00Z, with a zone", at)
	}
	return amqp.Timestamp(parsed.Unix()), nil
}
