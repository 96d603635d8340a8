package view

import (
	"cmp"
	"slices"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
	"runnel/internal/mqtt/topic"
)

const (
	// A list has so many of each session's subscriptions, and so much of each retained body.
	listedSubscriptions, listedBodyBytes = 10, 256
)

// MQTT returns nil for a broker that has never had an MQTT client.
func MQTT(r *web.Request) *api.MQTT {
	if !UsesMQTT(r) {
		return nil
	}
	if r.SeesEverything() {
		totals, c := r.Broker.MQTTTotals()
		return &api.MQTT{
			Sessions: totals.Sessions, Connected: totals.Connected, Subscriptions: totals.Subscriptions, Backlog: totals.Backlog,
			Retained: totals.Retained, DiskBytes: totals.MessageBytes + totals.SessionBytes + totals.RetainedBytes,
			Dropped: api.MQTTDrops{Slow: c.DroppedSlow, Expired: c.DroppedExpired, TooLarge: c.DroppedTooLarge, Forbidden: c.DroppedForbidden, DiskFull: c.DroppedForRoom},
		}
	}
	var own api.MQTT
	sessions, _ := FindSessions(r) // with no virtual host in the path, none can be missing
	for i := range sessions {
		own.Sessions++
		own.Subscriptions += len(sessions[i].Subscriptions)
		own.Backlog += sessions[i].Backlog
		if sessions[i].Connection != "" {
			own.Connected++
		}
	}
	return &own
}

// UsesMQTT reports whether any virtual host that the caller may see does.
func UsesMQTT(r *web.Request) bool {
	vhosts, _ := r.VHosts() // with none in the path, none can be missing
	return slices.ContainsFunc(vhosts, func(v *broker.VHost) bool { return v.MQTT() != nil })
}

// FindSessions returns those that the caller may see: as with connections, its own or all.
func FindSessions(r *web.Request) (found []mqttstore.SessionInfo, err error) {
	vhosts, err := r.VHosts()
	if err != nil {
		return nil, err
	}
	for _, v := range vhosts {
		if store := v.MQTT(); store != nil {
			found = append(found, store.Sessions()...)
		}
	}
	return convert.Filter(found, func(s *mqttstore.SessionInfo) bool { return r.SeesEverything() || s.User == r.User.Name }), nil
}

// FindSession returns the one in the path.
func FindSession(r *web.Request) (mqttstore.SessionInfo, error) {
	sessions, err := FindSessions(r)
	name := r.PathValue("client")
	i := slices.IndexFunc(sessions, func(s mqttstore.SessionInfo) bool { return api.ShownClientID(s.ClientID) == name })
	if i < 0 {
		i = slices.IndexFunc(sessions, func(s mqttstore.SessionInfo) bool { return s.ClientID == name })
	}
	if i < 0 {
		return mqttstore.SessionInfo{}, cmp.Or(err, web.NotFound("no MQTT session %.300q in vhost %.255q", name, r.PathValue("vhost")))
	}
	return sessions[i], nil
}

// Session describes one with all its subscriptions.
func Session(_ *web.Request, s *mqttstore.SessionInfo) api.Session {
	return describeSession(s, len(s.Subscriptions))
}

// ListedSession describes one of many.
func ListedSession(_ *web.Request, s *mqttstore.SessionInfo) api.Session {
	return describeSession(s, min(len(s.Subscriptions), listedSubscriptions))
}

func describeSession(s *mqttstore.SessionInfo, subscriptions int) api.Session {
	described := api.Session{
		VHost: s.VHost, ClientID: api.ShownClientID(s.ClientID), User: s.User,
		Connected: s.Connection != "", Connection: s.Connection, AbsentSeconds: int64(s.AbsentFor / time.Second),
		Backlog: s.Backlog, BacklogBytes: s.BacklogBytes, InFlight: s.InFlight, Dropped: s.Dropped, SubscriptionCount: len(s.Subscriptions),
		Subscriptions: convert.Map(s.Subscriptions[:subscriptions], func(sub *mqttstore.SubscriptionInfo) api.Subscription { return api.Subscription(*sub) }),
	}
	if s.Expires || !s.Persistent {
		described.ExpirySeconds = new(int64(s.Expiry / time.Second))
	}
	return described
}

// TopicGuard checks a right to MQTT's exchange in a virtual host, and returns what says
// whether that takes in a topic.
func TopicGuard(r *web.Request, v *broker.VHost, right access.Right) (allows func(name string) bool, err error) {
	guard := r.Directory.Guard(r.User.Name, v.Name())
	if r.IsAdministrator() {
		guard = r.Directory.AdministratorGuard(r.User.Name, v.Name())
	}
	if !guard.Allows(right, mqttstore.Exchange) {
		return nil, web.Forbidden("%s access to exchange %q in vhost %.255q refused for user '%s'", right, mqttstore.Exchange, v.Name(), r.User.Name)
	}
	return func(name string) bool { return guard.AllowsTopic(right, mqttstore.Exchange, []byte(topic.Swap(name))) }, nil
}

// RetainedQuery selects retained messages. An empty Filter matches all, and BodyBytes is 0 in a list.
type RetainedQuery struct {
	Filter           string
	After            int64
	Count, BodyBytes int
}

// FindRetained returns those that the caller could get by subscribing.
func FindRetained(r *web.Request, v *broker.VHost, q RetainedQuery) (api.RetainedPage, error) {
	page, store := api.RetainedPage{Messages: []api.Retained{}, After: q.After, End: true}, v.MQTT()
	allows, err := TopicGuard(r, v, access.Read)
	if err != nil || store == nil {
		return page, err
	}
	if err := r.AcquireBulk(); err != nil {
		return page, err
	}
	err = store.EachRetained(q.Filter, q.After, func(found mqttstore.RetainedInfo) bool {
		switch {
		case !allows(found.Topic):
		case len(page.Messages) == q.Count:
			page.End = false
		default:
			page.Messages, page.After = append(page.Messages, describeRetained(v, found, q.BodyBytes)), found.Message.Offset
		}
		return page.End && r.Context().Err() == nil
	})
	return page, cmp.Or(err, r.Context().Err())
}

func describeRetained(v *broker.VHost, found mqttstore.RetainedInfo, bodyBytes int) api.Retained {
	stored := *found.Message
	stored.Body = stored.Body[:min(len(stored.Body), cmp.Or(bodyBytes, listedBodyBytes))]
	m := convert.DescribeMessage(&stored, false)
	described := api.Retained{
		VHost: v.Name(), Topic: found.Topic, QoS: found.QoS, Time: convert.JSONTime(stored.Time), Properties: m.Properties,
		PayloadBytes: m.PayloadBytes, Payload: m.Payload, PayloadEncoding: m.PayloadEncoding, Truncated: m.Truncated,
	}
	if bodyBytes == 0 {
		described.Properties = api.Properties{ContentType: m.Properties.ContentType} // the headers may be large
	}
	return described
}
