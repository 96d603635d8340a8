package node

import (
	"context"
	"time"

	"runnel/internal/cluster/replica"
)

// probeInterval is how often a promoted node looks whether its former leader leads again.
const probeInterval = 2 * time.Second

// runRoles leads and follows, as the config and the operator say, until the
// context ends or the folder fails. It calls settled once the first role is taken.
func (n *node) runRoles(ctx context.Context, settled func()) error {
	c := n.cluster
	switch {
	case c != nil && len(c.settings.Etcd) > 0:
		return n.runElections(ctx, settled)
	case c != nil && c.settings.Follow != "":
		return n.runFollower(ctx, settled)
	}
	if err := n.startLeading(ctx, leadership{slow: settled}); err != nil {
		return unlessStopped(err)
	}
	settled()
	return n.keepLeading(ctx, nil)
}

// runFollower follows until it is promoted. It then leads, across restarts, until
// the node that it followed is promoted in its turn.
func (n *node) runFollower(ctx context.Context, settled func()) error {
	c, address := n.cluster, n.cluster.settings.Follow
	state, err := n.inspect()
	if err != nil {
		return err
	}
	promoted := state.Promoted && (state.PromotedOver == "" || state.PromotedOver == address)
	if promoted && !c.credentials.LeadsLater(ctx, address, state.AsLeader()) {
		n.logger.Warn("this node was promoted, so it leads although replication.follow is set", "follow", address)
		started := func(err error) {
			if err == nil {
				settled()
			}
		}
		if err := n.leadPromoted(ctx, settled, started); err != nil {
			return err
		}
	}
	settled()
	for ctx.Err() == nil {
		request := c.untilPromotion(ctx, func(ctx context.Context) { c.follower.Follow(ctx, address, "") })
		if request == nil {
			break
		}
		state, err := n.inspect()
		if err == nil && !request.force {
			err = state.MayLead()
		}
		if err != nil {
			request.result <- err
			continue
		}
		if err := n.leadPromoted(ctx, settled, func(err error) { request.result <- err }); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) inspect() (*replica.FolderState, error) {
	state, err := n.cluster.follower.Inspect()
	if err != nil {
		return nil, explainOpen(n.options.Config.DataDir, err)
	}
	return state, nil
}

// leadPromoted tells started how the start went, and returns when the node leads no more.
func (n *node) leadPromoted(ctx context.Context, slow func(), started func(error)) error {
	c := n.cluster
	err := n.startLeading(ctx, leadership{promoted: true, slow: slow})
	started(err)
	if err != nil {
		return unlessStopped(err)
	}
	identity, overtaken := n.leading.Load().identity, make(chan struct{})
	go func() {
		defer close(overtaken)
		for ctx.Err() == nil {
			select {
			case <-time.After(probeInterval):
				if c.credentials.LeadsLater(ctx, c.settings.Follow, identity) {
					n.logger.Warn("the node at replication.follow was promoted after this one, which follows it again", "follow", c.settings.Follow)
					return
				}
			case <-ctx.Done():
			}
		}
	}()
	return n.keepLeading(ctx, overtaken)
}
