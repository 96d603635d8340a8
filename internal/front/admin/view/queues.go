// Package view finds what a caller may see of the running broker, and describes it,
// for the API, the metrics and the page.
package view

import (
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/rates"
	"runnel/internal/front/admin/web"
)

// FindQueues returns those in the virtual host of the path, or in all that the caller may see.
func FindQueues(r *web.Request) ([]queue.Info, error) {
	return web.InVHosts(r, r.Broker.Queues, func(q *queue.Info) string { return q.VHost })
}

// FindQueue returns the queue in the path.
func FindQueue(r *web.Request) (*broker.Queue, error) {
	v, err := r.VHost()
	if err != nil {
		return nil, err
	}
	return v.Inspect(r.PathValue("queue"))
}

// CountMessages adds a queue's messages. A stream's are all ready, acknowledged or not.
func CountMessages(counts *api.MessageCounts, q *queue.Info) {
	counts.MessagesReady += q.Messages
	counts.MessagesUnacknowledged += q.Unacked
	counts.DeadLetters += q.DeadLetters.Count
	counts.Messages += q.Messages + q.DeadLetters.Count
	if q.Type != settings.TypeStream {
		counts.Messages += q.Unacked
	}
}

func MessageStats(r *web.Request, vhost, name string, traffic *queue.Traffic) api.MessageStats {
	now := time.Now()
	rate := func(kind string, value int64) api.Rate {
		return r.Node.Rates.Of(rates.Key{Kind: kind, VHost: vhost, Name: name}, value, r.Node.Started, now)
	}
	return api.MessageStats{
		Publish: traffic.Published, PublishDetails: rate("publish", traffic.Published),
		DeliverGet: traffic.Delivered, DeliverGetDetails: rate("deliver", traffic.Delivered),
		Ack: traffic.Acked, AckDetails: rate("ack", traffic.Acked),
		Redeliver: traffic.Redelivered, RedeliverDetails: rate("redeliver", traffic.Redelivered),
	}
}

// trends answers RabbitMQ's request for a history of a queue's lengths, with all that there is.
func trends(r *web.Request, q *queue.Info, counts *api.MessageCounts) api.Trends {
	if !strings.Contains(r.URL.RawQuery, "lengths_age=") {
		return api.Trends{}
	}
	now := time.Now()
	trend := func(kind string, value int64) *api.Trend {
		return &api.Trend{
			Rate:    r.Node.Rates.OfLevel(rates.Key{Kind: kind, VHost: q.VHost, Name: q.Name}, value, now),
			Samples: []api.Sample{{Sample: value, Timestamp: now.UnixMilli()}},
		}
	}
	return api.Trends{
		MessagesTrend: trend("messages", counts.Messages), ReadyTrend: trend("ready", counts.MessagesReady),
		UnacknowledgedTrend: trend("unacknowledged", counts.MessagesUnacknowledged),
	}
}

func Queue(r *web.Request, q *queue.Info) api.Queue {
	described := api.Queue{
		Name: q.Name, VHost: q.VHost, Type: q.Type, Durable: q.Durable, AutoDelete: q.AutoDelete, Exclusive: q.Exclusive,
		Arguments: convert.TableToJSON(q.Arguments), Node: r.Node.Name, State: "running", Problem: q.Fault, DeadLettersHeld: q.DeadLetters.Obstacle,
		DiskBytes: q.DiskBytes, Consumers: q.Consumers, MessageStats: MessageStats(r, q.VHost, q.Name, &q.Traffic),
	}
	described.AppliedPolicies = convert.AppliedPolicies(q.Settings.Policies())
	CountMessages(&described.MessageCounts, q)
	described.Trends = trends(r, q, &described.MessageCounts)
	if q.Paused {
		described.State = "paused"
	}
	if q.Fault != "" {
		described.State = "down"
	} else if q.Type == settings.TypeStream {
		described.Stream = &api.Stream{
			FirstOffset: q.FirstOffset, NextOffset: q.NextOffset, OldestTime: convert.JSONTime(q.OldestTime), NewestTime: convert.JSONTime(q.NewestTime),
			Segments: q.Segments, Retention: convert.DescribeRetention(&q.Retention), DroppedUnread: q.MissedBefore + q.DroppedUnread, Keys: q.Keys,
		}
	}
	return described
}

// SplitStreams reorders all, and keeps the order within each part.
func SplitStreams(all []queue.Info) (streams, others []queue.Info) {
	others = convert.Filter(all, func(q *queue.Info) bool {
		if q.Type == settings.TypeStream {
			streams = append(streams, *q)
		}
		return q.Type != settings.TypeStream
	})
	return streams, others
}
