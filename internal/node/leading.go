package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"runnel/internal/broker"
	"runnel/internal/cluster/election"
	"runnel/internal/cluster/replica"
	"runnel/internal/front/amqp091"
	"runnel/internal/front/mqtt"
	"runnel/internal/front/websocket"
	"runnel/internal/front/wire"
	"runnel/internal/link"
	"runnel/internal/node/shovels"
)

// copiesGrace is how long a leader that stops waits for copies that its clients wait for.
const copiesGrace = 2 * time.Second

var (
	errYielded  = errors.New("the data folder is damaged, and another node is in sync")
	errTermOver = errors.New("the term ended before it began")
)

// leadership says how a node has come to lead, and lasts until it stops.
type leadership struct {
	// term is nil without etcd.
	term *election.Term
	// promoted says that an operator has asked for it.
	promoted bool
	// mayYield lets a node with a damaged folder leave the term to another.
	mayYield bool
	// slow is called if the start takes long, so that the node answers meanwhile.
	slow func()

	// These are set by startLeading. repairer is nil if the node does not replicate.
	repairer *replica.Repairer
	cold     bool
	// repaired says that the folder has been opened in this leadership before.
	repaired bool
}

// leading is the part of a node that runs only while it is the leader.
type leading struct {
	leadership
	broker *broker.Broker
	// servers holds one for each protocol, amqp among them.
	servers   wire.Servers
	amqp      *amqp091.Server
	mqtt      *mqtt.Server
	webSocket *websocket.Server
	uplinks   *link.Set
	shovels   *shovels.Set
	requests  *requests
	unstored  latestFile
	// replicator is nil if the node does not replicate.
	replicator *replica.Leader
	identity   replica.Identity
}

// current returns the broker, or nil while the node does not lead.
func (n *node) current() *broker.Broker {
	if l := n.leading.Load(); l != nil {
		return l.broker
	}
	return nil
}

func (n *node) openBroker(replicator broker.Replicator, paused bool) (*broker.Broker, error) {
	b, err := broker.Open(broker.Options{
		Config: n.config, Logger: n.logger, MaxOpenBookmarks: n.shares.bookmarks, Locked: true, Replicator: replicator, Paused: paused,
	})
	if err != nil {
		return nil, explainOpen(n.config.DataDir, err)
	}
	releaseGarbageOfStart()
	return b, nil
}

// startLeading opens the data folder and begins to serve it.
func (n *node) startLeading(ctx context.Context, lead leadership) error {
	if n.cluster != nil {
		if err := n.prepareRepairer(&lead); err != nil {
			return err
		}
		defer time.AfterFunc(slowStart, lead.slow).Stop()
	}
	return n.openAndServe(ctx, lead)
}

// openAndServe opens the folder as often as it takes to repair it.
func (n *node) openAndServe(ctx context.Context, lead leadership) error {
	for {
		l, err := n.openLeading(lead)
		if err != nil {
			return err
		}
		repair, err := n.awaitFollowers(ctx, l)
		if err == nil && !repair {
			if err = n.beginServing(l); err == nil {
				return nil
			}
		}
		if err = l.abandon(err); err != nil {
			return err
		}
		n.repair(&lead)
	}
}

func (n *node) openLeading(lead leadership) (*leading, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &leading{leadership: lead, requests: newRequests()}
	var replicator broker.Replicator
	if n.cluster != nil {
		options := replica.LeaderOptions{Name: n.cluster.name, MinCopies: n.config.Replication.MinCopies, Logger: n.logger, Repairer: l.repairer}
		if l.term != nil {
			options.Term = l.term
		}
		l.replicator = replica.NewLeader(options)
		replicator = l.replicator
	}
	if l.term != nil {
		// Nothing may wait for a lease that is gone.
		go func() {
			select {
			case <-l.term.Done():
				l.replicator.Close()
			case <-l.replicator.Closed():
			}
		}()
	}
	b, err := n.openBroker(replicator, l.repairer != nil)
	if err != nil {
		return nil, err
	}
	l.broker = b
	if err := n.recordLeadership(l); err != nil {
		return nil, l.abandon(err)
	}
	return l, nil
}

