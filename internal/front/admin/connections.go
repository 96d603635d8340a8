package admin

import (
	"cmp"
	"net/netip"
	"strconv"
	"time"

	"runnel/internal/api"
	"runnel/internal/front/amqp091"
)

func splitAddress(address string) (host string, port int) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return address, 0
	}
	return parsed.Addr().Unmap().String(), int(parsed.Port())
}

func channelName(connection string, number int) string {
	return connection + " (" + strconv.Itoa(number) + ")"
}

func (h *Handler) describeConnection(c *amqp091.ConnectionInfo) api.Connection {
	described := api.Connection{
		Name: c.Name, Node: h.node, VHost: c.VHost, User: c.User, State: "running", Type: "network", Protocol: "AMQP 0-9-1",
		AuthMechanism: c.Mechanism, SSL: c.TLS != nil, Channels: c.Channels, ChannelMax: c.ChannelMax, FrameMax: c.FrameMax,
		HeartbeatSeconds: int(c.Heartbeat / time.Second), ConnectedAt: c.ConnectedAt.UnixMilli(), ClientProperties: toJSON(c.ClientProperties),
		RecvOct: c.ReceivedBytes, RecvOctDetails: h.rates.of(counter{kind: "received", name: c.Name, ofConnection: true}, c.ReceivedBytes, c.ConnectedAt, time.Now()),
		SendOct: c.SentBytes, SendOctDetails: h.rates.of(counter{kind: "sent", name: c.Name, ofConnection: true}, c.SentBytes, c.ConnectedAt, time.Now()),
	}
	described.Host, described.Port = splitAddress(c.LocalAddr)
	described.PeerHost, described.PeerPort = splitAddress(c.PeerAddr)
	described.UserProvidedName, _ = described.ClientProperties["connection_name"].(string)
	if c.Blocked {
		described.State = "blocked"
	}
	return described
}

// chosen reports whether the path, and the caller's role, take in a connection.
func (r *request) chosen(name, vhost, user string) bool {
	return (r.seesEverything() || user == r.user.Name) && cmp.Or(r.PathValue("connection"), name) == name &&
		cmp.Or(r.PathValue("vhost"), vhost) == vhost && cmp.Or(r.PathValue("user"), user) == user
}

// connections returns those that the path names, or all that the caller may see.
func (r *request) connections() ([]amqp091.ConnectionInfo, error) {
	if _, err := r.vhosts(); err != nil {
		return nil, err
	}
	found := only(r.Server.Connections(), func(c *amqp091.ConnectionInfo) bool { return r.chosen(c.Name, c.VHost, c.User) })
	if name := r.PathValue("connection"); name != "" && len(found) == 0 {
		return nil, notFound("no connection %.200q", name)
	}
	return found, nil
}

func (h *Handler) listConnections(r *request) error {
	found, err := r.connections()
	if err != nil {
		return err
	}
	return replyList(r, found, func(c *amqp091.ConnectionInfo) string { return c.Name }, h.describeConnection)
}

func (h *Handler) getConnection(r *request) error {
	found, err := r.connections()
	if err != nil {
		return err
	}
	return r.replyOne(h.describeConnection(&found[0]))
}

func (h *Handler) closeConnections(r *request) error {
	found, err := r.connections()
	if err != nil {
		return err
	}
	reason := cmp.Or(r.query().Get("reason"), r.Header.Get("X-Reason"))
	if err := checkName("the reason", reason); err != nil {
		return err
	}
	for i := range found {
		if r.isAdministrator() || found[i].User == r.user.Name {
			r.Server.CloseConnection(found[i].Name, reason)
		} else {
			return forbidden("user '%s' may close only its own connections", r.user.Name)
		}
	}
	return r.replyDone(nil)
}
