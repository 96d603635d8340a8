package amqp091

import (
	"cmp"
	"crypto/tls"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/queue"
)

const (
	// maxClientPropertiesBytes bounds what a connection keeps only to be listed.
	maxClientPropertiesBytes = 2 << 10
	// slowWrite is how long a write lasts before the socket counts as slow.
	slowWrite = 100 * time.Millisecond
)

// ConnectionInfo describes an open connection.
type ConnectionInfo struct {
	// Name is "PEER -> LOCAL", as in RabbitMQ.
	Name                   string
	PeerAddr, LocalAddr    string
	VHost, User, Mechanism string
	// TLS is nil on a plain connection.
	TLS *tls.ConnectionState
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

// ChannelInfo describes an open channel.
type ChannelInfo struct {
	// Connection is its connection's name.
	Connection, PeerAddr, VHost, User string
	Number                            int
	Confirm, Transactional            bool
	// Zero is no limit.
	Prefetch, GlobalPrefetch int64
	Consumers                int
	Published, Delivered     int64
	Unacked, Unconfirmed     int64
}

// Totals describe the whole server.
type Totals struct {
	Connections, Channels int
	// These count from the start.
	ConnectionsOpened, ReceivedBytes, SentBytes int64
}

type serverCounters struct {
	opened, receivedBytes, sentBytes atomic.Int64
}

// connectionFacts is what a connection keeps for an operator.
type connectionFacts struct {
	// open is set as the handshake ends, and with it all that is not atomic is fixed.
	open                   atomic.Bool
	name, vhost, mechanism string
	clientProperties       amqp.Table
	openedAt               time.Time

	receivedBytes, sentBytes atomic.Int64
	blocked                  atomic.Bool
	// writingSince counts from processStart, and is zero between writes.
	writingSince atomic.Int64
}

var processStart = time.Now()

func (f *connectionFacts) noteClient(startOk *amqp.ConnectionStartOk) {
	f.mechanism = startOk.Mechanism
	for name, value := range startOk.ClientProperties.All() {
		if with := f.clientProperties.With(string(name), value); len(with) <= maxClientPropertiesBytes {
			f.clientProperties = with
		}
	}
	f.clientProperties = slices.Clone(f.clientProperties)
}

func (f *connectionFacts) slowSocket() bool {
	since := f.writingSince.Load()
	return since != 0 && time.Since(processStart)-time.Duration(since) > slowWrite
}

func (c *connection) noteOpen() {
	c.facts.name = c.socket.RemoteAddr().String() + " -> " + c.socket.LocalAddr().String()
	c.facts.openedAt = time.Now()
	c.facts.open.Store(true)
	c.server.counters.opened.Add(1)
}

func (c *connection) noteClosed() { c.facts.open.Store(false) }

func (c *connection) noteReceived(bytes int) {
	c.facts.receivedBytes.Add(int64(bytes))
	c.server.counters.receivedBytes.Add(int64(bytes))
}

func (c *connection) noteSent(bytes int64) {
	c.facts.sentBytes.Add(bytes)
	c.server.counters.sentBytes.Add(bytes)
}

// consumerPeer tells the broker who is behind a consumer.
type consumerPeer struct {
	connection *connection
	consumer   *consumer
}

func (peer consumerPeer) Describe() queue.PeerInfo {
	c, ch := peer.connection, peer.consumer.channel
	c.mu.Lock()
	defer c.mu.Unlock()
	return queue.PeerInfo{
		Connection: c.facts.name, User: c.user, Channel: int(ch.id), Prefetch: cmp.Or(peer.consumer.prefetch, ch.globalPrefetch),
		SlowSocket: c.facts.slowSocket(), Blocked: c.facts.blocked.Load(),
	}
}

// openConnections returns them ordered by name.
func (s *Server) openConnections() []*connection {
	var open []*connection
	s.eachConnection(func(c *connection) {
		if c.facts.open.Load() {
			open = append(open, c)
		}
	})
	slices.SortFunc(open, func(a, b *connection) int { return strings.Compare(a.facts.name, b.facts.name) })
	return open
}

// Connections describes the open connections, ordered by name.
func (s *Server) Connections() []ConnectionInfo {
	open := s.openConnections()
	infos := make([]ConnectionInfo, len(open))
	for i, c := range open {
		infos[i] = c.info()
	}
	return infos
}

func (c *connection) info() ConnectionInfo {
	f := &c.facts
	info := ConnectionInfo{
		Name: f.name, PeerAddr: c.socket.RemoteAddr().String(), LocalAddr: c.socket.LocalAddr().String(),
		VHost: f.vhost, User: c.user, Mechanism: f.mechanism, ClientProperties: f.clientProperties, ConnectedAt: f.openedAt,
		FrameMax: c.frameMax, ChannelMax: int(c.channelMax), Heartbeat: c.heartbeat,
		ReceivedBytes: f.receivedBytes.Load(), SentBytes: f.sentBytes.Load(), Blocked: f.blocked.Load(), SlowSocket: f.slowSocket(),
	}
	if secure, ok := c.socket.(interface{ ConnectionState() tls.ConnectionState }); ok {
		if state := secure.ConnectionState(); state.Version != 0 {
			info.TLS = &state
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	info.Channels = len(c.channels)
	for _, ch := range c.channels {
		info.Consumers += len(ch.consumers)
	}
	return info
}

// Channels describes the open channels, ordered by connection and number.
func (s *Server) Channels() []ChannelInfo {
	var infos []ChannelInfo
	for _, c := range s.openConnections() {
		c.mu.Lock()
		for _, id := range slices.Sorted(maps.Keys(c.channels)) {
			infos = append(infos, c.channelInfo(c.channels[id]))
		}
		c.mu.Unlock()
	}
	return infos
}

// channelInfo needs mu held.
func (c *connection) channelInfo(ch *channel) ChannelInfo {
	info := ChannelInfo{
		Connection: c.facts.name, PeerAddr: c.socket.RemoteAddr().String(), VHost: c.facts.vhost, User: c.user, Number: int(ch.id),
		Confirm: ch.confirms != nil, Transactional: ch.tx != nil, Prefetch: ch.prefetch, GlobalPrefetch: ch.globalPrefetch,
		Consumers: len(ch.consumers), Published: ch.published.Load(), Delivered: ch.lastTag, Unacked: ch.unacked.count,
	}
	if ch.confirms != nil {
		info.Unconfirmed = ch.confirms.Unanswered()
	}
	return info
}

// Totals visits every connection.
func (s *Server) Totals() Totals {
	totals := Totals{ConnectionsOpened: s.counters.opened.Load(), ReceivedBytes: s.counters.receivedBytes.Load(), SentBytes: s.counters.sentBytes.Load()}
	for _, c := range s.openConnections() {
		c.mu.Lock()
		totals.Connections++
		totals.Channels += len(c.channels)
		c.mu.Unlock()
	}
	return totals
}

// CloseConnection starts to close the connection of that name with code 320 and
// the reason, and reports whether there is one.
func (s *Server) CloseConnection(name, reason string) (found bool) {
	reason = cmp.Or(reason, "closed by an operator")
	for _, c := range s.openConnections() {
		if c.facts.name == name {
			found = true
			c.logger().Info("an operator closes a connection", "reason", reason)
			c.abort(amqp.Errorf(amqp.ConnectionForced, "%s", reason))
			// A client that reads nothing would hold its consumers until the write timed out.
			time.AfterFunc(shutdownGrace, func() { c.wire.Close() })
		}
	}
	return found
}
