package diskguard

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
	Amount
}

func sumOf(all []keptAside) (sum Amount) {
	for _, kept := range all {
		sum = sum.Plus(kept.Amount)
	}
	return sum
}

// survey walks the data folder, if damage may have added something or a person removed it.
func (d *damagedFolders) survey(g *Guard) {
	reports := g.queues.DamageReports()
	stale := len(d.copies)+len(d.queues) > 0 && time.Since(d.surveyedAt) >= measureInterval
	if !d.surveyedAt.IsZero() && reports == d.reports && !stale {
		return
	}
	*d = damagedFolders{surveyedAt: time.Now(), reports: reports}
	d.findCopies(g.fs, g.folder.Dir())
	entries, _ := g.fs.List(g.folder.DamagedDir()) // there seldom is one
	for _, entry := range entries {
		if entry.IsDir {
			path := filepath.Join(g.folder.DamagedDir(), entry.Name)
			bytes, _ := vfs.TreeSize(g.fs, path)
			files, _ := g.fs.List(path)
			d.queues = append(d.queues, keptAside{path, Amount{bytes, 1 + int64(len(files))}})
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
				d.copies = append(d.copies, keptAside{found.Path, Amount{found.Bytes, 1}})
			}
		default:
			d.findCopies(fsys, path)
		}
	}
}

func (d *damagedFolders) copiesStep(g *Guard) Step {
	return removing(g, &d.copies, "low on disk: removed a copy of bad bytes")
}

// queuesStep may take the only copy of confirmed messages.
func (d *damagedFolders) queuesStep(g *Guard) Step {
	return removing(g, &d.queues, "low on disk: removed a queue's folder that was kept after damage (storage.when_full)")
}

func removing(g *Guard, all *[]keptAside, logText string) Step {
	return Step{Most: sumOf(*all), Free: func(left Amount) {
		for ; left.Lacking() && len(*all) > 0; *all = (*all)[1:] {
			kept := (*all)[0]
			if err := vfs.RemoveTree(g.fs, kept.path); err == nil {
				left = left.Plus(kept.Amount)
				g.options.Logger.Warn(logText, "path", kept.path, "freed", units.FormatBytes(kept.Bytes))
			}
		}
	}}
}

// note tells whoever reads an alarm of room that only a person can free.
func (d *damagedFolders) note() string {
	if len(d.queues) == 0 {
		return ""
	}
	return fmt.Sprintf("; %s of queues are kept in the folder %s", units.FormatBytes(sumOf(d.queues).Bytes), vfs.DamagedDir)
}
