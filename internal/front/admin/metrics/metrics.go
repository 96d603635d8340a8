// Package metrics answers Prometheus. A new metric is one line in the function for its
// subject, and one in docs/monitoring.md.
package metrics

import (
	"bufio"
	"compress/gzip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
)

// compressFromQueues is where a scrape grows large enough to be worth the megabyte that gzip takes.
const compressFromQueues = 100

// Routes has the one that Prometheus scrapes.
var Routes = []web.Route{web.On("GET", "/metrics", web.Monitor|web.OnFollower, scrape)}

func scrape(r *web.Request) error {
	var queues []queue.Info
	if r.Broker != nil {
		queues = r.Broker.Queues()
	}
	r.Writer.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	if len(queues) < compressFromQueues || !acceptsGzip(r) {
		return writeMetrics(bufio.NewWriterSize(r.Writer, web.ChunkBytes), r, queues)
	}
	r.Writer.Header().Set("Content-Encoding", "gzip")
	packed, _ := gzip.NewWriterLevel(r.Writer, gzip.BestSpeed) // the level is valid
	if err := writeMetrics(bufio.NewWriterSize(packed, web.ChunkBytes), r, queues); err != nil {
		return err
	}
	return packed.Close()
}

func acceptsGzip(r *web.Request) bool {
	return slices.Contains(strings.Split(strings.ReplaceAll(r.Header.Get("Accept-Encoding"), " ", ""), ","), "gzip")
}

func writeMetrics(w *bufio.Writer, r *web.Request, queues []queue.Info) error {
	e := &exposition{Writer: w}
	writeProcessMetrics(e, r)
	if r.Replication != nil {
		writeReplicationMetrics(e, r.Replication)
	}
	if r.Broker != nil {
		totals := r.Broker.Totals()
		writeTrafficMetrics(e, &totals)
		writeClientMetrics(e, r, &totals)
		writeDiskMetrics(e, r.Broker, &totals)
		writeMQTTMetrics(e, r)
		writeUplinkMetrics(e, r.Uplinks)
		writeQueueMetrics(e, r, queues)
	}
	return e.Flush()
}

func writeProcessMetrics(e *exposition, r *web.Request) {
	e.family("runnel_build_info", kindGauge, "Always 1, with the version as a label.")
	e.sample(labelled("version", r.Node.Version), 1)
	e.gauge("runnel_healthy", "1 if /healthz answers 200.", oneIf(r.Health == nil))
	e.gauge("runnel_uptime_seconds", "Time since the process started.", int64(time.Since(r.Node.Started)/time.Second))
	e.gauge("process_resident_memory_bytes", "Memory in use.", view.ResidentBytes())
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		e.family("process_cpu_seconds_total", kindCounter, "Processor time used.")
		e.sample("", time.Duration(usage.Utime.Nano()+usage.Stime.Nano()).Seconds())
	}
}

func writeTrafficMetrics(e *exposition, t *broker.Totals) {
	e.counter("runnel_published_total", "Messages taken in, each once however many queues it went to.", t.Published)
	e.counter("runnel_published_bytes_total", "Bytes in the bodies of published messages.", t.PublishedBytes)
	e.counter("runnel_delivered_total", "Messages sent to consumers, redeliveries included.", t.Delivered)
	e.counter("runnel_delivered_bytes_total", "Bytes in the bodies of delivered messages.", t.DeliveredBytes)
	e.counter("runnel_redelivered_total", "Messages that were delivered again.", t.Redelivered)
	e.counter("runnel_acknowledged_total", "Deliveries that were acknowledged, or needed no acknowledgement.", t.Acked)
	e.counter("runnel_rejected_total", "Deliveries that were rejected and not requeued.", t.Rejected)
	e.counter("runnel_unroutable_total", "Messages that matched no queue.", t.Unroutable)
	e.counter("runnel_repeats_total", "Messages confirmed and not stored, since their producer had sent them before.", t.Repeats)
	e.counter("runnel_looped_by_uplinks_total", "Messages confirmed and not stored, since a loop of uplinks had brought them again.", t.UplinkLoops)
	e.counter("runnel_dropped_unread_total", "Messages dropped by retention, or for room, before a reader had them.", t.DroppedUnread)
	e.gauge("runnel_delayed_messages", "Messages that wait in delayed exchanges.", t.Delayed)
	e.gauge("runnel_dead_letters", "Dead letters that are not yet in their next queue, those of deleted queues too.", t.DeadLetters)
	e.counter("runnel_looped_dead_letters_total", "Dead letters kept from a queue in which they had died before.", t.LoopedDeadLetters)
	e.counter("runnel_unroutable_dead_letters_total", "Dead letters that matched no queue.", t.UnroutableDeadLetters)
}

func writeClientMetrics(e *exposition, r *web.Request, t *broker.Totals) {
	clients := r.Servers.Totals()
	e.gauge("runnel_queues", "Queues that are not streams.", int64(t.Queues))
	e.gauge("runnel_streams", "Streams.", int64(t.Streams))
	e.gauge("runnel_connections", "Open connections, of any protocol.", int64(clients.Connections))
	e.gauge("runnel_channels", "Open channels.", int64(clients.Channels))
	e.gauge("runnel_consumers", "Consumers.", int64(t.Consumers))
	e.counter("runnel_connections_opened_total", "Connections that logged in.", clients.ConnectionsOpened)
	e.counter("runnel_network_received_bytes_total", "Bytes read from clients.", clients.ReceivedBytes)
	e.counter("runnel_network_sent_bytes_total", "Bytes written to clients.", clients.SentBytes)
}

func writeDiskMetrics(e *exposition, b *broker.Broker, t *broker.Totals) {
	disk := b.Disk()
	e.gauge("runnel_alarm", "1 while publishers are blocked.", oneIf(b.Alarm() != nil))
	e.gauge("runnel_disk_used_bytes", "Size of the messages' files or, with a budget, of the data folder.", disk.UsedBytes)
	if disk.BudgetBytes > 0 {
		e.gauge("runnel_disk_budget_bytes", "The limit on the data folder.", disk.BudgetBytes)
	}
	if disk.TotalBytes > 0 {
		e.gauge("runnel_disk_size_bytes", "Size of the file system.", disk.TotalBytes)
		e.gauge("runnel_disk_free_bytes", "Free space on the file system.", disk.FreeBytes)
		e.gauge("runnel_disk_reserve_bytes", "Free space below which publishers are blocked.", disk.ReserveBytes)
	}
	e.counter("runnel_damage_total", "Findings of damaged or missing data.", t.Damage)
	e.counter("runnel_torn_writes_total", "Unconfirmed writes that a crash had cut short.", t.TornTails)
	e.counter("runnel_disk_failures_total", "Reads and writes that failed.", t.DiskFailures)
	e.counter("runnel_compressed_segments_total", "Cold segments that were compressed.", t.CompressedSegments)

	e.family("runnel_sync_duration_seconds", kindHistogram, "Time taken to sync messages to disk.")
	for _, bucket := range t.Syncs.Buckets {
		e.part("_bucket", labelled("le", strconv.FormatFloat(bucket.UpTo.Seconds(), 'f', -1, 64)), float64(bucket.Count))
	}
	e.part("_bucket", labelled("le", "+Inf"), float64(t.Syncs.Count))
	e.part("_sum", "", t.Syncs.Sum.Seconds())
	e.part("_count", "", float64(t.Syncs.Count))
}
