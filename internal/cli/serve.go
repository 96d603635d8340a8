package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"runnel/internal/admin"
	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/internal/server"
)

var serveCommand = command{
	name:    "serve",
	summary: "Run the broker",
	details: `Runs the broker and logs to standard error. It needs no config file.
SIGTERM or Ctrl-C stops it cleanly; a second one ends it at once.`,
	options: []option{configOption, dataDirOption, amqpAddrOption, httpAddrOption},
	run:     process.serve,
}

func (p process) serve(sources config.Sources) int {
	cfg, warnings, err := loadConfig(sources)
	if err != nil {
		p.complain(err)
		return exitFailure
	}
	logger := newLogger(p.stderr, cfg.Log)
	for _, warning := range warnings {
		logger.Warn(warning)
	}
	// With one thread, a sync would stall the sockets until the runtime noticed that it blocks.
	if runtime.GOMAXPROCS(0) < 2 {
		runtime.GOMAXPROCS(2)
	}
	// The broker outlives whatever reads its log.
	signal.Ignore(syscall.SIGPIPE)

	signals := make(chan os.Signal, 2)
	p.notify(signals, syscall.SIGTERM, syscall.SIGINT)
	err = runUntilSignalled(signals, logger, func(stop <-chan struct{}) error {
		return runBroker(cfg, logger, stop)
	})
	if err != nil {
		p.complain(err)
		return exitFailure
	}
	return exitOK
}

// loadConfig also makes the data folder's path absolute, so that messages say where it really is.
func loadConfig(sources config.Sources) (cfg config.Config, warnings []string, err error) {
	if cfg, warnings, err = config.Load(sources); err != nil {
		return cfg, warnings, err
	}
	dir, err := filepath.Abs(cfg.DataDir)
	if err != nil {
		return cfg, warnings, fmt.Errorf("cannot locate the data folder %q: %w; give --data-dir a full path", cfg.DataDir, err)
	}
	cfg.DataDir = dir
	return cfg, warnings, nil
}

func newLogger(w io.Writer, cfg config.Log) *slog.Logger {
	var level slog.Level
	if err := level.UnmarshalText([]byte(cfg.Level)); err != nil {
		panic(err) // package config admits only slog's levels
	}
	options := &slog.HandlerOptions{Level: level}
	if cfg.Format == config.LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

var errStopCutShort = errors.New("ended by a second signal; the next start recovers as after a crash")

// runUntilSignalled asks run to stop at the first signal, and abandons it at the second.
func runUntilSignalled(signals <-chan os.Signal, logger *slog.Logger, run func(stop <-chan struct{}) error) error {
	stop, done := make(chan struct{}), make(chan error, 1)
	go func() { done <- run(stop) }()
	select {
	case err := <-done:
		return err
	case received := <-signals:
		logger.Info("stopping", "signal", received.String())
		close(stop)
	}
	select {
	case err := <-done:
		return err
	case <-signals:
		return errStopCutShort
	}
}

// runBroker serves until stop is closed or a listener fails.
func runBroker(cfg config.Config, logger *slog.Logger, stop <-chan struct{}) error {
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
	amqpServer := server.New(b, server.Options{Config: cfg, Logger: logger, Version: currentVersion()})
	httpServer := admin.NewServer(admin.Handler(b.Healthy), shares.httpClients, logger)

	// Each goroutine ends when its server is shut down, and then nobody reads its result.
	failed := make(chan error, 2)
	serveOn := func(listener net.Listener, serve func(net.Listener) error) {
		err := serve(listener)
		failed <- fmt.Errorf("cannot accept connections on %s: %w", listener.Addr(), err)
	}
	go serveOn(ports.amqp, amqpServer.Serve)
	httpAddr := "off"
	if ports.http != nil {
		httpAddr = ports.http.Addr().String()
		go serveOn(ports.http, httpServer.Serve)
	}
	logger.Info("ready", "amqp", ports.amqp.Addr().String(), "http", httpAddr, "data_dir", cfg.DataDir, "version", currentVersion())

	select {
	case <-stop:
	case err = <-failed:
	}
	httpServer.Close()
	amqpServer.Shutdown()
	if closeErr := b.Close(); closeErr != nil {
		return errors.Join(err, fmt.Errorf("cannot close the data folder %q cleanly: %w", cfg.DataDir, closeErr))
	}
	logger.Info("stopped")
	return err
}
