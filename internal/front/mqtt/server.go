// Package mqtt serves MQTT 3.1, 3.1.1 and 5. It turns a client's packets into calls on a
// [broker.Publisher] and an [mqttstore.Client], and writes what that has for it.
//
// A connection has one goroutine, its reader. The work of one read is a batch, which borrows from the
// read buffer. A second goroutine writes, and exists only while there is something to write.
//
// Lock order: writer.mu, and then those of package mqttstore. Server.mu is a leaf.
package mqtt

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/internal/front/wire"
	"runnel/internal/mqtt/packet"
)

const (
	// closeGrace is how long a client gets to take its last packets.
	closeGrace = 3 * time.Second
	// publishSlackBytes is what a packet may have besides the largest body.
	publishSlackBytes = 1 << 10
)

// Options configure a server.
type Options struct {
	Config config.Config
	Logger *slog.Logger
	// Limits are shared with the servers of other protocols. With nil, the server has its own.
	Limits *wire.Limits
}

// Server serves one broker to the clients that it is given.
type Server struct {
	broker         *broker.Broker
	config         config.Config
	logger         *slog.Logger
	limits         *wire.Limits
	maxPacketBytes int

	arrivals                                    atomic.Uint64
	opened, published, receivedBytes, sentBytes atomic.Int64

	// lifetime ends with quit, when the shutdown begins.
	lifetime context.Context
	quit     context.CancelFunc
	running  sync.WaitGroup // of connections

	mu          sync.Mutex
	connections map[*connection]struct{}
}

// New returns a server with no clients. It stores nothing until one connects.
func New(b *broker.Broker, options Options) *Server {
	s := &Server{
		broker: b, config: options.Config, logger: options.Logger, limits: cmp.Or(options.Limits, wire.NewLimits(options.Config.Limits)),
		maxPacketBytes: int(min(options.Config.Limits.MaxMessageSize+publishSlackBytes, packet.MaxBytes)), connections: make(map[*connection]struct{}),
	}
	s.lifetime, s.quit = context.WithCancel(context.Background())
	s.limits.Incoming.FitMessage(int64(s.maxPacketBytes), wire.MaxReadBytes)
	return s
}

func (s *Server) stopping() bool { return s.lifetime.Err() != nil }

// Take serves a connection, whose TLS handshake, if any, is done.
func (s *Server) Take(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping() {
		wire.CloseNow(socket)
		return
	}
	overLimit, ok := s.limits.Admit()
	if !ok {
		wire.CloseNow(socket)
		return
	}
	c := newConnection(s, socket, overLimit)
	s.connections[c] = struct{}{}
	s.running.Add(1)
	go c.greet()
}

func (s *Server) forget(c *connection) {
	s.limits.Leave(c.overLimit)
	s.mu.Lock()
	delete(s.connections, c)
	s.mu.Unlock()
	s.running.Done()
}

// Shutdown takes no more clients, answers the publishes already read, and returns when every
// connection has ended. Their wills are sent at the next start.
func (s *Server) Shutdown() {
	s.mu.Lock()
	s.quit()
	s.mu.Unlock()
	for _, c := range s.all() {
		c.Evict(errShutdown)
	}
	force := time.AfterFunc(closeGrace, func() {
		for _, c := range s.all() {
			wire.CloseNow(c.socket.Conn)
		}
	})
	defer force.Stop()
	s.running.Wait()
}

func (s *Server) all() []*connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.connections))
}

func (s *Server) allOpen() []*connection {
	return slices.DeleteFunc(s.all(), func(c *connection) bool { return !c.open.Load() })
}

// Connections describes the clients that have logged in.
func (s *Server) Connections() (infos []wire.ConnectionInfo) {
	for _, c := range s.allOpen() {
		info := c.socket.Info()
		info.Protocol, info.ClientID, info.VHost, info.User, info.Mechanism = "MQTT "+c.version.String(), c.clientID, c.vhost, c.user, c.mechanism
		info.ConnectedAt, info.Heartbeat, info.Blocked = c.openedAt, c.keepAlive, c.blocked.Load()
		info.ReceivedBytes, info.SentBytes = c.receivedBytes.Load(), c.sentBytes.Load()
		infos = append(infos, info)
	}
	return infos
}

// Totals visits every connection.
func (s *Server) Totals() wire.Totals {
	return wire.Totals{Connections: len(s.allOpen()), ConnectionsOpened: s.opened.Load(), ReceivedBytes: s.receivedBytes.Load(), SentBytes: s.sentBytes.Load()}
}

// Published counts the messages that MQTT clients have published since the start.
func (s *Server) Published() int64 { return s.published.Load() }

// CloseConnection starts to close the connection of that name, and reports whether there is one.
func (s *Server) CloseConnection(name, reason string) (found bool) {
	reason = cmp.Or(reason, "closed by an operator")
	for _, c := range s.allOpen() {
		if c.socket.Name() == name {
			found = true
			c.logger().Info("an operator closes a connection", "reason", reason)
			c.Evict(packet.AdministrativeAction.Errorf("%s", reason))
		}
	}
	return found
}
