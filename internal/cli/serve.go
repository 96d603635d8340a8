package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"runnel/internal/config"
	"runnel/internal/node"
)

var (
	amqpAddrOption = option{name: "amqp-addr", placeholder: "HOST:PORT", key: "amqp.addr",
		summary: fmt.Sprintf("where clients connect (default %q)", config.Default().AMQP.Addr)}
	httpAddrOption = option{name: "http-addr", placeholder: "HOST:PORT", key: "http.addr",
		summary: fmt.Sprintf(`where HTTP is served; "" turns it off (default %q)`, config.Default().HTTP.Addr)}
)

var serveCommand = command{
	name:    "serve",
	aliases: []string{"run", "start", "up"},
	summary: "Run the broker",
	details: `Runs the broker and logs to standard error. It needs no config file.
SIGTERM or Ctrl-C stops it cleanly; a second one ends it at once.

Flags beat variables such as RUNNEL_DATA_DIR, which beat the file.
RUNNEL_CONFIG may name the file.`,
	options: []option{configOption, dataDirOption, amqpAddrOption, httpAddrOption},
	run:     serve,
}

func serve(c call) error {
	cfg, warnings, err := loadConfig(c.sources)
	if err != nil {
		return err
	}
	level := new(slog.LevelVar)
	logger := newLogger(c.stderr, cfg.Log, level)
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
	c.notify(signals, syscall.SIGTERM, syscall.SIGINT)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return runUntilSignalled(signals, logger, func(stop <-chan struct{}) error {
		return node.Run(node.Options{
			Config: cfg, Logger: logger, LogLevel: level, Version: currentVersion(), Stop: stop, Reload: hangups,
			LoadConfig: func() (config.Config, []string, error) { return loadConfig(c.sources) },
		})
	})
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

func newLogger(w io.Writer, cfg config.Log, level *slog.LevelVar) *slog.Logger {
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
