package view

import (
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/front/admin/web"
)

var waitingReasons = map[queue.ReaderState]string{
	queue.StateCaughtUp:       "it has everything",
	queue.StateReading:        "it is being sent messages",
	queue.StateUnacknowledged: "it has been sent everything, and has not acknowledged all of it",
	queue.StatePrefetchFull:   "its prefetch is used up, so it gets no more until it acknowledges",
	queue.StateSlowSocket:     "the client or its network is not taking what is sent",
	queue.StateBlocked:        "its connection also publishes and is blocked, so its acknowledgements are not read",
	queue.StateStandby:        "another consumer is the single active one",
	queue.StatePaused:         "its queue is paused",
	queue.StateAbsent:         "no consumer is connected",
}

func describeWaiting(state queue.ReaderState) api.Waiting {
	return api.Waiting{State: string(state), Reason: waitingReasons[state]}
}

func Bookmark(r *web.Request, b *queue.BookmarkInfo) api.Bookmark {
	described := api.Bookmark{
		VHost: b.VHost, Stream: b.Stream, Name: b.Name, Offset: b.Offset, Lag: b.Lag, Missed: b.Missed,
		Consumers: b.Consumers, Retained: b.Retains, Waiting: describeWaiting(b.State),
	}
	if b.Awaited {
		described.Reason = "retention waits for it, but no consumer has used it yet"
	}
	explainUplink(r, b.VHost, b.Stream, b.Name, &described.Waiting)
	return described
}

// explainUplink returns the state of the uplink that reads a queue under a tag, or "".
// One that is not running speaks for its reader, since it knows better what holds it up.
func explainUplink(r *web.Request, vhost, queueName, tag string, waiting *api.Waiting) (state string) {
	name, isUplink := strings.CutPrefix(strings.TrimSuffix(tag, queue.LiveTagSuffix), queue.UplinkTagPrefix)
	for i := 0; isUplink && i < len(r.Uplinks); i++ {
		uplink := &r.Uplinks[i]
		if uplink.Name != name || uplink.VHost != vhost || uplink.Queue != queueName {
			continue
		}
		if uplink.State != UplinkRunning {
			waiting.Reason = "its uplink is " + uplink.State
			if uplink.LastError != "" {
				waiting.Reason += ": " + uplink.LastError
			}
		}
		return uplink.State
	}
	return ""
}

const UplinkRunning = "running"

// Reader is a bookmark with the consumers that use it, or a consumer that has none.
type Reader struct {
	Name string `json:"name"`
	// Offset and Lag are for streams.
	Offset int64 `json:"offset"`
	Lag    int64 `json:"lag"`
	// Missed is for bookmarks.
	Missed int64 `json:"missed"`
	api.Waiting
	Bookmark bool `json:"bookmark"`
	Retained bool `json:"retained"`
	// Uplink is the state of the uplink that it belongs to, if any.
	Uplink string `json:"uplink,omitempty"`

	Consumers      int   `json:"consumers"`
	Unacknowledged int64 `json:"unacknowledged"`
	// Channel and Prefetch are those of one of its consumers that is not on standby.
	Channel  string `json:"channel,omitempty"`
	Prefetch int64  `json:"prefetch"`
}

// Readers returns everybody who reads a queue or, being absent, has a place in it.
func Readers(r *web.Request, info *queue.Info) []Reader {
	if info.Type != settings.TypeStream && info.Consumers == 0 {
		return nil
	}
	q := lookUp(r, info)
	if q == nil {
		return nil
	}
	var readers []Reader
	bookmarkAt := map[string]int{}
	for i, bookmark := range q.Bookmarks() {
		b := Bookmark(r, &bookmark)
		bookmarkAt[b.Name] = i
		readers = append(readers, Reader{Name: b.Name, Offset: b.Offset, Lag: b.Lag, Missed: b.Missed, Waiting: b.Waiting, Bookmark: true, Retained: b.Retained})
	}
	for _, c := range q.Consumers() {
		i, found := bookmarkAt[c.Tag]
		if !found || !c.Tracked {
			i = len(readers)
			readers = append(readers, Reader{Name: c.Tag, Offset: c.Offset, Lag: c.Lag, Waiting: describeWaiting(c.State)})
		}
		readers[i].add(&c)
	}
	for i := range readers {
		readers[i].Uplink = explainUplink(r, info.VHost, info.Name, readers[i].Name, &readers[i].Waiting)
	}
	return readers
}

func (each *Reader) add(c *queue.ConsumerInfo) {
	each.Consumers++
	each.Unacknowledged += c.Unacked
	if c.Connection != "" && (each.Channel == "" || c.State != queue.StateStandby) {
		each.Channel, each.Prefetch = ChannelName(c.Connection, c.Channel), c.Prefetch
	}
}

// lookUp returns nil if the queue has gone since it was listed.
func lookUp(r *web.Request, info *queue.Info) *broker.Queue {
	v, exists := r.Broker.VHost(info.VHost)
	if !exists {
		return nil
	}
	q, _ := v.Inspect(info.Name)
	return q
}
