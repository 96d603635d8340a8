package rest

import (
	"cmp"
	"math"
	"strconv"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
	"runnel/internal/mqtt/topic"
)

const defaultRetainedCount = 100

var (
	listSessions = list(view.FindSessions, func(s *mqttstore.SessionInfo) string { return s.ClientID }, view.ListedSession)
	getSession   = one(view.FindSession, view.Session)
)

func deleteSession(r *web.Request) error {
	session, err := view.FindSession(r)
	if err != nil {
		return err
	}
	if !r.IsAdministrator() && session.User != r.User.Name {
		return web.Forbidden("user '%s' may delete only its own sessions", r.User.Name)
	}
	v, err := r.VHost()
	if err != nil {
		return err
	}
	store := v.MQTT()
	if store == nil {
		return web.NotFound("vhost %.255q has just been deleted", v.Name())
	}
	err = store.DeleteSession(session.ClientID)
	if err == nil {
		r.Node.Logger.Info("an operator has deleted an MQTT session", "vhost", v.Name(), "client_id", api.ShownClientID(session.ClientID), "backlog", session.Backlog, "user", r.User.Name)
	}
	return r.ReplyDone(err)
}

func listRetained(r *web.Request) error {
	options := r.Query()
	query := view.RetainedQuery{Filter: options.Get("filter"), Count: options.Number("count", defaultRetainedCount, api.MaxRetainedPage)}
	after, err := strconv.ParseUint(cmp.Or(options.Get("after"), "0"), 10, 62)
	if err != nil {
		return web.BadRequest("after is %.40q; it must be that of the page before", options.Get("after"))
	}
	query.After = int64(after)
	v, err := r.VHost()
	if err = cmp.Or(options.Err, err); err != nil {
		return err
	}
	page, err := view.FindRetained(r, v, query)
	if err != nil {
		return err
	}
	return r.Reply(page)
}

// permitTopic checks the topic in the path, and a right to it.
func permitTopic(r *web.Request, right access.Right) (v *broker.VHost, name string, err error) {
	name = r.PathValue("topic")
	if !topic.Valid([]byte(name)) {
		return nil, "", web.BadRequest("%.300q is no MQTT topic: it must have at most %d bytes, and no + or #", name, topic.MaxBytes)
	}
	if v, err = r.VHost(); err != nil {
		return nil, "", err
	}
	allows, err := view.TopicGuard(r, v, right)
	if err == nil && !allows(name) {
		err = web.Forbidden("%s access to topic %q refused for user '%s'", right, name, r.User.Name)
	}
	return v, name, err
}

func noRetained(v *broker.VHost, name string) error {
	return web.NotFound("no retained message for topic %q in vhost %.255q", name, v.Name())
}

func getRetained(r *web.Request) error {
	v, name, err := permitTopic(r, access.Read)
	options := r.Query()
	bodyBytes := min(options.Number("truncate", defaultShownBytes, math.MaxInt32), int(min(maxShownBytes, r.Node.Config.Limits.ShownBodyBytes())))
	if err = cmp.Or(err, options.Err); err != nil {
		return err
	}
	page, err := view.FindRetained(r, v, view.RetainedQuery{Filter: name, Count: 1, BodyBytes: bodyBytes})
	if err != nil || len(page.Messages) == 0 {
		return cmp.Or(err, noRetained(v, name))
	}
	return r.ReplyOne(page.Messages[0])
}

// deleteRetained takes the right that an empty retained publish would.
func deleteRetained(r *web.Request) error {
	v, name, err := permitTopic(r, access.Write)
	if err != nil {
		return err
	}
	store := v.MQTT()
	if store == nil {
		return noRetained(v, name)
	}
	return r.ReplyDone(store.DeleteRetained(name))
}