// abandon closes what has not begun to serve, and returns why, which may be nil.
func (l *leading) abandon(reason error) error {
	if reason != nil && l.term != nil && l.term.Err() != nil {
		reason = fmt.Errorf("%w: %w", errTermOver, l.term.Err())
	}
	l.stopReplicating()
	return errors.Join(reason, l.broker.Close())
}

func (n *node) beginServing(l *leading) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	cfg := n.config
	if l.repairer != nil {
		l.repairer.Resume(l.broker)
		n.cluster.warm.Store(true)
		defer n.cluster.starting.Store(nil)
	}
	l.broker.SetStreamDefaults(cfg.Streams.Defaults) // a reload may have come since it was opened
	if err := l.loadDefinitions(&cfg, n.logger); err != nil {
		return err
	}
	n.startServers(l)
	l.uplinks = link.NewSet(l.broker, n.logger)
	l.uplinks.Apply(cfg.Forward)
	l.shovels = shovels.Start(l.broker, l.uplinks, n.logger)
	n.leading.Store(l)
	return nil
}

// recordLeadership records that the folder leads, and in which epoch.
func (n *node) recordLeadership(l *leading) error {
	was, err := replica.IdentityOf(l.broker)
	if err != nil || n.cluster == nil && was == (replica.Identity{}) {
		return err
	}
	l.identity = was.AsLeader()
	forced := l.term != nil && l.promoted && !l.repaired
	if l.term != nil {
		if l.mayYield && len(l.term.InSync) > 0 && l.broker.Totals().Damage > 0 {
			n.cluster.warm.Store(false)
			return errYielded
		}
		switch {
		case forced, was.Cluster != l.term.ClusterID, was.Following && !l.cold:
			l.identity.Since = l.term.Epoch
		case was.Following:
			l.identity.Since = was.Epoch // what the others have beyond this folder may have been confirmed
		}
		l.identity.Cluster, l.identity.Epoch, l.identity.Elected = l.term.ClusterID, l.term.Epoch, true
	} else if l.promoted {
		l.identity.Promoted, l.identity.PromotedOver = true, n.config.Replication.Follow
	}
	if was.Following && !was.Whole {
		n.logger.Warn("leading with a data folder that had not caught up with its leader, and may lack confirmed messages")
	}
	if was.Following || forced {
		err = l.broker.SkipAhead(l.term != nil && !forced)
	}
	err = errors.Join(err, l.identity.Store(l.broker))
	if err != nil {
		return explainOpen(n.config.DataDir, err)
	}
	// The others may lack what this node has not confirmed but will now deliver.
	if l.term != nil {
		if err := l.term.SetInSync(context.Background(), nil); err != nil {
			return err
		}
	}
	if l.replicator != nil {
		l.replicator.Start(l.broker, l.identity)
	}
	n.logger.Info("leading", "epoch", l.identity.Epoch)
	return nil
}

func (l *leading) stopReplicating() {
	if l.replicator != nil {
		l.replicator.Close()
	}
}

// stopLeading disconnects the clients and closes the broker. The listeners stay
// open and the folder locked.
func (n *node) stopLeading(resign bool) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.leading.Swap(nil)
	giveUp := time.AfterFunc(copiesGrace, l.stopReplicating)
	var stopping sync.WaitGroup
	for _, server := range l.servers {
		stopping.Go(server.Shutdown)
	}
	stopping.Wait()
	l.requests.stop()
	l.shovels.Close()
	l.uplinks.Close()
	giveUp.Stop()
	if l.replicator != nil {
		l.replicator.Drain()
		l.replicator.Close()
	}
	if l.term != nil && resign {
		l.term.Resign()
	}
	if err := l.broker.Close(); err != nil {
		return fmt.Errorf("cannot close the data folder %q cleanly: %w", n.config.DataDir, err)
	}
	return nil
}
