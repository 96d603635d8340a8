package broker

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

// CheckOptions say what to check.
type CheckOptions struct {
	Dir string
	// Progress, if not nil, is told how far the check has come.
	Progress func(doneBytes, totalBytes int64)
	// FS and Clock are the real ones if nil.
	FS    vfs.FS
	Clock clock.Source
}

// CheckReport is what a check found.
type CheckReport struct {
	// Problems describes damage outside the queues.
	Problems []string
	Queues   []queue.Report
}

// Check reads every byte of a stopped broker's folder, and changes none. It is
// the broker's own recovery, run on a file system that refuses writes.
func Check(options CheckOptions) (CheckReport, error) {
	settings := Options{Config: config.Default(), Logger: slog.New(slog.DiscardHandler), FS: options.FS, Clock: options.Clock}
	settings.Config.DataDir = options.Dir
	settings.fillDefaults()
	lock, err := settings.FS.Lock(options.Dir)
	if err != nil {
		return CheckReport{}, err
	}
	defer lock.Close()
	if _, err := datadir.New(settings.FS, options.Dir).ReadMarker(); err != nil {
		return CheckReport{}, err
	}
	var report CheckReport
	settings.FS, err = commitlog.Preview(commitlog.Options{
		FS: settings.FS, Dir: options.Dir, Redo: seglog.Redo,
		OnDamage: func(problem string) { report.Problems = append(report.Problems, problem) },
	})
	if err != nil {
		return CheckReport{}, err
	}
	b := newBroker(settings)
	defer b.closeStores()

	found, err := b.readInventory(settings.Clock)
	if err != nil {
		return CheckReport{}, err
	}
	if found.marker == datadir.MarkerMissing && len(found.problems) == 0 && len(found.queues) == 0 {
		return CheckReport{}, fmt.Errorf("%s holds no runnel data; name the broker's folder with --data-dir", options.Dir)
	}
	report.Problems = append(report.Problems, found.problems...)
	for _, id := range found.orphans {
		if !b.wasDeleted(found, id) {
			report.Problems = append(report.Problems, b.shared.Folder.QueueDir(id)+": no definition names this queue folder")
		}
	}
	total, _ := vfs.TreeSize(b.shared.FS, b.shared.Folder.QueuesDir()) // only for the progress
	var done int64
	progress := func(bytes int64) {
		done += bytes
		if options.Progress != nil {
			options.Progress(min(done, total), total)
		}
	}
	slices.SortFunc(found.queues, func(a, b *definition) int {
		return cmp.Or(cmp.Compare(a.vhostName, b.vhostName), cmp.Compare(a.name, b.name))
	})
	for _, d := range found.queues {
		report.Queues = append(report.Queues, b.newQueue(d, nil).Check(d.id, b.opener(d), progress))
	}
	progress(total)
	return report, nil
}
