package amqp091

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"runnel/internal/broker"
	"runnel/internal/config"
)

const (
	// maxRefusing bounds the connections past the limit that are being told so.
	// Any more are closed without a word.
	maxRefusing = 16
	// shutdownGrace is how long clients get to take their last frames.
	shutdownGrace = 3 * time.Second
)

// Options configure a server.
type Options struct {
	Config  config.Config
	Logger  *slog.Logger
	Version string
}

// Server serves one broker on any number of listeners.
type Server struct {
	broker   *broker.Broker
	config   config.Config
	logger   *slog.Logger
	version  string
	incoming budget
	counters serverCounters
	// prefetchDelay is the constant of that name, but in tests.
	prefetchDelay time.Duration

	// lifetime ends with quit, when the shutdown begins.
	lifetime context.Context
	quit     context.CancelFunc
	running  sync.WaitGroup // of connections

	mu          sync.Mutex
	listeners   []net.Listener
	connections map[*connection]struct{}
	refusing    int
}

// New returns a server that is not yet listening.
func New(b *broker.Broker, options Options) *Server {
	s := &Server{
		broker: b, config: options.Config, logger: options.Logger, version: options.Version,
		connections: make(map[*connection]struct{}), prefetchDelay: prefetchDelay,
	}
	s.lifetime, s.quit = context.WithCancel(context.Background())
	// The largest message must fit together with its properties and one read.
	s.incoming.limit = max(s.config.Limits.MaxIncomingBytes, s.config.Limits.MaxMessageSize+2*int64(s.config.AMQP.FrameMax)+maxReadBytes)
	return s
}

// Serve accepts connections until Shutdown closes the listener, and then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	s.mu.Lock()
	if s.stopping() {
		s.mu.Unlock()
		return listener.Close()
	}
	s.listeners = append(s.listeners, listener)
	s.mu.Unlock()
	if err := Accept(listener, s.logger, s.Take); !s.stopping() {
		return err
	}
	return nil
}

func (s *Server) stopping() bool { return s.lifetime.Err() != nil }

// Take serves a connection in a goroutine that ends with it. A TLS connection must
// have finished its handshake.
func (s *Server) Take(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	overLimit := len(s.connections)-s.refusing >= s.config.Limits.MaxConnections
	if s.stopping() || overLimit && s.refusing >= min(maxRefusing, s.config.Limits.MaxConnections/4+2) {
		beneathTLS(socket).Close()
		return
	}
	if overLimit {
		s.refusing++
	}
	c := newConnection(s, socket, overLimit)
	s.connections[c] = struct{}{}
	s.running.Go(func() {
		c.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.connections, c)
		if overLimit {
			s.refusing--
		}
	})
}

// Shutdown stops listening, answers the publishes already read, closes every
// connection with code 320, and returns when all have ended.
func (s *Server) Shutdown() {
	s.mu.Lock()
	s.quit()
	for _, listener := range s.listeners {
		listener.Close()
	}
	s.mu.Unlock()
	s.broker.BeginShutdown()
	s.eachConnection(func(c *connection) { c.abort(errShutdown) })
	force := time.AfterFunc(shutdownGrace, func() {
		s.eachConnection(func(c *connection) { c.wire.Close() })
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
