package node

import (
	"errors"
	"log/slog"
	"net"

	"runnel/internal/admin"
	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/internal/server"
)

type adminOptions struct {
	config     config.Config
	logger     *slog.Logger
	version    string
	listeners  []net.Listener
	maxClients int
	// current returns nils while the node does not lead.
	current func() (*broker.Broker, *server.Server)
}

// startAdmin serves HTTP until stop is called.
func startAdmin(options adminOptions) (stop func(), err error) {
	healthy := func() error {
		if b, _ := options.current(); b != nil {
			return b.Healthy()
		}
		return errors.New("this node is not the leader")
	}
	httpServer := admin.NewServer(admin.Handler(healthy), options.maxClients, options.logger)
	for _, listener := range options.listeners {
		go func() { _ = httpServer.Serve(listener) }() // it retries, and ends only with stop
	}
	return func() { httpServer.Close() }, nil
}
