package admin

import (
	"time"

	"runnel/internal/api"
	"runnel/internal/broker/queue"
)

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
	traffic queue.Traffic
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
		totals.Messages += all.DeadLetters - totals.DeadLetters
		totals.DeadLetters = all.DeadLetters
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
