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

// connectionStats is what a connection keeps for an operator.
type connectionStats struct {
	// open is set as the handshake ends. From then on, anybody may read connection.client.
	open                     atomic.Bool
	receivedBytes, sentBytes atomic.Int64
	blocked                  atomic.Bool
	// writingSince counts from processStart, and is zero between writes.
	writingSince atomic.Int64
}

var processStart = time.Now()

func (s *connectionStats) slowSocket() bool {
	since := s.writingSince.Load()
	return since != 0 && time.Since(processStart)-time.Duration(since) > slowWrite
}

func (c *connection) noteOpen() {
	c.client.name = c.socket.RemoteAddr().String() + " -> " + c.socket.LocalAddr().String()
	c.client.openedAt = time.Now()
	c.stats.open.Store(true)
	c.server.counters.opened.Add(1)
}

func (c *connection) noteClosed() { c.stats.open.Store(false) }

func (c *connection) noteReceived(bytes int) {
	c.stats.receivedBytes.Add(int64(bytes))
	c.server.counters.receivedBytes.Add(int64(bytes))
}

func (c *connection) noteSent(bytes int64) {
	c.stats.sentBytes.Add(bytes)
	c.server.counters.sentBytes.Add(bytes)
}

// consumerPeer tells the broker who is behind a consumer.
type consumerPeer struct {
	connection *connection
	consumer   *consumer
}

func (peer consumerPeer) Describe() queue.PeerInfo {
	c, ch := peer.connection, peer.consumer.channel
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	return queue.PeerInfo{
		Connection: c.client.name, User: c.client.user, Channel: int(ch.id), Prefetch: cmp.Or(peer.consumer.prefetch, ch.globalPrefetch),
		SlowSocket: c.stats.slowSocket(), Blocked: c.stats.blocked.Load(),
	}
}

// openConnections returns them ordered by name.
func (s *Server) openConnections() []*connection {
	var open []*connection
	s.eachConnection(func(c *connection) {
		if c.stats.open.Load() {
			open = append(open, c)
		}
	})
	slices.SortFunc(open, func(a, b *connection) int { return strings.Compare(a.client.name, b.client.name) })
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
	info := ConnectionInfo{
		Name: c.client.name, PeerAddr: c.socket.RemoteAddr().String(), LocalAddr: c.socket.LocalAddr().String(),
		VHost: c.client.vhost, User: c.client.user, Mechanism: c.client.mechanism, ClientProperties: c.client.properties, ConnectedAt: c.client.openedAt, TLS: c.socket.TLS(),
		FrameMax: c.client.frameMax, ChannelMax: int(c.client.channelMax), Heartbeat: c.client.heartbeat,
		ReceivedBytes: c.stats.receivedBytes.Load(), SentBytes: c.stats.sentBytes.Load(), Blocked: c.stats.blocked.Load(), SlowSocket: c.stats.slowSocket(),
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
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
		c.out.mu.Lock()
		for _, id := range slices.Sorted(maps.Keys(c.channels)) {
			infos = append(infos, c.channelInfo(c.channels[id]))
		}
		c.out.mu.Unlock()
	}
	return infos
}

// channelInfo needs outbox.mu held.
func (c *connection) channelInfo(ch *channel) ChannelInfo {
	info := ChannelInfo{
		Connection: c.client.name, PeerAddr: c.socket.RemoteAddr().String(), VHost: c.client.vhost, User: c.client.user, Number: int(ch.id),
		Confirm: ch.confirms != nil, Transactional: ch.tx != nil, Prefetch: ch.prefetch, GlobalPrefetch: ch.globalPrefetch,
		Consumers: len(ch.consumers), Published: ch.published.Load(), Delivered: ch.lastTag, Unacked: ch.unacked.len(),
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
		c.out.mu.Lock()
		totals.Connections++
		totals.Channels += len(c.channels)
		c.out.mu.Unlock()
	}
	return totals
}

// CloseConnection starts to close the connection of that name with code 320 and
// the reason, and reports whether there is one.
func (s *Server) CloseConnection(name, reason string) (found bool) {
	reason = cmp.Or(reason, "closed by an operator")
	for _, c := range s.openConnections() {
		if c.client.name == name {
			found = true
			c.logger().Info("an operator closes a connection", "reason", reason)
			c.evict(amqp.Errorf(amqp.ConnectionForced, "%s", reason))
		}
	}
	return found
}
