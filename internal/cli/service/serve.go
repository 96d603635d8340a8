// Package service has the commands that install and run a broker, and look after
// its config and its data folder.
package service

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/config"
	"runnel/internal/node"
)

var (
	amqpAddrOption = command.Option{Name: "amqp-addr", Placeholder: "HOST:PORT", Key: "amqp.addr",
		Summary: fmt.Sprintf("where clients connect (default %q)", config.Default().AMQP.Addr)}
	httpAddrOption = command.Option{Name: "http-addr", Placeholder: "HOST:PORT", Key: "http.addr",
		Summary: fmt.Sprintf(`where HTTP is served; "" turns it off (default %q)`, config.Default().HTTP.Addr)}
	mqttAddrOption = command.Option{Name: "mqtt-addr", Placeholder: "HOST:PORT", Key: "mqtt.addr",
		Summary: `where MQTT clients connect, usually ":1883" (default off)`}
)

var ServeCommand = command.Command{
	Name:    "serve",
	Aliases: []string{"run", "start", "up"},
	Summary: "Run the broker",
	Details: `Runs the broker and logs to standard error. It needs no config file.
SIGTERM or Ctrl-C stops it cleanly; a second one ends it at once.

Flags beat variables such as RUNNEL_DATA_DIR, which beat the file.
RUNNEL_CONFIG may name the file.`,
	Options: []command.Option{command.ConfigOption, command.DataDirOption, amqpAddrOption, httpAddrOption, mqttAddrOption},
	Run:     serve,
}

func serve(c command.Call) error {
	c.Sources.Memory = node.Memory()
	cfg, warnings, err := local.LoadConfig(c.Sources)
	if err != nil {
		return err
	}
	level := new(slog.LevelVar)
	logger := newLogger(c.Stderr, cfg.Log, level)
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
	c.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return runUntilSignalled(signals, logger, func(stop <-chan struct{}) error {
		return node.Run(node.Options{
			Config: cfg, Logger: logger, LogLevel: level, Version: c.Version, Stop: stop, Reload: hangups,
			LoadConfig: func() (config.Config, []string, error) { return local.LoadConfig(c.Sources) },
		})
	})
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
