package admin

import (
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker/queue"
)

func (h *Handler) describeConsumer(c *queue.ConsumerInfo) api.Consumer {
	described := api.Consumer{
		ConsumerTag: c.Tag, Queue: api.QueueName{Name: c.Queue, VHost: c.VHost}, AckRequired: !c.NoAck, Exclusive: c.Exclusive,
		PrefetchCount: int(c.Prefetch), Active: true, ActivityStatus: "up", Arguments: toJSON(c.Arguments),
		Unacknowledged: c.Unacked, Waiting: describeWaiting(c.State),
	}
	if c.State == queue.StateStandby {
		described.Active, described.ActivityStatus = false, "waiting"
	}
	if c.Connection != "" { // an uplink has none
		peer, _, _ := strings.Cut(c.Connection, " -> ")
		host, port := splitAddress(peer)
		described.ChannelDetails = api.ChannelDetails{
			Name: channelName(c.Connection, c.Channel), Number: c.Channel, ConnectionName: c.Connection,
			Node: h.node, User: c.User, PeerHost: host, PeerPort: port,
		}
	}
	if c.Stream {
		described.Stream = &api.ConsumerPosition{Offset: c.Offset, Lag: c.Lag, Tracked: c.Tracked}
	}
	return described
}

func (h *Handler) listConsumers(r *request) error {
	listed, err := r.listed()
	if err != nil {
		return err
	}
	consumers := only(r.Broker.Consumers(), func(c *queue.ConsumerInfo) bool { return listed(c.VHost) })
	return replyList(r, consumers, func(c *queue.ConsumerInfo) string { return c.Tag }, h.describeConsumer)
}
