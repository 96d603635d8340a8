package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"syscall"

	"runnel/internal/api"
	"runnel/internal/node"
)

var forcePromotionOption = option{name: "force", summary: "lead although confirmed messages may be missing"}

var promoteCommand = command{
	name:    "promote",
	summary: "Make a follower the leader",
	details: `Makes the node on this machine the leader, in a new epoch: at once if it runs,
and else from its next start. It stays the leader although its config says to
follow. Stop the old leader first, and then have that follow this node.

With etcd, leaders are elected, and this is only for when every node that was
in sync is lost for good. It then needs --force.`,
	options: adminOptions(forcePromotionOption),
	run:     promote,
}

func promote(c call) error {
	found, err := c.locate()
	if err != nil {
		return err
	}
	force := c.has(forcePromotionOption)
	var now api.Replication
	err = session{c, api.NewClient(found.socket)}.send(http.MethodPost, fmt.Sprintf("%s?force=%t", api.RoutePromote.Path(), force), nil, &now)
	if err == nil {
		return c.done(now, "%s leads in epoch %d. Make sure that the old leader is stopped, or follows this node.", now.Name, now.Epoch)
	}
	if stopped := errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED); !stopped || !exists(found.dataDir) {
		return err
	}
	if err := actAsOwnerOf(found.dataDir); err != nil {
		return err
	}
	found.config.DataDir = found.dataDir
	var result struct {
		Promoted bool `json:"promoted"`
	}
	if result.Promoted, err = node.PromoteFolder(context.Background(), &found.config, force); err != nil {
		return err
	}
	if !result.Promoted {
		return c.done(result, "%s is a leader's folder already. Start its node without replication.follow.", found.dataDir)
	}
	return c.done(result, "The node of %s will lead, in a new epoch, once it is started.", found.dataDir)
}

// actAsOwnerOf keeps root from leaving files that the broker's user cannot write.
func actAsOwnerOf(dir string) error {
	info, err := os.Stat(dir)
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if err := errors.Join(syscall.Setgid(int(owner.Gid)), syscall.Setuid(int(owner.Uid))); err != nil {
		return fmt.Errorf("cannot act as the owner of %s: %w", dir, err)
	}
	return nil
}
