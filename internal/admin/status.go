package admin

import (
	"fmt"
	"net/http"
	"os"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
)

// rabbitVersion is the RabbitMQ whose API and definitions these follow. Tools refuse to work without one.
const rabbitVersion = "4.0.0"

func (h *Handler) healthz(r *request) error {
	r.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if r.Health != nil {
		r.w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(r.w, r.Health)
	} else {
		fmt.Fprintln(r.w, "ok")
	}
	return nil
}

func (h *Handler) getStatus(r *request) error { return r.replyOne(h.status(r)) }

func (h *Handler) status(r *request) api.Status {
	now := time.Now()
	status := api.Status{
		Version: h.Version, Node: h.node, Time: jsonTime(now), UptimeSeconds: int64(now.Sub(h.started) / time.Second),
		DataDir: h.Config.DataDir, Healthy: r.Health == nil, MemoryBytes: residentBytes(), Listeners: append([]api.Listener{}, h.Listeners...),
		Alarms: []api.Alarm{}, Damage: []api.Damage{}, Uplinks: []api.Uplink{}, Runtime: readRuntime(),
	}
	if r.Health != nil {
		status.Problem = r.Health.Error()
	}
	if r.Replication != nil {
		status.Replication = new(*r.Replication)
		status.Replication.Followers = append([]api.Follower{}, r.Replication.Followers...)
	}
	for _, uplink := range r.Uplinks {
		if r.seesVHost(uplink.VHost) {
			status.Uplinks = append(status.Uplinks, uplink)
		}
	}
	if r.Broker == nil {
		return status
	}
	status.Disk = api.Disk(r.Broker.Disk())
	if alarm := r.Broker.Alarm(); alarm != nil {
		status.Alarms = append(status.Alarms, api.Alarm{Reason: alarm.Reason, Since: jsonTime(alarm.Since)})
	}
	sum := r.summarize()
	status.Totals, status.Damage = sum.totals, append(status.Damage, sum.damage...)
	return status
}

// summary adds up what the caller may see.
type summary struct {
	totals  api.Totals
	traffic broker.Traffic
	damage  []api.Damage
}

func (r *request) summarize() summary {
	var sum summary
	totals, traffic := &sum.totals, &sum.traffic
	var damageInQueues int64
	queues, _ := r.queues() // with no virtual host in the path, none can be missing
	for i := range queues {
		q := &queues[i]
		countMessages(&totals.MessageCounts, q)
		totals.Consumers += q.Consumers
		if totals.Queues++; q.Type == typeStream {
			totals.Streams++
		}
		if damageInQueues += q.Damage; q.Damage > 0 || q.Fault != "" {
			sum.damage = append(sum.damage, describeDamage(q))
		}
		addTraffic(traffic, &q.Traffic)
	}
	vhosts, _ := r.vhosts()
	for _, v := range vhosts {
		totals.Exchanges += len(v.Exchanges())
	}
	if r.seesEverything() {
		// Unlike the sum, these count a message once and outlast their queues.
		all, connections := r.Broker.Totals(), r.Server.Totals()
		*traffic, totals.Connections, totals.Channels = all.Traffic, connections.Connections, connections.Channels
		if elsewhere := all.Damage - damageInQueues; elsewhere > 0 {
			sum.damage = append(sum.damage, api.Damage{Count: elsewhere, Detail: "in the folder's own files, or in a queue that has since been deleted; see the log"})
		}
	} else {
		connections, _ := r.connections()
		totals.Connections, totals.Channels = len(connections), len(r.channels())
	}
	totals.Published, totals.PublishedBytes = traffic.Published, traffic.PublishedBytes
	totals.Delivered, totals.DeliveredBytes = traffic.Delivered, traffic.DeliveredBytes
	totals.Acknowledged, totals.DroppedUnread = traffic.Acked, traffic.DroppedUnread
	return sum
}

