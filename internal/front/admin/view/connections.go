package view

import (
	"cmp"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/rates"
	"runnel/internal/front/admin/web"
	"runnel/internal/front/amqp091"
	"runnel/internal/front/wire"
)

func splitAddress(address string) (host string, port int) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return address, 0
	}
	return parsed.Addr().Unmap().String(), int(parsed.Port())
}

func ChannelName(connection string, number int) string {
	return connection + " (" + strconv.Itoa(number) + ")"
}

func Connection(r *web.Request, c *wire.ConnectionInfo) api.Connection {
	described := api.Connection{
		Name: c.Name, Node: r.Node.Name, VHost: c.VHost, User: c.User, State: "running", Type: "network", Protocol: c.Protocol,
		ClientID: api.ShownClientID(c.ClientID), WebSocket: c.WebSocket,
		AuthMechanism: c.Mechanism, SSL: c.TLS != nil, Channels: c.Channels, ChannelMax: c.ChannelMax, FrameMax: c.FrameMax,
		HeartbeatSeconds: int(c.Heartbeat / time.Second), ConnectedAt: c.ConnectedAt.UnixMilli(), ClientProperties: convert.TableToJSON(c.ClientProperties),
		RecvOct: c.ReceivedBytes, RecvOctDetails: r.Node.Rates.Of(rates.Key{Kind: "received", Name: c.Name, OfConnection: true}, c.ReceivedBytes, c.ConnectedAt, time.Now()),
		SendOct: c.SentBytes, SendOctDetails: r.Node.Rates.Of(rates.Key{Kind: "sent", Name: c.Name, OfConnection: true}, c.SentBytes, c.ConnectedAt, time.Now()),
	}
	described.Host, described.Port = splitAddress(c.LocalAddr)
	described.PeerHost, described.PeerPort = splitAddress(c.PeerAddr)
	described.UserProvidedName, _ = described.ClientProperties["connection_name"].(string)
	if c.Blocked {
		described.State = "blocked"
	}
	return described
}

// inScope reports whether the path, and the caller's role, take in a connection.
func inScope(r *web.Request, name, vhost, user string) bool {
	return (r.SeesEverything() || user == r.User.Name) && cmp.Or(r.PathValue("connection"), name) == name &&
		cmp.Or(r.PathValue("vhost"), vhost) == vhost && cmp.Or(r.PathValue("user"), user) == user
}

// FindConnections returns those that the path names, or all that the caller may see.
func FindConnections(r *web.Request) ([]wire.ConnectionInfo, error) {
	if _, err := r.VHosts(); err != nil {
		return nil, err
	}
	found := convert.Filter(r.Servers.Connections(), func(c *wire.ConnectionInfo) bool { return inScope(r, c.Name, c.VHost, c.User) })
	if name := r.PathValue("connection"); name != "" && len(found) == 0 {
		return nil, web.NotFound("no connection %.200q", name)
	}
	return found, nil
}

func Channel(r *web.Request, c *amqp091.ChannelInfo) api.Channel {
	host, port := splitAddress(c.PeerAddr)
	return api.Channel{
		Name: ChannelName(c.Connection, c.Number), Number: c.Number, Node: r.Node.Name, VHost: c.VHost, User: c.User, State: "running",
		ConnectionDetails: api.ConnectionDetails{Name: c.Connection, PeerHost: host, PeerPort: port},
		Confirm:           c.Confirm, Transactional: c.Transactional, ConsumerCount: c.Consumers,
		PrefetchCount: int(c.Prefetch), GlobalPrefetchCount: int(c.GlobalPrefetch),
		MessagesUnacknowledged: c.Unacked, MessagesUnconfirmed: c.Unconfirmed,
	}
}

func VisibleChannels(r *web.Request) []amqp091.ChannelInfo {
	return convert.Filter(r.AMQP.Channels(), func(c *amqp091.ChannelInfo) bool { return inScope(r, c.Connection, c.VHost, c.User) })
}

func Consumer(r *web.Request, c *queue.ConsumerInfo) api.Consumer {
	described := api.Consumer{
		ConsumerTag: c.Tag, Queue: api.QueueName{Name: c.Queue, VHost: c.VHost}, AckRequired: !c.NoAck, Exclusive: c.Exclusive,
		PrefetchCount: int(c.Prefetch), Active: true, ActivityStatus: "up", Arguments: convert.TableToJSON(c.Arguments),
		TimeoutMillis: c.TimeoutMillis, Unacknowledged: c.Unacked, Waiting: describeWaiting(c.State),
	}
	explainUplink(r, c.VHost, c.Queue, c.Tag, &described.Waiting)
	if c.State == queue.StateStandby {
		described.Active, described.ActivityStatus = false, "waiting"
	}
	if c.Connection != "" { // an uplink has none
		peer, _, _ := strings.Cut(c.Connection, " -> ")
		host, port := splitAddress(peer)
		described.ChannelDetails = api.ChannelDetails{
			Name: ChannelName(c.Connection, c.Channel), Number: c.Channel, ConnectionName: c.Connection,
			Node: r.Node.Name, User: c.User, PeerHost: host, PeerPort: port,
		}
	}
	if c.Stream {
		described.Stream = &api.ConsumerPosition{Offset: c.Offset, Lag: c.Lag, Tracked: c.Tracked}
	}
	return described
}
