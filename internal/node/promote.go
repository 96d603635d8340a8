package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"runnel/internal/cluster/replica"
	"runnel/internal/config"
	"runnel/internal/storage/vfs"
)

// PromoteFolder has a stopped node lead from its next start on. It reports false if that needed no change.
func PromoteFolder(ctx context.Context, cfg *config.Config, force bool) (changed bool, err error) {
	lock, err := vfs.OS{}.Lock(cfg.DataDir)
	if err != nil {
		return false, explainOpen(cfg.DataDir, err)
	}
	defer lock.Close()
	state, err := replica.Inspect(vfs.OS{}, cfg.DataDir)
	switch {
	case err != nil:
		return false, explainOpen(cfg.DataDir, err)
	case state.Node == "":
		return false, fmt.Errorf("%q is not the data folder of a node that has replicated; a broker started on it without replication.follow leads", cfg.DataDir)
	case state.Elected || len(cfg.Replication.Etcd) > 0:
		err = forceElection(ctx, cfg, state, force)
	case !state.Following:
		return false, nil
	case !force:
		err = state.MayLead()
	}
	if err != nil {
		return false, err
	}
	return true, state.Promote()
}

// forceElection leaves the folder's node as the only one that can win.
func forceElection(ctx context.Context, cfg *config.Config, state *replica.FolderState, force bool) error {
	if !force {
		return errNeedsForce
	}
	if len(cfg.Replication.Etcd) == 0 {
		return errors.New("etcd elects this folder's leader; name the node's config with --config, or start the node and promote it then")
	}
	elector, err := newElector(cfg, state.Node, cmp.Or(cfg.Replication.Advertise, cfg.Replication.Listen), slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer elector.Close()
	term, err := elector.Force(ctx, asFolder(state))
	if err != nil {
		return err
	}
	term.Resign()
	return nil
}
