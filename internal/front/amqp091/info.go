package amqp091

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/front/wire"
	"runnel/internal/order"
)

const (
	// maxClientPropertiesBytes bounds what a connection keeps only to be listed.
	maxClientPropertiesBytes = 2 << 10
	// slowWrite is how long a write lasts before the socket counts as slow.
	slowWrite = 100 * time.Millisecond
)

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
	c.client.name = c.socket.Name()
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
		SlowSocket: c.stats.slowSocket(), Blocked: c.stats.blocked.Load(), TimeoutMillis: peer.consumer.timeout().Milliseconds(),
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
func (s *Server) Connections() []wire.ConnectionInfo {
	open := s.openConnections()
	infos := make([]wire.ConnectionInfo, len(open))
	for i, c := range open {
		infos[i] = c.info()
	}
	return infos
}

func (c *connection) info() wire.ConnectionInfo {
	info := c.socket.Info()
	info.Protocol, info.VHost, info.User, info.Mechanism = "AMQP 0-9-1", c.client.vhost, c.client.user, c.client.mechanism
	info.ClientProperties, info.ConnectedAt = c.client.properties, c.client.openedAt
	info.FrameMax, info.ChannelMax, info.Heartbeat = c.client.frameMax, int(c.client.channelMax), c.client.heartbeat
	info.ReceivedBytes, info.SentBytes = c.stats.receivedBytes.Load(), c.stats.sentBytes.Load()
	info.Blocked, info.SlowSocket = c.stats.blocked.Load(), c.stats.slowSocket()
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
		for _, id := range order.Keys(c.channels) {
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
func (s *Server) Totals() wire.Totals {
	totals := wire.Totals{ConnectionsOpened: s.counters.opened.Load(), ReceivedBytes: s.counters.receivedBytes.Load(), SentBytes: s.counters.sentBytes.Load()}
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
