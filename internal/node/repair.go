package node

import (
	"context"
	"errors"
	"time"

	"runnel/internal/broker"
	"runnel/internal/cluster/replica"
	"runnel/internal/storage/vfs"
)

// slowStart is how long a leader may compare and repair before it reports that it has started.
const slowStart = 8 * time.Second

var errStopped = errors.New("the node was stopped before it began to lead")

func unlessStopped(err error) error {
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

func (n *node) prepareRepairer(lead *leadership) error {
	state, err := n.inspect()
	if err != nil {
		return err
	}
	lead.cold = !n.cluster.warm.Load()
	start := replica.Start{Cold: lead.cold && n.cluster.port != nil}
	if lead.term != nil {
		start.Elected, start.InSync, start.Forced = true, lead.term.InSync, lead.promoted
	}
	lead.repairer = replica.NewRepairer(replica.RepairerOptions{FS: vfs.OS{}, Dir: n.options.Config.DataDir, Logger: n.logger}, state, start)
	return nil
}

// awaitFollowers lets the followers compare themselves with a leader that serves nobody yet.
// It reports whether the folder is to be repaired.
func (n *node) awaitFollowers(ctx context.Context, l *leading) (repair bool, err error) {
	if l.repairer == nil {
		return false, nil
	}
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		select {
		case <-l.replicator.Closed(): // the term is over
			stop()
		case <-waiting.Done():
		}
	}()
	n.cluster.starting.Store(l.replicator)
	repair = l.repairer.Await(waiting)
	if waiting.Err() != nil {
		err = errStopped
	}
	if repair || err != nil {
		n.cluster.starting.Store(nil)
	}
	return repair, err
}

// repair needs the broker to be closed.
func (n *node) repair(lead *leadership) {
	lead.repaired, lead.mayYield = true, false
	lead.repairer.Apply(func() (*broker.Broker, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		return n.openBroker(nil, true)
	})
}

// keepLeading serves until the context ends or over is closed, and then stops leading.
// It stops for a moment whenever a follower has what the folder has lost.
func (n *node) keepLeading(ctx context.Context, over <-chan struct{}) error {
	if n.cluster == nil {
		<-ctx.Done()
		return n.stopLeading(true)
	}
	for {
		lead := n.leading.Load().leadership
		if !n.cluster.leadUntil(ctx, over, lead.repairer.Due()) {
			if lead.term != nil && ctx.Err() == nil {
				n.logger.Warn("no longer the leader", "reason", lead.term.Err())
			}
			return n.stopLeading(true)
		}
		n.logger.Warn("closing the clients for a moment, to take back from a follower what this node has lost")
		if err := n.stopLeading(false); err != nil {
			// The damage may be why. Opening the folder shows whether it can still be used.
			n.logger.Warn("going on with the mending", "error", err)
		}
		n.repair(&lead)
		if err := n.openAndServe(ctx, lead); err != nil {
			return unlessStopped(err)
		}
	}
}
