package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"

	"runnel/internal/cluster/election"
	"runnel/internal/cluster/replica"
	"runnel/internal/config"
	"runnel/internal/front/admin"
	"runnel/internal/front/wire"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/vfs"
)

// cluster is what a node needs besides if it replicates.
type cluster struct {
	settings    config.Replication
	name        string
	credentials *replica.Credentials
	follower    *replica.Follower
	// port is nil for a node that never has followers.
	port net.Listener
	// elector is nil without etcd.
	elector    atomic.Pointer[election.Elector]
	promotions chan promotion
	// starting is the leader while it waits for its followers, and takes no clients yet.
	starting atomic.Pointer[replica.Leader]
	// warm says that this process has led or been in sync, and found no damage since.
	warm atomic.Bool
	// proxySlots holds a token for each client that is passed on, which takes two descriptors.
	proxySlots chan struct{}
}

// promotion is an operator's request that the node lead.
type promotion struct {
	force  bool
	result chan<- error
}

func nodeName(settings config.Replication) string {
	host, _ := os.Hostname() // the name is only for people
	return cmp.Or(settings.Name, host, "runnel")
}

// joinCluster reads the secret and opens the replication port.
func joinCluster(cfg *config.Config, logger *slog.Logger) (*cluster, error) {
	c := &cluster{
		settings: cfg.Replication, name: nodeName(cfg.Replication),
		promotions: make(chan promotion), proxySlots: make(chan struct{}, max(cfg.Limits.MaxConnections/2, 1)),
	}
	secret, err := c.settings.ReadSecret()
	if err != nil {
		return nil, err
	}
	if c.credentials, err = replica.NewCredentials(secret); err != nil {
		return nil, err
	}
	if cfg.Storage.Sync != config.SyncAlways {
		logger.Warn(`storage.sync = "interval" is ignored, since a confirm has to wait for the followers' syncs`)
		cfg.Storage.Sync = config.SyncAlways
	}
	c.follower = replica.NewFollower(replica.FollowerOptions{
		Config: *cfg, Name: c.name, Credentials: c.credentials, Logger: logger, FS: vfs.OS{}, BootID: clock.System().BootID(),
		OnInSync: func() { c.warm.Store(true) },
	})
	if addr := c.settings.Listen; addr != "" {
		if c.port, err = net.Listen("tcp", addr); err != nil {
			return nil, wire.ExplainListen("followers", addr, "replication.listen =", err)
		}
	}
	return c, nil
}

func (c *cluster) close() {
	if c.port != nil {
		c.port.Close()
	}
}

// currentLeader is for the replication port.
func (n *node) currentLeader(protocol string) (*replica.Leader, func(net.Conn)) {
	if l := n.leading.Load(); l != nil {
		return l.replicator, n.taker(l, protocol)
	}
	return n.cluster.starting.Load(), nil
}

// proxy takes a client to the leader, in a goroutine that ends with the client.
func (c *cluster) proxy(protocol string, socket net.Conn, takeHere func(net.Conn) bool) {
	select {
	case c.proxySlots <- struct{}{}:
		go func() {
			defer func() { <-c.proxySlots }()
			c.follower.Proxy(protocol, socket, takeHere)
		}()
	default:
		socket.Close()
	}
}

// followerBackend is the node as an HTTP request sees it while it does not lead.
func (c *cluster) followerBackend() (backend admin.Backend) {
	backend.Replication, backend.Directory, backend.Health = c.follower.Status()
	if elector := c.elector.Load(); elector != nil && backend.Health != nil {
		if reason := elector.Reason(); reason != "" {
			backend.Replication.LastError, backend.Health = reason, fmt.Errorf("not in sync: %s", reason)
		}
	}
	return backend
}

// promote returns once the node leads, or cannot.
func (c *cluster) promote(ctx context.Context, force bool) error {
	status, _, _ := c.follower.Status()
	if len(c.settings.Etcd) > 0 && status.InSync {
		return fmt.Errorf("%s leads, and etcd elects its successor; stop it to have another node take over", status.Leader)
	}
	if !force && c.settings.Follow != "" && status.Leader != "" && c.credentials.Leads(ctx, c.settings.Follow) {
		return fmt.Errorf("%s still leads, and what it confirmed from now on would be lost; stop it first, or promote this node with --force", status.Leader)
	}
	result := make(chan error, 1)
	select {
	case c.promotions <- promotion{force, result}:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

var errNeedsForce = errors.New("etcd elects this cluster's leader from the nodes that have every confirmed message; " +
	"if all of those are lost for good, promote this one with --force")

// untilPromotion runs work, and ends it early for a promotion, which it returns.
func (c *cluster) untilPromotion(ctx context.Context, work func(context.Context)) *promotion {
	working, stop := context.WithCancel(ctx)
	asked := make(chan *promotion, 1)
	go func() {
		defer stop()
		for {
			select {
			case p := <-c.promotions:
				if len(c.settings.Etcd) > 0 && !p.force {
					p.result <- errNeedsForce
					continue
				}
				asked <- &p
			case <-working.Done():
				asked <- nil
			}
			return
		}
	}()
	work(working)
	stop()
	return <-asked
}

// leadUntil returns when the context ends or a channel is closed, and reports whether that
// was repairDue. A node that leads needs no promotion.
func (c *cluster) leadUntil(ctx context.Context, over, repairDue <-chan struct{}) (repair bool) {
	for {
		select {
		case p := <-c.promotions:
			p.result <- nil
		case <-repairDue:
			return true
		case <-over:
			return false
		case <-ctx.Done():
			return false
		}
	}
}
