package broker

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"

	"runnel/internal/config"
	"runnel/internal/storage/clock"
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
	Queues   []QueueReport
}

// QueueReport is what a check found in one queue or stream.
type QueueReport struct {
	VHost, Name         string
	Stream              bool
	Messages, Bytes     int64
	Segments, Bookmarks int
	// Problems describes damage, and Notes what a crash is expected to leave.
	Problems, Notes []string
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
	settings.FS = vfs.ReadOnly(settings.FS)
	b := newBroker(settings)
	defer b.closeStores()

	found, err := b.readInventory(settings.Clock)
	if err != nil {
		return CheckReport{}, err
	}
	if found.marker == markerMissing && len(found.problems) == 0 && len(found.queues) == 0 {
		return CheckReport{}, fmt.Errorf("%s holds no runnel data; name the broker's folder with --data-dir", options.Dir)
	}
	report := CheckReport{Problems: found.problems}
	for _, id := range found.orphans {
		if !b.wasDeleted(found, id) {
			report.Problems = append(report.Problems, b.folder.queueDir(id)+": no definition names this queue folder")
		}
	}
	total, _ := vfs.TreeSize(b.fs, b.folder.queuesDir()) // only for the progress
	var done int64
	progress := func(bytes int64) {
		if done += bytes; options.Progress != nil {
			options.Progress(min(done, total), total)
		}
	}
	slices.SortFunc(found.queues, func(a, b *definition) int {
		return cmp.Or(cmp.Compare(a.vhostName, b.vhostName), cmp.Compare(a.name, b.name))
	})
	for _, d := range found.queues {
		report.Queues = append(report.Queues, b.newQueue(d).check(progress))
	}
	progress(total)
	return report, nil
}

func (q *Queue) check(progress func(bytes int64)) QueueReport {
	report := QueueReport{VHost: q.vhostName, Name: q.name, Stream: q.settings.queueType == typeStream}
	err := q.open(func(damage seglog.Damage) {
		if damage.Torn {
			report.Notes = append(report.Notes, damage.String())
		} else {
			report.Problems = append(report.Problems, damage.String())
		}
	})
	if err == nil {
		err = q.contents.verify(&report, progress)
		_ = q.close() // it cannot write what recovery wanted to
	}
	if err != nil {
		report.Problems = append(report.Problems, err.Error())
	}
	return report
}

func verifyLog(log *seglog.Log, report *QueueReport, progress func(bytes int64)) error {
	err := log.Verify(progress)
	stats := log.Stats()
	report.Bytes, report.Segments = report.Bytes+stats.Bytes, report.Segments+stats.Segments
	return err
}
