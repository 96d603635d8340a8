package node

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"runnel/internal/api"
	"runnel/internal/cluster/replica"
	"runnel/internal/front/admin"
	"runnel/internal/link"
)

// answerGrace is how long the HTTP requests under way at a stop get to finish.
const answerGrace = time.Second

// startAdmin serves HTTP and the Unix socket until stop is called. The folder must be locked.
func (n *node) startAdmin() (stop func(), err error) {
	shown := n.options.Config
	shown.Limits = n.config.Limits // as fitted to the descriptors
	options := admin.Options{
		Config: shown, Logger: n.logger, Version: n.options.Version, Listeners: portsForAPI(n.ports), Backend: n.backend,
		Backup: n.backup,
	}
	if n.certificates != nil {
		options.CertificateExpiry = n.certificates.Expiry
	}
	if n.cluster != nil {
		options.Promote = n.cluster.promote
		options.PassOn = func(client net.Conn) { n.take(protocolHTTP, client) }
	}
	handler := admin.New(options)
	socketServer := handler.SocketServer(n.shares.httpClients)
	closeSocket, err := serveSocket(&n.options.Config, n.logger, socketServer)
	if err != nil {
		return nil, err
	}
	networkServer := handler.NetworkServer(n.shares.httpClients)
	n.httpServer.Store(networkServer)
	for _, p := range n.ports {
		if p.Protocol != protocolHTTP {
			continue
		}
		for _, listener := range p.Listeners {
			go func() { _ = networkServer.Serve(listener) }() // it retries, and ends only with stop
		}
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
		Broker:      l.broker, Servers: l.servers, AMQP: l.amqp, Directory: l.broker.Access(), Health: l.broker.Healthy(),
		Uplinks: describeUplinks(append(l.uplinks.Statuses(), l.shovels.Statuses()...)), Shovels: l.shovels,
		Stopping: l.requests.stopping, Release: l.requests.active.Done,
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

func describeUplinks(statuses []link.Status) []api.Uplink {
	uplinks := make([]api.Uplink, len(statuses))
	for i, s := range statuses {
		uplinks[i] = api.Uplink{
			Name: s.Name, VHost: s.VHost, Queue: s.Queue, URL: s.URL, State: string(s.State), Since: s.Since.UTC(), Errors: s.Errors,
			Lag: s.Lag, InFlight: s.InFlight, Forwarded: s.Forwarded, ForwardedBytes: s.ForwardedBytes,
			Direction: s.Direction, Protocol: s.Protocol, Shovel: s.Shovel, SentBytes: s.SentBytes, ReceivedBytes: s.ReceivedBytes,
			LiveFirst: s.LiveFirst, LiveLag: s.LiveLag, BacklogLag: s.BacklogLag, DeadLettered: s.DeadLettered,
			LastSuccess: s.LastSuccess.UTC(), LastError: s.LastError, LastErrorAt: s.LastErrorAt.UTC(),
		}
	}
	return uplinks
}
