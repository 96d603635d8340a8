package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"runnel/internal/api"
	"runnel/internal/node"
	"runnel/internal/replica"
	"runnel/internal/units"
	"runnel/internal/vfs"
)

// unfinishedName is the folder in which a backup grows, so that one cut short cannot pass for whole.
const unfinishedName = "unfinished"

var backupCommand = command{
	name:      "backup",
	arguments: "DIR",
	summary:   "Copy a running broker's data",
	details: `Copies all that is durable in the broker on this machine into DIR, which must be
new or empty: definitions, users, messages, acknowledgements and bookmarks, as
they are when the copy ends. Clients go on meanwhile.

DIR becomes a data folder. To restore it, stop the broker, put it in the place
of the broker's own folder with the same owner, and start the broker.`,
	options: adminOptions(),
	run:     withBroker(backup),
}

type backupResult struct {
	Dir    string `json:"dir"`
	Queues int    `json:"queues"`
	Bytes  int64  `json:"bytes"`
}

func backup(s session) error {
	result := backupResult{Dir: s.args[0]}
	switch entries, err := os.ReadDir(result.Dir); {
	case len(entries) > 0:
		return fmt.Errorf("%q is not empty; name a new folder for each backup", result.Dir)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("cannot back up to %q: %w", result.Dir, node.PathCause(err))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	response, err := s.client.Send(ctx, http.MethodGet, api.RouteBackup.Path(), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()

	disk, unfinished := vfs.OS{}, filepath.Join(result.Dir, unfinishedName)
	meter := progressMeter{w: s.stderr, verb: "Copied", redraw: isTerminal(s.stderr), now: time.Now}
	if err = vfs.EnsureDir(disk, unfinished); err == nil {
		result.Queues, err = replica.ReadBackup(response.Body, disk, unfinished, meter.update)
	}
	meter.finish()
	if err == nil {
		err = moveUp(disk, unfinished)
	}
	if err != nil {
		_ = vfs.RemoveTree(disk, unfinished) // its name says what it is
		if ctx.Err() != nil {
			return withStatus(exitInterrupted, errors.New("interrupted; no backup was made"))
		}
		return fmt.Errorf("no backup was made in %q: %w", result.Dir, err)
	}
	result.Bytes, _ = vfs.TreeSize(disk, result.Dir) // only for the report
	return s.done(result, "Backed up %d queues and streams to %s (%s).", result.Queues, result.Dir, units.FormatBytes(result.Bytes))
}

// moveUp durably moves a folder's entries into its parent, and removes it.
func moveUp(disk vfs.FS, dir string) error {
	entries, err := disk.List(dir)
	for _, entry := range entries {
		err = errors.Join(err, disk.Rename(filepath.Join(dir, entry.Name), filepath.Join(filepath.Dir(dir), entry.Name)))
	}
	return errors.Join(err, disk.Remove(dir), disk.SyncDir(filepath.Dir(dir)))
}
