// Package web is the plumbing of the HTTP interface: servers, routing, logins and roles,
// bodies, lists and errors. It knows no route.
//
// A node may gain and lose its broker while it runs, so nothing here keeps one:
// each request fetches a [Backend].
package web

import (
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/config"
	"runnel/internal/front/admin/rates"
	"runnel/internal/front/amqp091"
	"runnel/internal/front/wire"
)

// Backend is the node as one request finds it.
type Backend struct {
	// Broker and the servers are nil unless the node leads. Servers has them all.
	Broker  *broker.Broker
	Servers wire.Servers
	AMQP    *amqp091.Server
	// Directory checks logins. It is nil while a follower has no definitions yet.
	Directory *access.Directory
	// Health is why the node cannot do its job, or nil.
	Health  error
	Uplinks []api.Uplink
	// Shovels is nil unless the node leads.
	Shovels Shovels
	// Replication is nil on a node that stands alone.
	Replication *api.Replication

	// Stopping, which may be nil, is closed to cut the request short.
	Stopping <-chan struct{}
	// Release, which may be nil, is called once the request has no more use for the broker.
	Release func()
}

// Shovels runs those among the broker's parameters.
type Shovels interface {
	Describe() []api.Shovel
	Restart(vhost, name string)
}

// Options configure a handler. Its functions are called from any goroutine.
type Options struct {
	Config    config.Config
	Logger    *slog.Logger
	Version   string
	Listeners []api.Listener
	Backend   func() Backend
	// CertificateExpiry returns when the TLS certificate ends. It is nil without TLS.
	CertificateExpiry func() time.Time
	// Promote makes a follower the leader. It is called with no Backend held, and may be nil.
	Promote func(ctx context.Context, force bool) error
	// Backup writes an archive of the data folder. It is called with a Backend held, and may be nil.
	Backup func(ctx context.Context, archive io.Writer) error
	// PassOn takes an HTTP client to the leader, or closes it. It must not block, and may be nil.
	PassOn func(client net.Conn)
}

// Node is what stays the same from one request to the next.
type Node struct {
	Options
	// Name is in RabbitMQ's form: runnel@host.
	Name    string
	Started time.Time
	Rates   rates.Sampler

	sessions sessions
	refusals refusalLog
}

// Handler takes each request to its route.
type Handler struct {
	Node
	routes []Route
	// bulk has a place for each request that may keep a large body or answer in memory.
	bulk chan struct{}
}

// New returns a handler, for [Handler.NetworkServer] and [Handler.SocketServer] to serve.
func New(options Options, routes []Route) *Handler {
	name := options.Config.Replication.Name
	if name == "" {
		name, _ = os.Hostname() // an empty name does no harm
	}
	h := &Handler{Node: Node{Options: options, Name: "runnel@" + name, Started: time.Now()}, routes: routes, bulk: make(chan struct{}, options.Config.Limits.AtOnce(bulkRequestBytes, maxBulkRequests))}
	h.Listeners = slices.Clone(h.Listeners)
	for i := range h.Listeners {
		h.Listeners[i].Node = h.Name
	}
	return h
}
