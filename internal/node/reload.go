package node

import (
	"errors"
	"reflect"
	"strings"

	"runnel/internal/config"
)

// reload applies the log level, the certificates, the origins, the uplinks, the streams'
// defaults and definitions_file. What cannot be read stays as it was, and does not hold back the
// rest: a mistake in the config must not let a certificate expire.
func (n *node) reload() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	next, warnings, configErr := n.options.LoadConfig()
	if configErr != nil {
		// Deferred, so that whoever sees it knows that the rest has been applied.
		defer n.logger.Error("could not reload the config; keeping the old one", "error", configErr)
		next = n.config
	} else if changed := needRestart(n.options.Config, next); len(changed) > 0 {
		n.logger.Warn("some changed settings apply only after a restart", "in", strings.Join(changed, ", "))
	}
	for _, warning := range warnings {
		n.logger.Warn(warning)
	}
	if level := n.options.LogLevel; level != nil {
		_ = level.UnmarshalText([]byte(next.Log.Level)) // package config admits only slog's levels
	}
	n.config.Log.Level, n.config.Forward = next.Log.Level, next.Forward
	n.config.Streams.Defaults = next.Streams.Defaults
	n.applyUplinks()
	n.config.WebSocket.Origins = next.WebSocket.Origins
	if l := n.leading.Load(); l != nil {
		l.webSocket.Reload(n.config.WebSocket)
		l.broker.SetStreamDefaults(n.config.Streams.Defaults)
	}

	var certificatesErr error
	if n.certificates != nil {
		certificatesErr = n.certificates.Load(next.TLS)
		if certificatesErr != nil {
			n.logger.Error("could not reload the certificates; keeping the old ones", "error", certificatesErr)
		} else {
			n.config.TLS = next.TLS
		}
	}
	err := errors.Join(configErr, certificatesErr, n.reloadDefinitions(&next))
	if err == nil {
		n.logger.Info("reloaded")
	}
	return err
}

// needRestart names the parts of the config that differ and that a reload cannot apply.
func needRestart(running, next config.Config) (parts []string) {
	running.Streams.Defaults = next.Streams.Defaults
	for _, part := range []struct {
		name string
		same bool
	}{
		{"data_dir", running.DataDir == next.DataDir},
		{"site", running.Site == next.Site},
		{"[amqp]", running.AMQP == next.AMQP},
		{"[http]", running.HTTP == next.HTTP},
		{"[mqtt]", running.MQTT == next.MQTT},
		{"[websocket]", running.WebSocket.Addr == next.WebSocket.Addr && running.WebSocket.TLSAddr == next.WebSocket.TLSAddr},
		{"[admin]", running.Admin == next.Admin},
		{"log.format", running.Log.Format == next.Log.Format},
		{"[storage]", running.Storage == next.Storage},
		{"[streams]", reflect.DeepEqual(running.Streams, next.Streams)},
		{"[limits]", running.Limits == next.Limits},
		{"[replication]", reflect.DeepEqual(running.Replication, next.Replication)},
	} {
		if !part.same {
			parts = append(parts, part.name)
		}
	}
	return parts
}

// applyUplinks makes a leader run the uplinks of n.config. The caller holds mu.
func (n *node) applyUplinks() {
	if l := n.leading.Load(); l != nil {
		l.uplinks.Apply(n.config.Forward)
	}
}
