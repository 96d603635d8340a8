package node

import (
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
	broker     *broker.Broker
	server     *server.Server
}

// startAdmin serves HTTP until stop is called.
func startAdmin(options adminOptions) (stop func(), err error) {
	httpServer := admin.NewServer(admin.Handler(options.broker.Healthy), options.maxClients, options.logger)
	for _, listener := range options.listeners {
		go func() { _ = httpServer.Serve(listener) }() // it retries, and ends only with stop
	}
	return func() { httpServer.Close() }, nil
}
