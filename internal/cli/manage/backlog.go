package manage

import (
	"cmp"
	"slices"

	"runnel/internal/api"
	"runnel/internal/order"
)

// A backlog is the lag of a bookmark, of an untracked consumer of a stream, or of a classic queue.
type backlog struct {
	VHost string `json:"vhost"`
	Queue string `json:"queue"`
	// Consumer is empty for a classic queue, whose consumers share the backlog.
	Consumer string `json:"consumer"`
	Lag      int64  `json:"lag"`
	api.Waiting
}

// findBacklogs puts the furthest behind first.
func findBacklogs(queues []api.Queue, consumers []api.Consumer, bookmarks []api.Bookmark) []backlog {
	behind := []backlog{}
	for _, b := range bookmarks {
		behind = append(behind, backlog{b.VHost, b.Stream, b.Name, b.Lag, b.Waiting})
	}
	waiting := map[api.QueueName]api.Waiting{}
	for _, c := range consumers {
		if c.Stream != nil && !c.Stream.Tracked {
			behind = append(behind, backlog{c.Queue.VHost, c.Queue.Name, c.ConsumerTag, c.Stream.Lag, c.Waiting})
		}
		// One that only stands by does not explain a backlog.
		if _, known := waiting[c.Queue]; !known || c.Active {
			waiting[c.Queue] = c.Waiting
		}
	}
	for _, q := range queues {
		if q.Type == streamType {
			continue
		}
		why, known := waiting[api.QueueName{Name: q.Name, VHost: q.VHost}]
		if !known && q.Consumers == 0 {
			why = api.Waiting{State: "absent", Reason: "no consumer is connected"}
		}
		behind = append(behind, backlog{q.VHost, q.Name, "", q.MessagesReady + q.MessagesUnacknowledged, why})
	}
	behind = slices.DeleteFunc(behind, func(l backlog) bool { return l.Lag == 0 })
	order.Stable(behind, func(a, b backlog) int { return cmp.Compare(b.Lag, a.Lag) })
	return behind
}
