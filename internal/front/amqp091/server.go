package amqp091

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"runnel/internal/broker"
	"runnel/internal/buffers"
	"runnel/internal/config"
	"runnel/internal/front/wire"
)

// shutdownGrace is how long clients get to take their last frames.
const shutdownGrace = 3 * time.Second

// Options configure a server.
type Options struct {
	Config  config.Config
	Logger  *slog.Logger
	Version string
	// Limits are shared with the servers of other protocols. With nil, the server has its own.
	Limits *wire.Limits
}

// Server serves one broker to the clients that it is given.
type Server struct {
	broker   *broker.Broker
	config   config.Config
	logger   *slog.Logger
	version  string
	limits   *wire.Limits
	counters serverCounters
	// offersBatches is false if limits.max_incoming_bytes leaves little room to unpack them.
	offersBatches bool
	// prefetchDelay is the constant of that name, but in tests.
	prefetchDelay time.Duration

	// lifetime ends with quit, when the shutdown begins.
	lifetime context.Context
	quit     context.CancelFunc
	running  sync.WaitGroup // of connections

	mu          sync.Mutex
	connections map[*connection]struct{}
}

// New returns a server with no clients.
func New(b *broker.Broker, options Options) *Server {
	s := &Server{
		broker: b, config: options.Config, logger: options.Logger, version: options.Version, limits: cmp.Or(options.Limits, wire.NewLimits(options.Config.Limits)),
		connections: make(map[*connection]struct{}), prefetchDelay: prefetchDelay,
	}
	s.lifetime, s.quit = context.WithCancel(context.Background())
	largest := buffers.Capacity(int(s.config.Limits.MaxMessageSize)) + s.config.AMQP.FrameMax
	s.offersBatches = s.config.Limits.MaxIncomingBytes >= 4*largestBatchBytes
	if s.offersBatches {
		largest = max(largest, int(largestBatchBytes))
	}
	s.limits.Incoming.FitMessage(int64(largest), int64(2*s.config.AMQP.FrameMax+wire.MaxReadBytes))
	// Every connection may have some channels, and one all that it is offered.
	s.limits.State.Fit(channelBytes * (2*int64(s.config.Limits.MaxConnections) + int64(s.config.Limits.MaxChannels)))
	return s
}

func (s *Server) stopping() bool { return s.lifetime.Err() != nil }

// Take serves a connection in a goroutine that ends with it. A TLS connection must
// have finished its handshake.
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
	c := newConnection(s, socket)
	s.connections[c] = struct{}{}
	s.running.Go(func() {
		c.run(overLimit)
		s.limits.Leave(overLimit)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.connections, c)
	})
}

// Shutdown takes no more clients, answers the publishes already read, closes every
// connection with code 320, and returns when all have ended.
func (s *Server) Shutdown() {
	s.mu.Lock()
	s.quit()
	s.mu.Unlock()
	s.broker.BeginShutdown()
	s.eachConnection(func(c *connection) { c.abort(errShutdown) })
	force := time.AfterFunc(shutdownGrace, func() {
		s.eachConnection((*connection).closeNow)
	})
	defer force.Stop()
	s.running.Wait()
}

func (s *Server) eachConnection(do func(*connection)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.connections {
		do(c)
	}
}
