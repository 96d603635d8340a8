package rest

import (
	"cmp"

	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
	"runnel/internal/front/amqp091"
	"runnel/internal/front/wire"
)

var (
	listConnections = list(view.FindConnections, func(c *wire.ConnectionInfo) string { return c.Name }, view.Connection)
	getConnection   = one(first(view.FindConnections), view.Connection)
	listChannels    = list(findChannels, func(c *amqp091.ChannelInfo) string { return view.ChannelName(c.Connection, c.Number) }, view.Channel)
	listConsumers   = list(findConsumers, func(c *queue.ConsumerInfo) string { return c.Tag }, view.Consumer)
)

func closeConnections(r *web.Request) error {
	found, err := view.FindConnections(r)
	if err != nil {
		return err
	}
	reason := cmp.Or(r.Query().Get("reason"), r.Header.Get("X-Reason"))
	if reason == "" && !r.OnSocket {
		reason = "Closed via management plugin" // RabbitMQ's words, which clients look for
	}
	if err := convert.CheckName("the reason", reason); err != nil {
		return err
	}
	for i := range found {
		if !r.IsAdministrator() && found[i].User != r.User.Name {
			return web.Forbidden("user '%s' may close only its own connections", r.User.Name)
		}
		r.Servers.CloseConnection(found[i].Name, reason)
	}
	return r.ReplyDone(nil)
}

func findChannels(r *web.Request) ([]amqp091.ChannelInfo, error) {
	_, err := view.FindConnections(r)
	return view.VisibleChannels(r), err
}

func getChannel(r *web.Request) error {
	for _, c := range view.VisibleChannels(r) {
		if view.ChannelName(c.Connection, c.Number) == r.PathValue("channel") {
			return r.ReplyOne(view.Channel(r, &c))
		}
	}
	return web.NotFound("no channel %.200q", r.PathValue("channel"))
}

func findConsumers(r *web.Request) ([]queue.ConsumerInfo, error) {
	return web.InVHosts(r, r.Broker.Consumers, func(c *queue.ConsumerInfo) string { return c.VHost })
}
