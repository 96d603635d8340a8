package broker

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/internal/units"
)

// CheckOptions say what to check.
type CheckOptions struct {
	Dir string
	// Progress, if not nil, is told how far the check has come.
	Progress func(doneBytes, totalBytes int64)
	// PreviewBytes is how much of the commit log is held in memory at once, unless one queue has more. Zero means 8 MiB.
	PreviewBytes int64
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
	preview, err := commitlog.NewPreview(commitlog.Options{
		FS: settings.FS, Dir: options.Dir, Redo: seglog.Redo,
		OnDamage: func(problem string) { report.Problems = append(report.Problems, problem) },
	})
	if err != nil {
		return CheckReport{}, err
	}
	defer preview.Close()
	settings.FS = preview.FS()
	b := newBroker(settings)
	defer b.closeStores()

	found, err := b.readInventory(settings.Clock)
	if err != nil {
		return CheckReport{}, err
	}
	if found.Marker == datadir.MarkerMissing && len(found.Problems) == 0 && len(found.Queues) == 0 {
		return CheckReport{}, fmt.Errorf("%s holds no runnel data; name the broker's folder with --data-dir", options.Dir)
	}
	report.Problems = append(report.Problems, found.Problems...)
	for _, id := range found.Orphans {
		if !found.WasDeleted(id) {
			report.Problems = append(report.Problems, b.shared.Folder.QueueDir(id)+": no definition names this queue folder")
		}
	}
	total, _ := vfs.TreeSize(b.shared.FS, b.shared.Folder.QueuesDir()) // only for the progress
	logged := make(map[uint64]int64)
	for path, bytes := range preview.Bytes() {
		logged[b.shared.Folder.QueueOf(path)] += bytes
	}
	var done int64
	progress := func(bytes int64) {
		done += bytes
		if options.Progress != nil {
			options.Progress(min(done, total), total)
		}
	}
	slices.SortFunc(found.Queues, func(a, b *schema.Queue) int {
		return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name))
	})
	var shown map[uint64]bool
	for i, d := range found.Queues {
		if logged[d.ID] > 0 && !shown[d.ID] {
			shown = firstThatFit(found.Queues[i:], logged, cmp.Or(options.PreviewBytes, 8*units.MiB))
			if err := preview.Show(func(path string) bool { return shown[b.shared.Folder.QueueOf(path)] }); err != nil {
				return CheckReport{}, err
			}
		}
		q := b.newQueue(d, nil)
		report.Queues = append(report.Queues, q.Check(d.ID, b.opener(q), progress))
	}
	progress(total)
	return report, nil
}

// firstThatFit returns the IDs of the first queues, and at least one, whose sizes add up to no more than room.
func firstThatFit(queues []*schema.Queue, sizes map[uint64]int64, room int64) map[uint64]bool {
	ids := make(map[uint64]bool)
	for _, d := range queues {
		room -= sizes[d.ID]
		if room < 0 && len(ids) > 0 {
			break
		}
		ids[d.ID] = true
	}
	return ids
}
