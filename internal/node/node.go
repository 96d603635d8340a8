// Package node is a running runnel: it opens the ports and the data folder, and
// wires the broker to all that serves it.
package node

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"

	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/internal/server"
)

// Options say what to run.
type Options struct {
	Config  config.Config
	Logger  *slog.Logger
	Version string
	// Stop is closed to end the node.
	Stop <-chan struct{}
	// Reload asks for LoadConfig, which also returns warnings, to be applied.
	Reload     <-chan os.Signal
	LoadConfig func() (config.Config, []string, error)
}

// Run serves until Stop is closed or a listener fails.
func Run(options Options) error {
	cfg, logger := options.Config, options.Logger
	// The ports come first, so that failing to get one leaves the disk untouched.
	ports, err := listen(cfg)
	if err != nil {
		return err
	}
	defer ports.close()
	shares := shareDescriptors(&cfg, descriptorLimit(), logger)
	b, err := broker.Open(broker.Options{Config: cfg, Logger: logger, MaxOpenBookmarks: shares.bookmarks})
	if err != nil {
		return explainOpen(cfg.DataDir, err)
	}
	amqpServer := server.New(b, server.Options{Config: cfg, Logger: logger, Version: options.Version})

	// Each goroutine ends when its server is shut down, and then nobody reads its result.
	failed := make(chan error, 1)
	go func() {
		err := amqpServer.Serve(ports.amqp)
		failed <- fmt.Errorf("cannot accept connections on %s: %w", ports.amqp.Addr(), err)
	}()
	httpAddr := "off"
	var httpPorts []net.Listener
	if ports.http != nil {
		httpAddr, httpPorts = ports.http.Addr().String(), []net.Listener{ports.http}
	}
	stopAdmin, err := startAdmin(adminOptions{
		config: cfg, logger: logger, version: options.Version, listeners: httpPorts, maxClients: shares.httpClients,
		broker: b, server: amqpServer,
	})
	if err == nil {
		logger.Info("ready", "amqp", ports.amqp.Addr().String(), "http", httpAddr, "data_dir", cfg.DataDir, "version", options.Version)
		select {
		case <-options.Stop:
		case err = <-failed:
		}
		stopAdmin()
	}
	amqpServer.Shutdown()
	if closeErr := b.Close(); closeErr != nil {
		return errors.Join(err, fmt.Errorf("cannot close the data folder %q cleanly: %w", cfg.DataDir, closeErr))
	}
	logger.Info("stopped")
	return err
}
