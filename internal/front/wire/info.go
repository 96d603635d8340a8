package wire

import (
	"crypto/tls"
	"strings"
	"time"

	"runnel/amqp"
	"runnel/internal/order"
)

// ConnectionInfo describes a client that has logged in. What its protocol lacks is zero.
type ConnectionInfo struct {
	// Name is "PEER -> LOCAL", as in RabbitMQ.
	Name                string
	PeerAddr, LocalAddr string
	// TLS is nil on a plain connection.
	TLS       *tls.ConnectionState
	WebSocket bool

	// Protocol has the version in it, as in "AMQP 0-9-1".
	Protocol                         string
	VHost, User, Mechanism, ClientID string
	// ClientProperties must not be modified. Very large ones are left out.
	ClientProperties     amqp.Table
	ConnectedAt          time.Time
	FrameMax, ChannelMax int
	Heartbeat            time.Duration
	Channels, Consumers  int
	// The bytes leave out the handshake.
	ReceivedBytes, SentBytes int64
	// Blocked says that it has published during an alarm, and SlowSocket that a write to it is held up.
	Blocked, SlowSocket bool
}

// Name is what operators call the connection.
func (c *Conn) Name() string { return c.RemoteAddr().String() + " -> " + c.LocalAddr().String() }

// Info returns the part of a description that the socket knows.
func (c *Conn) Info() ConnectionInfo {
	_, webSocket := c.Conn.(interface{ Subprotocol() string })
	return ConnectionInfo{Name: c.Name(), PeerAddr: c.RemoteAddr().String(), LocalAddr: c.LocalAddr().String(), TLS: c.TLS(), WebSocket: webSocket}
}

// Totals describe all the clients of a server.
type Totals struct {
	Connections, Channels int
	// These count from the start.
	ConnectionsOpened, ReceivedBytes, SentBytes int64
}

// Servers holds a server for each protocol, and shows their clients as one list.
type Servers map[string]Server

// Connections describes the clients of all protocols, ordered by name.
func (servers Servers) Connections() (all []ConnectionInfo) {
	for _, s := range servers {
		all = append(all, s.Connections()...)
	}
	order.Sort(all, func(a, b ConnectionInfo) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Totals adds up those of all protocols.
func (servers Servers) Totals() (sum Totals) {
	for _, s := range servers {
		t := s.Totals()
		sum.Connections += t.Connections
		sum.Channels += t.Channels
		sum.ConnectionsOpened += t.ConnectionsOpened
		sum.ReceivedBytes += t.ReceivedBytes
		sum.SentBytes += t.SentBytes
	}
	return sum
}

// CloseConnection closes a client of any protocol.
func (servers Servers) CloseConnection(name, reason string) {
	for _, s := range servers {
		if s.CloseConnection(name, reason) {
			return
		}
	}
}
