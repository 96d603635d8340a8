package broker

import (
	"fmt"
	"path/filepath"
	"time"

	"runnel/internal/storage/vfs"
	"runnel/internal/units"
)

// damagedFolders is what was last found in the folders named damaged.
type damagedFolders struct {
	// copies hold bad bytes, and queues are the folders that were moved aside whole.
	copies, queues []keptAside
	surveyedAt     time.Time
	// reports is how often damage had been reported by then.
	reports int64
}

type keptAside struct {
	path string
	amount
}

func sumOf(all []keptAside) (sum amount) {
	for _, kept := range all {
		sum = sum.plus(kept.amount)
	}
	return sum
}

// survey walks the data folder, if damage may have added something or a person removed it.
func (d *damagedFolders) survey(b *Broker) {
	reports := b.counters.damage.Load() + b.counters.tornTails.Load()
	stale := len(d.copies)+len(d.queues) > 0 && time.Since(d.surveyedAt) >= measureInterval
	if !d.surveyedAt.IsZero() && reports == d.reports && !stale {
		return
	}
	*d = damagedFolders{surveyedAt: time.Now(), reports: reports}
	d.findCopies(b.fs, b.folder.dir)
	entries, _ := b.fs.List(b.folder.damagedDir()) // there seldom is one
	for _, entry := range entries {
		if entry.IsDir {
			path := filepath.Join(b.folder.damagedDir(), entry.Name)
			bytes, _ := vfs.TreeSize(b.fs, path)
			files, _ := b.fs.List(path)
			d.queues = append(d.queues, keptAside{path, amount{bytes, 1 + int64(len(files))}})
		}
	}
}

func (d *damagedFolders) findCopies(fsys vfs.FS, dir string) {
	entries, _ := fsys.List(dir) // a queue may have gone meanwhile
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name); {
		case !entry.IsDir:
		case entry.Name == vfs.DamagedDir:
			for _, found := range vfs.CopiesIn(fsys, path) {
				d.copies = append(d.copies, keptAside{found.Path, amount{found.Bytes, 1}})
			}
		default:
			d.findCopies(fsys, path)
		}
	}
}

func (d *damagedFolders) copiesStep(b *Broker) freeingStep {
	return removing(b, &d.copies, "low on disk: removed a copy of bad bytes")
}

// queuesStep may take the only copy of confirmed messages.
func (d *damagedFolders) queuesStep(b *Broker) freeingStep {
	return removing(b, &d.queues, "low on disk: removed a queue's folder that was kept after damage (storage.when_full)")
}

func removing(b *Broker, all *[]keptAside, logText string) freeingStep {
	return freeingStep{most: sumOf(*all), free: func(left amount) {
		for ; left.lacking() && len(*all) > 0; *all = (*all)[1:] {
			if kept := (*all)[0]; vfs.RemoveTree(b.fs, kept.path) == nil {
				left = left.plus(kept.amount)
				b.logger.Warn(logText, "path", kept.path, "freed", units.FormatBytes(kept.bytes))
			}
		}
	}}
}

// note tells whoever reads an alarm of room that only a person can free.
func (d *damagedFolders) note() string {
	if len(d.queues) == 0 {
		return ""
	}
	return fmt.Sprintf("; %s of queues are kept in the folder %s", units.FormatBytes(sumOf(d.queues).bytes), vfs.DamagedDir)
}
