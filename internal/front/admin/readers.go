package admin

import (
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
)

// reader is a bookmark with the consumers that use it, or a consumer that has none.
type reader struct {
	Name string `json:"name"`
	// Offset and Lag are for streams.
	Offset int64 `json:"offset"`
	Lag    int64 `json:"lag"`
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

// readers returns everybody who reads a queue or, being absent, has a place in it.
func (r *request) readers(info *queue.Info) []reader {
	if info.Type != typeStream && info.Consumers == 0 {
		return nil
	}
	q := r.lookUp(info)
	if q == nil {
		return nil
	}
	var readers []reader
	bookmarkAt := map[string]int{}
	for i, bookmark := range q.Bookmarks() {
		b := r.describeBookmark(&bookmark)
		bookmarkAt[b.Name] = i
		readers = append(readers, reader{Name: b.Name, Offset: b.Offset, Lag: b.Lag, Waiting: b.Waiting, Bookmark: true, Retained: b.Retained})
	}
	for _, c := range q.Consumers() {
		i, found := bookmarkAt[c.Tag]
		if !found || !c.Tracked {
			i = len(readers)
			readers = append(readers, reader{Name: c.Tag, Offset: c.Offset, Lag: c.Lag, Waiting: describeWaiting(c.State)})
		}
		readers[i].add(&c)
	}
	for _, uplink := range r.Uplinks {
		if uplink.VHost != info.VHost || uplink.Queue != info.Name {
			continue
		}
		for i := range readers {
			if readers[i].Name == queue.UplinkTagPrefix+uplink.Name {
				readers[i].Uplink = uplink.State
			}
		}
	}
	return readers
}

func (each *reader) add(c *queue.ConsumerInfo) {
	each.Consumers++
	each.Unacknowledged += c.Unacked
	if c.Connection != "" && (each.Channel == "" || c.State != queue.StateStandby) {
		each.Channel, each.Prefetch = channelName(c.Connection, c.Channel), c.Prefetch
	}
}

// lookUp returns nil if the queue has gone since it was listed.
func (r *request) lookUp(info *queue.Info) *broker.Queue {
	v, exists := r.Broker.VHost(info.VHost)
	if !exists {
		return nil
	}
	q, _ := v.Inspect(info.Name)
	return q
}
