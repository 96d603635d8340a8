package service

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"syscall"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/node"
)

var forcePromotionOption = command.Option{Name: "force", Summary: "lead although confirmed messages may be missing"}

var PromoteCommand = command.Command{
	Name:    "promote",
	Summary: "Make a follower the leader",
	Details: `Makes the node on this machine the leader, in a new epoch: at once if it runs,
and else from its next start. It stays the leader although its config says to
follow. Stop the old leader first, and then have that follow this node.

With etcd, leaders are elected, and this is only for when every node that was
in sync is lost for good. It then needs --force.`,
	Options: local.Options(forcePromotionOption),
	Run:     promote,
}

func promote(c command.Call) error {
	found, err := local.Locate(c)
	if err != nil {
		return err
	}
	force := c.Has(forcePromotionOption)
	var now api.Replication
	err = found.Session(c).Send(http.MethodPost, fmt.Sprintf("%s?force=%t", api.RoutePromote.Path(), force), nil, &now)
	if err == nil {
		return c.Done(now, "%s leads in epoch %d. Make sure that the old leader is stopped, or follows this node.", now.Name, now.Epoch)
	}
	stopped := errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
	if !stopped || !local.Exists(found.DataDir) {
		return local.ExplainSocket(c, err)
	}
	if err := actAsOwnerOf(found.DataDir); err != nil {
		return err
	}
	found.Config.DataDir = found.DataDir
	var result struct {
		Promoted bool `json:"promoted"`
	}
	if result.Promoted, err = node.PromoteFolder(context.Background(), &found.Config, force); err != nil {
		return err
	}
	if !result.Promoted {
		return c.Done(result, "%s is a leader's folder already. Start its node without replication.follow.", found.DataDir)
	}
	return c.Done(result, "The node of %s will lead, in a new epoch, once it is started.", found.DataDir)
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
