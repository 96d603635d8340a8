package node

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"runnel/internal/admin"
	"runnel/internal/api"
	"runnel/internal/forward"
	"runnel/internal/replica"
)

// answerGrace is how long the HTTP requests under way at a stop get to finish.
const answerGrace = time.Second

// startAdmin serves HTTP and the Unix socket until stop is called. The folder must be locked.
func (n *node) startAdmin() (stop func(), err error) {
	options := admin.Options{
		Config: n.options.Config, Logger: n.logger, Version: n.options.Version, Listeners: n.ports.forAPI(), Backend: n.backend,
		Backup: n.backup,
	}
	if n.cluster != nil {
		options.Promote = n.cluster.promote
	}
	handler := admin.New(options)
	socketServer := handler.SocketServer(n.shares.httpClients)
	closeSocket, err := serveSocket(&n.options.Config, n.logger, socketServer)
	if err != nil {
		return nil, err
	}
	networkServer := handler.NetworkServer(n.shares.httpClients)
	for _, listener := range n.ports.forHTTP() {
		go func() { _ = networkServer.Serve(listener) }() // it retries, and ends only with stop
	}
	return func() {
		closeSocket()
		ctx, cancel := context.WithTimeout(context.Background(), answerGrace)
		defer cancel()
		for _, server := range [...]*http.Server{networkServer, socketServer} {
			if server.Shutdown(ctx) != nil {
				server.Close()
			}
		}
	}, nil
}

// backend returns the node as an HTTP request is to see it.
func (n *node) backend() admin.Backend {
	l := n.leading.Load()
	if l == nil || !l.requests.enter() {
		if n.cluster != nil {
			return n.cluster.followerBackend()
		}
		return admin.Backend{Health: errStopping}
	}
	var replication *api.Replication
	if l.replicator != nil {
		replication = l.replicator.Status()
	}
	return admin.Backend{
		Replication: replication,
		Broker:      l.broker, Server: l.server, Directory: l.broker.Access(), Health: l.broker.Healthy(),
		Uplinks: describeUplinks(l.uplinks.Statuses()), Stopping: l.requests.stopping, Release: l.requests.active.Done,
	}
}

var errStopping = errors.New("the broker is stopping")

// backup is called while a request holds the broker, so there is no other.
func (n *node) backup(ctx context.Context, archive io.Writer) error {
	b := n.current()
	if b == nil {
		return errStopping
	}
	return replica.WriteBackup(ctx, b, archive)
}

// requests lets a broker wait for the HTTP requests that use it.
type requests struct {
	stopping chan struct{}
	active   sync.WaitGroup

	mu      sync.Mutex
	stopped bool
}

func newRequests() *requests { return &requests{stopping: make(chan struct{})} }

// enter counts a request, unless stop has been called.
func (r *requests) enter() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped {
		r.active.Add(1)
	}
	return !r.stopped
}

// stop hurries the requests under way, and returns when they have ended.
func (r *requests) stop() {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	close(r.stopping)
	r.active.Wait()
}

func describeUplinks(statuses []forward.Status) []api.Uplink {
	uplinks := make([]api.Uplink, len(statuses))
	for i, s := range statuses {
		uplinks[i] = api.Uplink{
			Name: s.Name, VHost: s.VHost, Queue: s.Queue, URL: s.URL, State: string(s.State), Since: s.Since.UTC(), Errors: s.Errors,
			Lag: s.Lag, InFlight: s.InFlight, Forwarded: s.Forwarded, ForwardedBytes: s.ForwardedBytes,
			LastSuccess: s.LastSuccess.UTC(), LastError: s.LastError, LastErrorAt: s.LastErrorAt.UTC(),
		}
	}
	return uplinks
}

// forAPI describes the open ports with RabbitMQ's names for the protocols.
func (l *listeners) forAPI() (described []api.Listener) {
	for _, p := range l.all() {
		protocol := p.name
		if p == &l.amqps {
			protocol = "amqp/ssl"
		}
		for _, listener := range p.listeners {
			described = append(described, describeListener(protocol, listener.Addr()))
		}
	}
	return described
}

func describeListener(protocol string, addr net.Addr) api.Listener {
	parsed, err := netip.ParseAddrPort(addr.String())
	if err != nil { // systemd may pass any kind of socket
		return api.Listener{Protocol: protocol, IPAddress: addr.String()}
	}
	return api.Listener{Protocol: protocol, IPAddress: parsed.Addr().String(), Port: int(parsed.Port())}
}
