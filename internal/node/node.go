// Package node is a running runnel: it opens the ports and the data folder, and
// wires the broker to all that serves it.
//
// The folder's lock, the listeners and HTTP last as long as the process. The
// broker, its servers and the uplinks are the leading part, which can stop
// and start again.
package node

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"

	"runnel/internal/cluster/replica"
	"runnel/internal/config"
	"runnel/internal/front/wire"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/vfs"
)

// Options say what to run.
type Options struct {
	Config config.Config
	Logger *slog.Logger
	// LogLevel, if not nil, is Logger's, and follows a reload.
	LogLevel *slog.LevelVar
	Version  string
	// Stop is closed to end the node.
	Stop <-chan struct{}
	// Reload asks for LoadConfig, which also returns warnings, to be applied.
	Reload     <-chan os.Signal
	LoadConfig func() (config.Config, []string, error)
}

// node is what lasts as long as the process.
type node struct {
	options    Options
	logger     *slog.Logger
	supervisor *supervisor
	shares     descriptorShares
	// certificates is nil without a TLS listener.
	certificates *wire.Certificates
	ports        wire.Ports
	// httpServer is nil until HTTP is served.
	httpServer atomic.Pointer[http.Server]
	// cluster is nil if the node does not replicate.
	cluster *cluster

	// mu is held through a reload, and while the leading part starts or stops.
	mu sync.Mutex
	// config is in force. A reload changes only what can be changed while running.
	config config.Config
	// leading is nil while the node does not lead.
	leading atomic.Pointer[leading]
}

// Run serves until Stop is closed or a listener fails.
func Run(options Options) (err error) {
	n := &node{options: options, logger: options.Logger, config: options.Config, ports: portsOf(&options.Config)}
	if n.supervisor, err = supervise(n.ports, n.config.Limits.Memory, n.logger); err != nil {
		return err
	}
	defer n.supervisor.close()
	// The ports come first, so that failing to get one leaves the disk untouched.
	if err := n.ports.Listen(n.supervisor.inherited); err != nil {
		return err
	}
	defer n.ports.Close()
	n.shares = shareDescriptors(&n.config, descriptorLimit(), n.ports.NeedTLS(), n.logger)
	if n.ports.NeedTLS() {
		if n.certificates, err = wire.LoadCertificates(n.config.TLS, n.logger); err != nil {
			return err
		}
		n.ports.Secure(n.certificates, n.shares.tlsHandshakes, n.config.Limits.HandshakeTimeout, n.logger)
	}
	if n.config.Replication.Enabled() {
		if n.cluster, err = joinCluster(&n.config, n.logger); err != nil {
			return err
		}
		defer n.cluster.close()
	}
	lock, err := datadir.New(vfs.OS{}, n.config.DataDir).Lock()
	if err != nil {
		return explainOpen(n.config.DataDir, err)
	}
	defer lock.Close()
	// A leader hears its followers before it serves anyone.
	if c := n.cluster; c != nil && c.port != nil {
		port := replica.NewPort(c.credentials, n.logger, n.currentLeader)
		go func() { _ = wire.Accept(c.port, n.logger, port.Take) }() // it retries, and ends only when closed
	}

	ctx, stopRoles := context.WithCancel(context.Background())
	defer stopRoles()
	settled, rolesEnded := make(chan struct{}), make(chan struct{})
	var rolesErr error
	go func() {
		defer close(rolesEnded)
		rolesErr = n.runRoles(ctx, sync.OnceFunc(func() { close(settled) }))
	}()
	select {
	case <-settled:
	case <-rolesEnded:
		return rolesErr
	}
	err = n.serve(rolesEnded)
	n.ports.Close()
	stopRoles()
	<-rolesEnded
	if rolesErr != nil {
		return errors.Join(err, rolesErr)
	}
	n.logger.Info("stopped")
	return err
}

// serve takes clients and reloads until the node has to stop.
func (n *node) serve(rolesEnded <-chan struct{}) error {
	stopAdmin, err := n.startAdmin()
	if err != nil {
		return err
	}
	defer stopAdmin()
	failed := n.acceptClients()
	addresses := portsForLog(n.ports)
	if c := n.cluster; c != nil && c.port != nil {
		addresses = append(addresses, "replication", c.port.Addr().String())
	}
	logLimits(n.logger, &n.config.Limits)
	n.logger.Info("ready", append(addresses, "data_dir", n.options.Config.DataDir, "version", n.options.Version)...)
	n.supervisor.ready(n.current)
	defer n.supervisor.stopping()
	for {
		select {
		case <-n.options.Stop:
			return nil
		case <-rolesEnded:
			return nil
		case err := <-failed:
			return err
		case <-n.options.Reload:
			n.supervisor.reloading()
			n.supervisor.reloaded(n.reload())
		}
	}
}