func addTraffic(sum, more *broker.Traffic) {
	sum.Published += more.Published
	sum.PublishedBytes += more.PublishedBytes
	sum.Delivered += more.Delivered
	sum.DeliveredBytes += more.DeliveredBytes
	sum.Redelivered += more.Redelivered
	sum.Acked += more.Acked
	sum.DroppedUnread += more.DroppedUnread
}

func describeDamage(q *broker.QueueInfo) api.Damage {
	damage := api.Damage{VHost: q.VHost, Queue: q.Name, Count: q.Damage, Detail: "damaged or missing data was passed over; the log says which"}
	if q.Fault != "" {
		damage.Count, damage.Detail = max(q.Damage, 1), "it cannot be opened: "+q.Fault
	}
	return damage
}

// residentBytes is what the kernel counts or, where that cannot be read, what Go holds.
func residentBytes() int64 {
	statm, _ := os.ReadFile("/proc/self/statm")
	if fields := strings.Fields(string(statm)); len(fields) > 1 {
		if pages, err := strconv.ParseInt(fields[1], 10, 64); err == nil {
			return pages * int64(os.Getpagesize())
		}
	}
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}

func readRuntime() api.Runtime {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	return api.Runtime{Goroutines: int64(runtime.NumGoroutine()), LiveHeapBytes: int64(heap[0].Value.Uint64())}
}

func (h *Handler) overview(r *request) error {
	sum := r.summarize()
	viewpoint := ""
	if !r.seesEverything() {
		viewpoint = r.user.Name
	}
	overview := api.Overview{
		ProductName: "runnel", ProductVersion: h.Version, ManagementVersion: rabbitVersion, RabbitMQVersion: rabbitVersion,
		ClusterName: h.node, Node: h.node, RatesMode: "basic", Listeners: append([]api.Listener{}, h.Listeners...),
		MessageStats: h.messageStats("", viewpoint, &sum.traffic, time.Now()),
		QueueTotals:  sum.totals.MessageCounts, ObjectTotals: sum.totals.ObjectTotals,
	}
	for _, name := range [...]string{"direct", "fanout", "headers", "topic"} {
		overview.ExchangeTypes = append(overview.ExchangeTypes, api.ExchangeType{Name: name, Enabled: true})
	}
	return r.replyOne(overview)
}

func (h *Handler) clusterName(r *request) error {
	return r.reply(map[string]string{"name": h.node})
}

func (h *Handler) describeNode(r *request) api.Node {
	disk := r.Broker.Disk()
	return api.Node{
		Name: h.node, Type: "disc", Running: true, OSPid: strconv.Itoa(os.Getpid()), UptimeMillis: time.Since(h.started).Milliseconds(),
		Processors: runtime.NumCPU(), MemUsed: residentBytes(), Partitions: []string{},
		DiskFree: disk.FreeBytes, DiskFreeLimit: disk.ReserveBytes, DiskFreeAlarm: r.Broker.LowOnDisk(),
	}
}

func (h *Handler) listNodes(r *request) error { return r.reply([]api.Node{h.describeNode(r)}) }

func (h *Handler) getNode(r *request) error {
	if r.PathValue("node") != h.node {
		return notFound("no node %.255q; this is %q", r.PathValue("node"), h.node)
	}
	return r.replyOne(h.describeNode(r))
}

func (h *Handler) healthCheck(r *request) error {
	if check := r.PathValue("check"); check != "alarms" && check != "local-alarms" {
		return notFound("no check %.40q; there are alarms and local-alarms", check)
	}
	return r.replyHealth()
}

func (h *Handler) aliveness(r *request) error {
	if _, err := r.vhost(); err != nil {
		return err
	}
	return r.replyHealth()
}

// replyHealth gives what /healthz does, in the shape of RabbitMQ's checks.
func (r *request) replyHealth() error {
	if r.Health != nil {
		return r.replyWith(http.StatusServiceUnavailable, map[string]string{"status": "failed", "reason": r.Health.Error()})
	}
	return r.reply(map[string]string{"status": "ok"})
}
