package view

import (
	"os"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

func Status(r *web.Request) api.Status {
	now := time.Now()
	status := api.Status{
		Version: r.Node.Version, Node: r.Node.Name, Time: convert.JSONTime(now), UptimeSeconds: int64(now.Sub(r.Node.Started) / time.Second),
		DataDir: r.Node.Config.DataDir, Healthy: r.Health == nil, MemoryBytes: ResidentBytes(), Listeners: append([]api.Listener{}, r.Node.Listeners...),
		Alarms: []api.Alarm{}, Damage: []api.Damage{}, Uplinks: []api.Uplink{}, Runtime: readRuntime(), Limits: describeLimits(&r.Node.Config.Limits),
	}
	if r.Health != nil {
		status.Problem = r.Health.Error()
	}
	if r.Replication != nil {
		status.Replication = new(*r.Replication)
		status.Replication.Followers = append([]api.Follower{}, r.Replication.Followers...)
	}
	for _, uplink := range r.Uplinks {
		if r.SeesVHost(uplink.VHost) {
			status.Uplinks = append(status.Uplinks, uplink)
		}
	}
	if r.Broker == nil {
		return status
	}
	status.Disk = api.Disk(r.Broker.Disk())
	if alarm := r.Broker.Alarm(); alarm != nil {
		status.Alarms = append(status.Alarms, api.Alarm{Reason: alarm.Reason, Since: convert.JSONTime(alarm.Since)})
	}
	sum := Summarize(r)
	status.MQTT = MQTT(r)
	status.Totals, status.Damage = sum.Totals, append(status.Damage, sum.damage...)
	return status
}

func describeLimits(l *config.Limits) api.Limits {
	return api.Limits{
		Memory: l.Memory, MaxMessageSize: l.MaxMessageSize, MaxIncomingBytes: l.MaxIncomingBytes, MaxConnections: l.MaxConnections, MaxConsumers: l.MaxConsumers,
		MaxQueues: l.MaxQueues, MaxExchanges: l.MaxExchanges, MaxBindings: l.MaxBindings, MaxUsers: l.MaxUsers, MaxVHosts: l.MaxVHosts,
	}
}

// Summary adds up what the caller may see.
type Summary struct {
	Totals  api.Totals
	Traffic queue.Traffic
	damage  []api.Damage
}

func Summarize(r *web.Request) Summary {
	var sum Summary
	totals, traffic := &sum.Totals, &sum.Traffic
	var damageInQueues int64
	queues, _ := FindQueues(r) // with no virtual host in the path, none can be missing
	for i := range queues {
		q := &queues[i]
		CountMessages(&totals.MessageCounts, q)
		totals.Consumers += q.Consumers
		totals.Queues++
		damageInQueues += q.Damage
		if q.Type == settings.TypeStream {
			totals.Streams++
		}
		if q.Damage > 0 || q.Fault != "" {
			sum.damage = append(sum.damage, describeDamage(q))
		}
		addTraffic(traffic, &q.Traffic)
	}
	vhosts, _ := r.VHosts()
	for _, v := range vhosts {
		totals.Exchanges += len(v.Exchanges())
	}
	if r.SeesEverything() {
		// Unlike the sum, these count a message once and outlast their queues.
		all, connections := r.Broker.Totals(), r.Servers.Totals()
		*traffic, totals.Connections, totals.Channels = all.Traffic, connections.Connections, connections.Channels
		totals.Messages += all.DeadLetters - totals.DeadLetters
		totals.DeadLetters = all.DeadLetters
		if elsewhere := all.Damage - damageInQueues; elsewhere > 0 {
			sum.damage = append(sum.damage, api.Damage{Count: elsewhere, Detail: "in the folder's own files, or in a queue that has since been deleted; see the log"})
		}
	} else {
		connections, _ := FindConnections(r)
		totals.Connections, totals.Channels = len(connections), len(VisibleChannels(r))
	}
	totals.Published, totals.PublishedBytes = traffic.Published, traffic.PublishedBytes
	totals.Delivered, totals.DeliveredBytes = traffic.Delivered, traffic.DeliveredBytes
	totals.Acknowledged, totals.DroppedUnread = traffic.Acked, traffic.DroppedUnread
	totals.LoopedDeadLetters, totals.UnroutableDeadLetters = traffic.LoopedDeadLetters, traffic.UnroutableDeadLetters
	totals.UplinkLoops = traffic.UplinkLoops
	return sum
}

func addTraffic(sum, more *queue.Traffic) {
	sum.Published += more.Published
	sum.PublishedBytes += more.PublishedBytes
	sum.Delivered += more.Delivered
	sum.DeliveredBytes += more.DeliveredBytes
	sum.Redelivered += more.Redelivered
	sum.UplinkLoops += more.UplinkLoops
	sum.Acked += more.Acked
	sum.DroppedUnread += more.DroppedUnread
	sum.LoopedDeadLetters += more.LoopedDeadLetters
	sum.UnroutableDeadLetters += more.UnroutableDeadLetters
}

func describeDamage(q *queue.Info) api.Damage {
	damage := api.Damage{VHost: q.VHost, Queue: q.Name, Count: q.Damage, Detail: "damaged or missing data was passed over; the log says which"}
	if q.Fault != "" {
		damage.Count, damage.Detail = max(q.Damage, 1), "it cannot be opened: "+q.Fault
	}
	return damage
}

// ResidentBytes is what the kernel counts or, where that cannot be read, what Go holds.
func ResidentBytes() int64 {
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
