package admin

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/broker/queue"
)

var waitingReasons = map[queue.ReaderState]string{
	queue.StateCaughtUp:       "it has everything",
	queue.StateReading:        "it is being sent messages",
	queue.StateUnacknowledged: "it has been sent everything, and has not acknowledged all of it",
	queue.StatePrefetchFull:   "its prefetch is used up, so it gets no more until it acknowledges",
	queue.StateSlowSocket:     "the client or its network is not taking what is sent",
	queue.StateBlocked:        "its connection also publishes and is blocked, so its acknowledgements are not read",
	queue.StateStandby:        "another consumer is the single active one",
	queue.StateAbsent:         "no consumer is connected",
}

func describeWaiting(state queue.ReaderState) api.Waiting {
	return api.Waiting{State: string(state), Reason: waitingReasons[state]}
}

// describeBookmark lets an uplink speak for its bookmark, since it knows better what holds it up.
func (r *request) describeBookmark(b *queue.BookmarkInfo) api.Bookmark {
	described := api.Bookmark{
		VHost: b.VHost, Stream: b.Stream, Name: b.Name, Offset: b.Offset, Lag: b.Lag,
		Consumers: b.Consumers, Retained: b.Retains, Waiting: describeWaiting(b.State),
	}
	if b.Awaited {
		described.Reason = "retention waits for it, but no consumer has used it yet"
	}
	for _, uplink := range r.Uplinks {
		if b.Name == queue.UplinkTagPrefix+uplink.Name && b.VHost == uplink.VHost && b.Stream == uplink.Queue && uplink.State != uplinkRunning {
			described.Reason = "its uplink is " + uplink.State
			if uplink.LastError != "" {
				described.Reason = fmt.Sprintf("%s: %s", described.Reason, uplink.LastError)
			}
		}
	}
	return described
}

func (r *request) replyBookmarks(bookmarks []queue.BookmarkInfo) error {
	return replyList(r, bookmarks, func(b *queue.BookmarkInfo) string { return b.Name }, r.describeBookmark)
}

func (h *Handler) listBookmarks(r *request) error {
	listed, err := r.listed()
	if err != nil {
		return err
	}
	return r.replyBookmarks(only(r.Broker.Bookmarks(), func(b *queue.BookmarkInfo) bool { return listed(b.VHost) }))
}

func (h *Handler) listStreamBookmarks(r *request) error {
	q, err := r.stream()
	if err != nil {
		return err
	}
	return r.replyBookmarks(q.Bookmarks())
}

func (h *Handler) getBookmark(r *request) error {
	q, err := r.stream()
	if err != nil {
		return err
	}
	bookmarks, name := q.Bookmarks(), r.PathValue("bookmark")
	i := slices.IndexFunc(bookmarks, func(b queue.BookmarkInfo) bool { return b.Name == name })
	if i < 0 {
		return notFound("no bookmark %.255q in %s", name, q)
	}
	return r.replyOne(r.describeBookmark(&bookmarks[i]))
}

func (h *Handler) putBookmark(r *request) error {
	var settings struct {
		Offset api.Position `json:"offset"`
		Time   string       `json:"time"`
	}
	if err := r.decode(&settings); err != nil {
		return err
	}
	position, err := parsePosition(string(settings.Offset), settings.Time)
	if err != nil {
		return err
	}
	name, err := r.newName("bookmark")
	if err != nil {
		return err
	}
	q, err := r.queueFor(access.Read)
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
	return h.getBookmark(r)
}

func (h *Handler) deleteBookmark(r *request) error {
	q, err := r.queueFor(access.Read)
	if err == nil {
		err = q.DeleteBookmark(r.PathValue("bookmark"))
	}
	return r.replyDone(err)
}

// parsePosition returns a value for x-stream-offset, which is void if neither is given.
func parsePosition(offset, at string) (amqp.Value, error) {
	switch {
	case offset != "" && at != "":
		return amqp.Value{}, badRequest("give offset or time, not both")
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
		return amqp.Value{}, badRequest("time is %.40q; it must be like 2026-03-01T12:00:00Z, with a zone", at)
	}
	return amqp.Timestamp(parsed.Unix()), nil
}
