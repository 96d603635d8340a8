package admin

import (
	"runnel/internal/api"
	"runnel/internal/front/amqp091"
)

func (h *Handler) describeChannel(c *amqp091.ChannelInfo) api.Channel {
	host, port := splitAddress(c.PeerAddr)
	return api.Channel{
		Name: channelName(c.Connection, c.Number), Number: c.Number, Node: h.node, VHost: c.VHost, User: c.User, State: "running",
		ConnectionDetails: api.ConnectionDetails{Name: c.Connection, PeerHost: host, PeerPort: port},
		Confirm:           c.Confirm, Transactional: c.Transactional, ConsumerCount: c.Consumers,
		PrefetchCount: int(c.Prefetch), GlobalPrefetchCount: int(c.GlobalPrefetch),
		MessagesUnacknowledged: c.Unacked, MessagesUnconfirmed: c.Unconfirmed,
	}
}

func (r *request) channels() []amqp091.ChannelInfo {
	return only(r.Server.Channels(), func(c *amqp091.ChannelInfo) bool { return r.chosen(c.Connection, c.VHost, c.User) })
}

func (h *Handler) listChannels(r *request) error {
	if _, err := r.connections(); err != nil {
		return err
	}
	return replyList(r, r.channels(), func(c *amqp091.ChannelInfo) string { return channelName(c.Connection, c.Number) }, h.describeChannel)
}

func (h *Handler) getChannel(r *request) error {
	for _, c := range r.channels() {
		if channelName(c.Connection, c.Number) == r.PathValue("channel") {
			return r.replyOne(h.describeChannel(&c))
		}
	}
	return notFound("no channel %.200q", r.PathValue("channel"))
}
