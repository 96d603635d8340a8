package service

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/cluster/replica"
	"runnel/internal/storage/vfs"
	"runnel/internal/units"
)

// unfinishedName is the folder in which a backup grows, so that one cut short cannot pass for whole.
const unfinishedName = "unfinished"

var BackupCommand = command.Command{
	Name:      "backup",
	Arguments: "DIR",
	Summary:   "Copy a running broker's data",
	Details: `Copies all that is durable in the broker on this machine into DIR, which must be
new or empty: definitions, users, messages, acknowledgements and bookmarks, as
they are when the copy ends. Clients go on meanwhile. If a queue is down, the
rest is copied and the exit status is 1.

DIR becomes a data folder. To restore it, stop the broker, put it in the place
of the broker's own folder with the same owner, and start the broker.

With - for DIR, that folder goes to standard output as a tar. It then needs room
only for about one segment of each queue, in TMPDIR or else /var/tmp.

  ssh box sudo runnel backup - > box.tar`,
	Options: local.Options(),
	Run:     local.WithBroker(backup),
}

type backupResult struct {
	Dir    string `json:"dir"`
	Queues int    `json:"queues"`
	Bytes  int64  `json:"bytes"`
}

func backup(s local.Session) error {
	result := backupResult{Dir: s.Args[0]}
	var status api.Status
	if err := s.Get(api.RouteStatus.Path(), &status); err != nil {
		return err
	}
	var err error
	if result.Dir == toOutput {
		err = checkOutput(s)
	} else {
		err = checkBackupDir(result.Dir, status.DataDir)
	}
	if err != nil {
		return err
	}
	// A lost ssh session must clean up too, unless nohup says to go on.
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	defer stop()
	var queues []api.Queue
	if err := s.Get(api.RouteQueues.Path(), &queues); err != nil {
		return err
	}
	place, quoted := result.Dir, fmt.Sprintf("in %q", result.Dir)
	if result.Dir == toOutput {
		result.Queues, result.Bytes, err = copyToOutput(ctx, s, &status)
		place, quoted, s.Stdout = "standard output", "on standard output", s.Stderr
	} else if result.Queues, err = copyInto(ctx, s, result.Dir, &status); err == nil {
		result.Bytes, _ = vfs.TreeSize(vfs.OS{}, result.Dir) // only for the report
	}
	if err != nil {
		if ctx.Err() != nil {
			return command.WithStatus(command.ExitInterrupted, errors.New("interrupted; no backup was made"))
		}
		return fmt.Errorf("no backup was made %s: %w", quoted, err)
	}
	err = s.Done(result, "Backed up %s to %s (%s).", command.Count(result.Queues, "queue"), place, units.FormatBytes(result.Bytes))
	for _, q := range queues {
		if q.Problem != "" {
			err = errors.Join(err, fmt.Errorf("the backup lacks the messages of %s, which is %s: %s", command.QuoteQueue(q.VHost, q.Name), q.State, q.Problem))
		}
	}
	return err
}

// copyInto returns how many queues it copied. If it fails, it leaves dir as it was.
func copyInto(ctx context.Context, s local.Session, dir string, status *api.Status) (queues int, err error) {
	response, err := s.Client.Send(ctx, http.MethodGet, api.RouteBackup.Path(), nil)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()

	disk, unfinished, existed := vfs.OS{}, filepath.Join(dir, unfinishedName), local.Exists(dir)
	meter := s.NewProgressMeter("Copied")
	err = vfs.EnsureDir(disk, unfinished)
	if err == nil {
		queues, err = replica.ReadBackup(keepReserve(response.Body, dir, status), disk, unfinished, meter.Update)
	}
	meter.Finish()
	if err == nil {
		err = moveUp(disk, unfinished)
	}
	if err != nil {
		_ = vfs.RemoveTree(disk, unfinished) // its name says what it is
		if !existed {
			_ = disk.Remove(dir) // an empty folder does no harm
		}
	}
	if short, ok := errors.AsType[reserveError](err); ok {
		err = short // and not that the broker stopped sending
	}
	return queues, err
}

// moveUp durably moves a folder's entries into its parent, and removes it.
func moveUp(disk vfs.FS, dir string) error {
	entries, err := disk.List(dir)
	for _, entry := range entries {
		err = errors.Join(err, disk.Rename(filepath.Join(dir, entry.Name), filepath.Join(filepath.Dir(dir), entry.Name)))
	}
	return errors.Join(err, disk.Remove(dir), disk.SyncDir(filepath.Dir(dir)))
}
