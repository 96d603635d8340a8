package admin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"runnel/amqp"
	"runnel/internal/access"
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/units"
)

func describeRetention(retention *broker.Retention) api.Retention {
	described := api.Retention{RetainFor: retention.RetainFor}
	if retention.MaxAge > 0 {
		described.MaxAge = new(formatAge(retention.MaxAge))
	}
	if retention.MaxLength > 0 {
		described.MaxLength = new(retention.MaxLength)
	}
	if retention.MaxLengthBytes > 0 {
		described.MaxLengthBytes = new(retention.MaxLengthBytes)
	}
	return described
}

// formatAge leaves out months, since few would guess that "1M" is 30 days.
func formatAge(age time.Duration) string {
	for _, unit := range [...]struct {
		length time.Duration
		letter string
	}{{units.Year, "Y"}, {units.Day, "D"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if age%unit.length == 0 {
			return strconv.FormatInt(int64(age/unit.length), 10) + unit.letter
		}
	}
	return strconv.FormatInt(int64(age/time.Second), 10) + "s"
}

// stream returns the queue in the path, if it is a stream.
func (r *request) stream() (*broker.Queue, error) {
	q, err := r.queue()
	if err == nil && !q.IsStream() {
		err = badRequest("%s is not a stream", q)
	}
	return q, err
}

func (h *Handler) getRetention(r *request) error {
	q, err := r.stream()
	if err != nil {
		return err
	}
	return r.reply(describeRetention(new(q.Info().Retention)))
}

func (h *Handler) patchRetention(r *request) error {
	var fields map[string]json.RawMessage
	if err := r.decode(&fields); err != nil {
		return err
	}
	changes, err := retentionChanges(fields)
	if err != nil {
		return err
	}
	q, err := r.queueFor(access.Configure)
	if err == nil {
		err = q.ChangeRetention(changes)
	}
	if err != nil {
		return err
	}
	return h.getRetention(r)
}

// retentionChanges refuses a field that it does not know, since a misspelt limit would fill the disk.
func retentionChanges(fields map[string]json.RawMessage) (amqp.Table, error) {
	var change api.RetentionChange
	if err := decodeJSON(mustMarshal(fields), &change); err != nil {
		return nil, badRequest("the request's body: %v", err)
	}
	var changes amqp.Table
	set := func(field, argument string, limited bool, value func() amqp.Value) {
		if given := fields[field]; given != nil && limited {
			changes = changes.With(argument, value())
		} else if given != nil {
			changes = changes.With(argument, amqp.Void())
		}
		delete(fields, field)
	}
	set("max_age", "x-max-age", change.MaxAge != nil && *change.MaxAge != "", func() amqp.Value { return amqp.String(*change.MaxAge) })
	set("max_length", "x-max-length", change.MaxLength != nil && *change.MaxLength != 0, func() amqp.Value { return amqp.Int64(*change.MaxLength) })
	set("max_length_bytes", "x-max-length-bytes", change.MaxLengthBytes != nil && *change.MaxLengthBytes != 0,
		func() amqp.Value { return amqp.Int64(*change.MaxLengthBytes) })
	set("retain_for", "x-stream-retain-for", len(change.RetainFor) > 0, func() amqp.Value {
		var names amqp.Array
		for _, name := range change.RetainFor {
			names = names.With(amqp.String(name))
		}
		return amqp.ArrayValue(names)
	})
	const accepted = "max_age, max_length, max_length_bytes or retain_for"
	for unknown := range fields {
		return nil, badRequest("%.40q is not a limit; give %s", unknown, accepted)
	}
	if len(changes) == 0 {
		return nil, badRequest("there is nothing to change; give %s", accepted)
	}
	return changes, nil
}

var waitingReasons = map[broker.ReaderState]string{
	broker.StateCaughtUp:       "it has everything",
	broker.StateReading:        "it is being sent messages",
	broker.StateUnacknowledged: "it has been sent everything, and has not acknowledged all of it",
	broker.StatePrefetchFull:   "its prefetch is used up, so it gets no more until it acknowledges",
	broker.StateSlowSocket:     "the client or its network is not taking what is sent",
	broker.StateBlocked:        "its connection also publishes and is blocked, so its acknowledgements are not read",
	broker.StateStandby:        "another consumer is the single active one",
	broker.StateAbsent:         "no consumer is connected",
}

func describeWaiting(state broker.ReaderState) api.Waiting {
	return api.Waiting{State: string(state), Reason: waitingReasons[state]}
}

// describeBookmark lets an uplink speak for its bookmark, since it knows better what holds it up.
func (r *request) describeBookmark(b *broker.BookmarkInfo) api.Bookmark {
	described := api.Bookmark{
		VHost: b.VHost, Stream: b.Stream, Name: b.Name, Offset: b.Offset, Lag: b.Lag,
		Consumers: b.Consumers, Retained: b.Retains, Waiting: describeWaiting(b.State),
	}
	if b.Awaited {
		described.Reason = "retention waits for it, but no consumer has used it yet"
	}
	for _, uplink := range r.Uplinks {
		if b.Name == broker.UplinkTagPrefix+uplink.Name && b.VHost == uplink.VHost && b.Stream == uplink.Queue && uplink.State != uplinkRunning {
			described.Reason = "its uplink is " + uplink.State
			if uplink.LastError != "" {
				described.Reason = fmt.Sprintf("%s: %s", described.Reason, uplink.LastError)
			}
		}
	}
	return described
}

func (r *request) replyBookmarks(bookmarks []broker.BookmarkInfo) error {
	return replyList(r, bookmarks, func(b *broker.BookmarkInfo) string { return b.Name }, r.describeBookmark)
}

func (h *Handler) listBookmarks(r *request) error {
	listed, err := r.listed()
	if err != nil {
		return err
	}
	return r.replyBookmarks(only(r.Broker.Bookmarks(), func(b *broker.BookmarkInfo) bool { return listed(b.VHost) }))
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
	i := slices.IndexFunc(bookmarks, func(b broker.BookmarkInfo) bool { return b.Name == name })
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
	if err == nil {
		_, err = q.SetBookmark(name, position)
	}
	if err != nil {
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
