package node

import (
	"context"
	"errors"
	"time"

	"runnel/internal/broker"
	"runnel/internal/cluster/replica"
	"runnel/internal/storage/vfs"
)

// slowStart is how long a leader may compare and mend before it reports that it has started.
const slowStart = 8 * time.Second

var errStopped = errors.New("the node was stopped before it began to lead")

func unlessStopped(err error) error {
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

func (n *node) prepareMender(right *office) error {
	standing, err := n.inspect()
	if err != nil {
		return err
	}
	right.cold = !n.cluster.warm.Load()
	start := replica.Start{Cold: right.cold && n.cluster.port != nil}
	if right.term != nil {
		start.Elected, start.InSync, start.Forced = true, right.term.InSync, right.promoted
	}
	right.mender = replica.NewMender(replica.MenderOptions{FS: vfs.OS{}, Dir: n.options.Config.DataDir, Logger: n.logger}, standing, start)
	return nil
}

// awaitFollowers lets the followers compare themselves with a leader that serves nobody yet.
// It reports whether the folder is to be mended.
func (n *node) awaitFollowers(ctx context.Context, l *leading) (mend bool, err error) {
	if l.mender == nil {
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
	mend = l.mender.Await(waiting)
	if waiting.Err() != nil {
		err = errStopped
	}
	if mend || err != nil {
		n.cluster.starting.Store(nil)
	}
	return mend, err
}

// mend needs the broker to be closed.
func (n *node) mend(right *office) {
	right.mended, right.mayYield = true, false
	right.mender.Apply(func() (*broker.Broker, error) {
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
		right := n.leading.Load().office
		if !n.cluster.leadUntil(ctx, over, right.mender.Due()) {
			if right.term != nil && ctx.Err() == nil {
				n.logger.Warn("no longer the leader", "reason", right.term.Err())
			}
			return n.stopLeading(true)
		}
		n.logger.Warn("closing the clients for a moment, to take back from a follower what this node has lost")
		if err := n.stopLeading(false); err != nil {
			// The damage may be why. Opening the folder shows whether it can still be used.
			n.logger.Warn("going on with the mending", "error", err)
		}
		n.mend(&right)
		if err := n.openAndServe(ctx, right); err != nil {
			return unlessStopped(err)
		}
	}
}
