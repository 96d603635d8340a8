package replica

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"time"
)

const (
	maxHandshakes = 64
	// refusalLogInterval keeps a node that tries for ever from flooding the log.
	refusalLogInterval = time.Minute
)

// Port answers those who call replication.listen.
type Port struct {
	credentials *Credentials
	logger      *slog.Logger
	// current returns the leader and its way to take a client of that protocol, or nil while the
	// node does not lead. There is no way yet while the leader waits for its followers.
	current    func(protocol string) (*Leader, func(net.Conn))
	handshakes chan struct{}
	loggedAt   atomic.Pointer[time.Time]
}

// NewPort returns a port that asks current for each caller.
func NewPort(credentials *Credentials, logger *slog.Logger, current func(protocol string) (*Leader, func(net.Conn))) *Port {
	return &Port{credentials: credentials, logger: logger, current: current, handshakes: make(chan struct{}, maxHandshakes)}
}

// Take serves a connection in a goroutine that ends with it. It waits while too many are in their handshake.
func (p *Port) Take(socket net.Conn) {
	p.handshakes <- struct{}{}
	go func() {
		k, caller, err := p.credentials.accept(socket)
		<-p.handshakes
		if err != nil {
			p.logRefusal(socket, err)
		}
		if !p.serve(k, caller, err) {
			socket.Close()
		}
	}()
}

// serve reports whether it has handed the link on.
func (p *Port) serve(k link, caller greeting, greetErr error) bool {
	refusal := "that node is not the leader"
	var protocol string
	if caller.Client != nil {
		protocol = caller.Client.Protocol
	}
	leader, takeClient := p.current(protocol)
	switch {
	case caller.Version == 0:
		return false
	case greetErr != nil:
		refusal = greetErr.Error()
	case leader == nil:
	case caller.Purpose == purposeFollow:
		leader.serveFollower(k, caller)
		return false
	case caller.Purpose == purposeClient && takeClient != nil && caller.Client != nil && caller.Cluster == leader.identity.Cluster:
		client, err := newProxiedClient(k, caller.Client)
		if err != nil || k.writeGreeting(greeting{}) != nil || k.SetDeadline(time.Time{}) != nil {
			return false
		}
		takeClient(client)
		return true
	}
	_ = k.writeGreeting(greeting{Refusal: refusal}) // the caller may be gone
	return false
}

func (p *Port) logRefusal(socket net.Conn, err error) {
	level := slog.LevelDebug // port scans and AMQP clients end here
	last := p.loggedAt.Load()
	if errors.Is(err, errWrongSecret) && (last == nil || time.Since(*last) >= refusalLogInterval) {
		level = slog.LevelWarn
		p.loggedAt.Store(new(time.Now()))
	}
	p.logger.Log(context.Background(), level, "refusing a caller at replication.listen", "address", socket.RemoteAddr().String(), "reason", err)
}
