package metrics

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/config"
	"runnel/internal/front/admin/view"
	"runnel/internal/order"
)

func writeUplinkMetrics(e *exposition, uplinks []api.Uplink) {
	type uplink = api.Uplink
	t := newSeriesTable(e, "runnel_uplink_", uplinks, func(u *uplink) labels {
		return labelled("uplink", u.Name).with("vhost", u.VHost).with("queue", u.Queue)
	})
	t.gauges("up", "1 if it is connected and sends what there is.", func(u *uplink) int64 { return oneIf(u.State == view.UplinkRunning) })
	t.states("state", "Always 1, with its state as a label.", func(u *uplink) string { return u.State })
	t.gauges("lag", "Messages that the far side has yet to confirm.", func(u *uplink) int64 { return u.Lag })
	t.gauges("live_lag", "With live_first, the part of the lag that goes first.", func(u *uplink) int64 { return u.LiveLag })
	t.gauges("backlog_lag", "With live_first, the part of the lag that was set aside.", func(u *uplink) int64 { return u.BacklogLag })
	t.gauges("pulls", "1 if it brings messages here, and 0 if it sends them.", func(u *uplink) int64 { return oneIf(u.Direction == config.Pull) })
	t.gauges("in_flight", "Messages that are sent and not confirmed.", func(u *uplink) int64 { return u.InFlight })
	t.counters("forwarded_total", "Messages that the far side confirmed.", func(u *uplink) int64 { return u.Forwarded })
	t.counters("forwarded_bytes_total", "Bytes in the bodies of forwarded messages.", func(u *uplink) int64 { return u.ForwardedBytes })
	t.counters("sent_bytes_total", "Bytes written to its sockets, with TLS and logins.", func(u *uplink) int64 { return u.SentBytes })
	t.counters("received_bytes_total", "Bytes read from its sockets, with TLS and logins.", func(u *uplink) int64 { return u.ReceivedBytes })
	t.counters("dead_lettered_total", "Refused messages that went to its dead_letter queue.", func(u *uplink) int64 { return u.DeadLettered })
	t.counters("errors_total", "Failed connections and refused messages.", func(u *uplink) int64 { return u.Errors })
	t.times("last_success_timestamp_seconds", "When the last confirm came, or 0.", func(u *uplink) time.Time { return u.LastSuccess })
	t.times("last_error_timestamp_seconds", "When the last error happened, or 0.", func(u *uplink) time.Time { return u.LastErrorAt })
}

func writeReplicationMetrics(e *exposition, r *api.Replication) {
	leads := r.Role == api.RoleLeader
	e.family("runnel_replication_info", kindGauge, "Always 1, with this node's name and role, and its leader, as labels.")
	e.sample(labelled("name", r.Name).with("role", r.Role).with("leader", r.Leader), 1)
	e.gauge("runnel_replication_leader", "1 on the leader.", oneIf(leads))
	e.gauge("runnel_replication_epoch", "Rises with every change of leader.", int64(r.Epoch))
	e.gauge("runnel_replication_in_sync", "1 if this node has every confirmed message.", oneIf(r.InSync))
	if !leads {
		e.gauge("runnel_replication_lag_bytes", "What this follower has yet to copy.", r.LagBytes)
		return
	}

	// One that has reconnected may be listed twice for a moment.
	type follower = api.Follower
	followers := slices.Clone(r.Followers)
	order.Sort(followers, func(a, b follower) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(oneIf(b.InSync), oneIf(a.InSync)))
	})
	followers = slices.CompactFunc(followers, func(a, b follower) bool { return a.Name == b.Name })
	copies := int64(1)
	for _, f := range followers {
		copies += oneIf(f.InSync)
	}
	e.gauge("runnel_replication_copies", "Nodes that are in sync, the leader included.", copies)
	e.gauge("runnel_replication_min_copies", "Copies below which publishers are blocked.", int64(r.MinCopies))
	t := newSeriesTable(e, "runnel_follower_", followers, func(f *follower) labels { return labelled("follower", f.Name) })
	t.gauges("in_sync", "1 if it has every confirmed message.", func(f *follower) int64 { return oneIf(f.InSync) })
	t.gauges("lag_bytes", "What it has yet to copy.", func(f *follower) int64 { return f.LagBytes })
	t.column("lag_seconds", kindGauge, "How long the oldest change that it lacks has waited.", func(l labels, f *follower) { t.sample(l, f.LagSeconds) })
}
