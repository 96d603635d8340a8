// Package websocket upgrades HTTP requests, and hands each to the server of the
// protocol that it asks for as an ordinary socket. Logins are that server's business.
//
// Server.mu and pongs.mu are leaves.
package websocket

import (
	"bufio"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/coder/websocket"

	"runnel/internal/config"
	"runnel/internal/front/wire"
	"runnel/internal/throttle"
)

// maxHeaderBytes leaves room for the cookies of other sites on the same host.
const maxHeaderBytes = 32 << 10

// The subprotocols. MQTT 3.1 has a name of its own.
const (
	subprotocolAMQP, subprotocolMQTT, subprotocolMQTT31 = "amqp", "mqtt", "mqttv3.1"
	mqttPath                                            = "/mqtt"
)

// Options configure a server.
type Options struct {
	Config config.Config
	Logger *slog.Logger
	Limits *wire.Limits
	// AMQP and MQTT take the upgraded clients.
	AMQP, MQTT wire.Server
}

// Server has clients only until they are upgraded. Without any it runs nothing.
type Server struct {
	logger     *slog.Logger
	limits     *wire.Limits
	amqp, mqtt wire.Server
	http       http.Server
	settings   atomic.Pointer[config.WebSocket]
	refusalLog throttle.Throttle

	mu sync.Mutex
	// upgrading has what Limits.Admit said of each client.
	upgrading map[net.Conn]bool
}

// New returns a server with no clients.
func New(options Options) *Server {
	s := &Server{logger: options.Logger, limits: options.Limits, amqp: options.AMQP, mqtt: options.MQTT, upgrading: map[net.Conn]bool{}}
	s.Reload(options.Config.WebSocket)
	timeout := options.Config.Limits.HandshakeTimeout
	s.http = http.Server{
		Handler: http.HandlerFunc(s.upgrade), Protocols: new(http.Protocols), MaxHeaderBytes: maxHeaderBytes, ReadTimeout: timeout, WriteTimeout: timeout,
		ErrorLog: slog.NewLogLogger(s.logger.Handler(), slog.LevelWarn),
		ConnState: func(socket net.Conn, state http.ConnState) {
			if state == http.StateHijacked || state == http.StateClosed {
				s.leave(socket)
			}
		},
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.SetKeepAlivesEnabled(false)
	return s
}

// Reload changes the origins from which new clients may come.
func (s *Server) Reload(settings config.WebSocket) { s.settings.Store(&settings) }

// Take counts a client as a connection from its first byte. One over the limit is
// upgraded too, so that it is refused in words that its library can show.
func (s *Server) Take(socket net.Conn) {
	overLimit, ok := s.limits.Admit()
	if !ok {
		wire.CloseNow(socket)
		return
	}
	s.mu.Lock()
	s.upgrading[socket] = overLimit
	s.mu.Unlock()
	if !wire.ServeHTTP(&s.http, socket) {
		s.leave(socket)
	}
}

func (s *Server) leave(socket net.Conn) {
	s.mu.Lock()
	overLimit := s.upgrading[socket]
	delete(s.upgrading, socket)
	s.mu.Unlock()
	s.limits.Leave(overLimit)
}

// Shutdown disconnects the clients that have not been upgraded.
func (s *Server) Shutdown() { s.http.Close() }

// Connections, Totals and CloseConnection find nobody, since logins come after the upgrade.
func (s *Server) Connections() []wire.ConnectionInfo { return nil }
func (s *Server) Totals() wire.Totals                { return wire.Totals{} }
func (s *Server) CloseConnection(_, _ string) bool   { return false }

func (s *Server) upgrade(w http.ResponseWriter, r *http.Request) {
	// The library would let in any page of the host that was asked for, which DNS rebinding makes any page at all.
	for _, origin := range r.Header.Values("Origin") {
		if !s.settings.Load().Allows(origin) {
			s.refuse(w, r, http.StatusForbidden, fmt.Sprintf("the origin %.200q is not listed in websocket.origins", origin))
			return
		}
	}
	subprotocol, server := s.choose(r)
	if server == nil {
		s.refuse(w, r, http.StatusBadRequest, fmt.Sprintf("the subprotocol %.100q is not served; ask for amqp (AMQP 0-9-1), mqtt or mqttv3.1", r.Header.Get("Sec-WebSocket-Protocol")))
		return
	}
	hijacked, answers := &hijacker{ResponseWriter: w}, new(pongs)
	frames, err := websocket.Accept(hijacked, r, &websocket.AcceptOptions{Subprotocols: []string{subprotocol}, InsecureSkipVerify: true, OnPingReceived: answers.answer})
	if err != nil {
		s.logger.Debug("refusing a request that is not for a WebSocket", "client", r.RemoteAddr, "reason", err)
		return
	}
	server.Take(newConn(frames, hijacked.socket, hijacked.input, answers, wire.IsForwarded(r.Header)))
}

// choose takes the client's first subprotocol that is known or, if it offers none, goes by the path.
func (s *Server) choose(r *http.Request) (subprotocol string, server wire.Server) {
	offers := strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ",")
	for offer := range strings.SplitSeq(offers, ",") {
		switch offer := strings.ToLower(strings.TrimSpace(offer)); offer {
		case subprotocolAMQP:
			return offer, s.amqp
		case subprotocolMQTT, subprotocolMQTT31:
			return offer, s.mqtt
		}
	}
	switch {
	case offers != "":
		return "", nil
	case strings.TrimSuffix(r.URL.Path, "/") == mqttPath:
		return "", s.mqtt
	}
	return "", s.amqp
}

// refuse also logs the reason, because a browser hides it from the page.
func (s *Server) refuse(w http.ResponseWriter, r *http.Request, status int, reason string) {
	if s.refusalLog.Allow() {
		s.logger.Warn("refusing a WebSocket", "client", r.RemoteAddr, "reason", reason)
	}
	http.Error(w, reason, status)
}

// hijacker remembers what the library takes over.
type hijacker struct {
	http.ResponseWriter
	socket net.Conn
	input  *bufio.Reader
}

func (h *hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	socket, buffers, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err == nil {
		h.socket, h.input = socket, buffers.Reader
	}
	return socket, buffers, err
}
