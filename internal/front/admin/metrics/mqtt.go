package metrics

import (
	"cmp"

	"runnel/internal/api"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
	"runnel/internal/order"
)

// maxSessionSeries keeps a fleet of sensors from becoming a series each.
const maxSessionSeries = 20

func writeMQTTMetrics(e *exposition, r *web.Request) {
	if !view.UsesMQTT(r) {
		return
	}
	t, c := r.Broker.MQTTTotals()
	e.gauge("runnel_mqtt_sessions", "Sessions, with or without their clients.", int64(t.Sessions))
	e.gauge("runnel_mqtt_clients", "Sessions whose clients are connected.", int64(t.Connected))
	e.gauge("runnel_mqtt_subscriptions", "Subscriptions.", int64(t.Subscriptions))
	e.gauge("runnel_mqtt_backlog", "Messages that wait, once for each session or shared subscription.", t.Backlog)
	e.gauge("runnel_mqtt_retained", "Topics with a retained message.", t.Retained)
	e.family("runnel_mqtt_disk_bytes", kindGauge, "Size of MQTT's files.")
	e.sample(labelled("part", "messages"), float64(t.MessageBytes))
	e.sample(labelled("part", "sessions"), float64(t.SessionBytes))
	e.sample(labelled("part", "retained"), float64(t.RetainedBytes))
	e.gauge("runnel_mqtt_state_bytes", "Memory that sessions, subscriptions and wills count for.", c.StateBytes)
	e.gauge("runnel_mqtt_state_limit_bytes", "The most that they may.", c.MaxStateBytes)
	e.counter("runnel_mqtt_delivered_total", "Messages sent to MQTT clients.", c.Delivered)
	e.family("runnel_mqtt_dropped_total", kindCounter, "Deliveries that were not made.")
	e.sample(labelled("cause", "slow"), float64(c.DroppedSlow))
	e.sample(labelled("cause", "expired"), float64(c.DroppedExpired))
	e.sample(labelled("cause", "too_large"), float64(c.DroppedTooLarge))
	e.sample(labelled("cause", "forbidden"), float64(c.DroppedForbidden))
	e.sample(labelled("cause", "disk_full"), float64(c.DroppedForRoom))

	type info = mqttstore.SessionInfo
	sessions, _ := view.FindSessions(r) // with no virtual host in the path, none can be missing
	sessions = convert.Filter(sessions, func(s *info) bool { return s.Backlog > 0 })
	order.Stable(sessions, func(a, b info) int { return cmp.Compare(b.BacklogBytes, a.BacklogBytes) })
	largest := newSeriesTable(e, "runnel_mqtt_session_", sessions[:min(len(sessions), maxSessionSeries)], func(s *info) labels {
		return labelled("vhost", s.VHost).with("client_id", api.ShownClientID(s.ClientID))
	})
	largest.gauges("backlog", "Messages that wait for one of the sessions with the largest backlogs.", func(s *info) int64 { return s.Backlog })
	largest.gauges("backlog_bytes", "About how much disk they take.", func(s *info) int64 { return s.BacklogBytes })
}
