package metrics

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
	"runnel/internal/order"
)

func writeQueueMetrics(e *exposition, r *web.Request, all []queue.Info) {
	type info = queue.Info
	streams, others := view.SplitStreams(all)

	t := writeCommonMetrics(e, "queue", others)
	t.counters("redelivered_total", "Messages that were delivered again.", func(q *info) int64 { return q.Redelivered })
	t.counters("rejected_total", "Deliveries that were rejected and not requeued.", func(q *info) int64 { return q.Rejected })

	t = newQueueTable(e, "queue", convert.Filter(others, func(q *info) bool { return q.HasDeadLetterExchange }))
	t.gauges("dead_letters", "Dead letters that are not yet in their next queue.", func(q *info) int64 { return q.DeadLetters.Count })
	t.counters("looped_dead_letters_total", "Dead letters kept from a queue in which they had died before.", func(q *info) int64 { return q.LoopedDeadLetters })
	t.counters("unroutable_dead_letters_total", "Dead letters that matched no queue.", func(q *info) int64 { return q.UnroutableDeadLetters })

	t = writeCommonMetrics(e, "stream", streams)
	t.counters("repeats_total", "Messages not stored, since their producer had sent them before.", func(q *info) int64 { return q.Repeats })
	t.counters("looped_by_uplinks_total", "Messages not stored, since a loop of uplinks had brought them again.", func(q *info) int64 { return q.UplinkLoops })
	t.gauges("first_offset", "Offset of the oldest message.", func(q *info) int64 { return q.FirstOffset })
	t.gauges("next_offset", "Offset that the next message will get.", func(q *info) int64 { return q.NextOffset })
	t.gauges("keys", "Routing keys whose last messages it keeps.", func(q *info) int64 { return q.Keys })
	t.times("oldest_timestamp_seconds", "When the oldest message arrived, or 0.", func(q *info) time.Time { return q.OldestTime })
	t.times("newest_timestamp_seconds", "When the newest message arrived, or 0.", func(q *info) time.Time { return q.NewestTime })

	writeReaderMetrics(e, r, t)
}

func newQueueTable(e *exposition, noun string, queues []queue.Info) seriesTable[queue.Info] {
	return newSeriesTable(e, "runnel_"+noun+"_", queues, func(q *queue.Info) labels { return labelled("vhost", q.VHost).with(noun, q.Name) })
}

// writeCommonMetrics writes what queues and streams both have, under the one name or the other.
func writeCommonMetrics(e *exposition, noun string, queues []queue.Info) seriesTable[queue.Info] {
	type info = queue.Info
	t := newQueueTable(e, noun, queues)
	t.gauges("up", "0 if its files could not be opened.", func(q *info) int64 { return oneIf(q.Fault == "") })
	t.gauges("messages", "Messages that a new consumer could get.", func(q *info) int64 { return q.Messages })
	t.gauges("unacknowledged", "Deliveries that are not settled.", func(q *info) int64 { return q.Unacked })
	t.gauges("consumers", "Consumers.", func(q *info) int64 { return int64(q.Consumers) })
	t.gauges("disk_bytes", "Size of its messages' files.", func(q *info) int64 { return q.DiskBytes })
	t.counters("published_total", "Messages stored.", func(q *info) int64 { return q.Published })
	t.counters("published_bytes_total", "Bytes in the bodies of stored messages.", func(q *info) int64 { return q.PublishedBytes })
	t.counters("delivered_total", "Messages sent to consumers.", func(q *info) int64 { return q.Delivered })
	t.counters("delivered_bytes_total", "Bytes in the bodies of delivered messages.", func(q *info) int64 { return q.DeliveredBytes })
	t.counters("acknowledged_total", "Deliveries that were acknowledged.", func(q *info) int64 { return q.Acked })
	t.counters("dropped_unread_total", "Messages dropped before a reader had them.", func(q *info) int64 { return q.DroppedUnread })
	t.counters("damage_total", "Findings of damaged or missing data.", func(q *info) int64 { return q.Damage })
	return t
}

func writeReaderMetrics(e *exposition, r *web.Request, streams seriesTable[queue.Info]) {
	t := seriesTable[view.Reader]{exposition: e, prefix: "runnel_stream_consumer_"}
	for i := range streams.rows {
		readers := view.Readers(r, &streams.rows[i])
		// A tag is unique only on its channel. Of those that share one, the furthest behind speaks for all.
		order.Sort(readers, func(a, b view.Reader) int { return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(b.Lag, a.Lag)) })
		for _, each := range slices.CompactFunc(readers, func(a, b view.Reader) bool { return a.Name == b.Name }) {
			t.rows, t.labels = append(t.rows, each), append(t.labels, streams.labels[i].with("consumer", each.Name))
		}
	}
	t.gauges("lag", "Messages that a consumer, connected or not, has yet to get or acknowledge.", func(c *view.Reader) int64 { return c.Lag })
	t.gauges("offset", "Where it would resume or, without a bookmark, what it gets next.", func(c *view.Reader) int64 { return c.Offset })
	t.states("state", "Always 1, with what it waits for as a label.", func(c *view.Reader) string { return c.State })
}
