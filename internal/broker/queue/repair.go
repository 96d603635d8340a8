package queue

import (
	"errors"
	"path/filepath"

	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
	"runnel/offsets"
)

// Files is all that a queue keeps on disk.
type Files struct {
	ID uint64
	// Messages are the logs of messages, by the name of their folder within the queue's.
	Messages map[string]*seglog.Log
	// Acks is nil for a stream, and Bookmarks for any other queue.
	Acks      *seglog.Log
	Bookmarks *offsets.File
}

// Files needs a stored queue that was opened.
func (q *Queue) Files() Files {
	files := Files{ID: q.ID(), Messages: make(map[string]*seglog.Log), Acks: q.Parts.AckLog, Bookmarks: q.Parts.BookmarkFile}
	for _, level := range q.MessageLogs() {
		files.Messages[q.Settings().FolderOf(level.Number)] = level.Log
	}
	return files
}

// Loan is what a follower has lent of one queue, to repair the leader's.
type Loan struct {
	// Dir is laid out like the queue's folder, with only the files that were lent.
	Dir string
	// Whole says that the leader once had all that the follower has. Otherwise the
	// follower may have what was given up in a failover, and only holes are filled.
	Whole bool
	// Fresh says that the leader has served nobody since the follower last copied from it,
	// so that the follower knows at least as well what is finished.
	Fresh bool
	// Bounds has, by folder, the start and the end of the follower's logs that are ahead.
	Bounds map[string]ranges.Range
	// Bookmarks says that the leader may have lost some of its own.
	Bookmarks bool
}

// Lacks returns the offsets of one of its [Files].Messages at which a follower's
// messages are wanted. It leaves out all that was finished or dropped on purpose.
// See [Loan] for whole.
func (q *Queue) Lacks(folder string, whole bool) (ranges.Set, error) {
	for _, level := range q.MessageLogs() {
		if q.Settings().FolderOf(level.Number) == folder {
			return q.lacks(level, whole)
		}
	}
	return ranges.Set{}, nil
}

func (q *Queue) lacks(level Level, whole bool) (ranges.Set, error) {
	missing, err := q.Parts.Repairer.Missing(level.Number)
	if whole || err != nil {
		return missing, err
	}
	holes, err := level.Log.Holes()
	return missing.Common(&holes), err
}

// CanRestore reports whether Restore would change anything. The queue may be in use.
func (q *Queue) CanRestore(loan *Loan) (bool, error) {
	can := len(loan.Bounds) > 0
	for _, level := range q.MessageLogs() {
		wanted, err := q.lacks(level, loan.Whole)
		if err != nil {
			return false, err
		}
		gains, err := level.Log.Restorable(filepath.Join(loan.Dir, q.Settings().FolderOf(level.Number)), &wanted)
		if err != nil {
			return false, err
		}
		can = can || gains.Len() > 0
	}
	return can || q.Parts.Repairer.Learns(loan), nil
}

// Restore takes from a loan what the queue lacks, and returns how many messages that
// is. The broker must be paused, and must be opened again before it is used.
func (q *Queue) Restore(loan *Loan) (int64, error) {
	err := q.OpenLevels(func(folder string) bool {
		_, ahead := loan.Bounds[folder]
		lent, _ := q.Env.FS.List(filepath.Join(loan.Dir, folder)) // most are missing
		return ahead || len(lent) > 0
	})
	if err != nil {
		return 0, err
	}
	return q.Parts.Repairer.Restore(loan, func(level int) (ranges.Set, error) { return q.Lacks(q.Settings().FolderOf(level), loan.Whole) })
}

// skippedOffsets is more than a former leader can have used without this folder
// hearing of it, short of a very long time apart.
const skippedOffsets = 1 << 30

// SkipSeen passes over the offsets that clients may have seen on a former leader.
func (q *Queue) SkipSeen() error {
	// Only an uplink shows a classic queue's offsets to anyone, and it has a new producer ID by now.
	if !q.IsStream() {
		return nil
	}
	log := q.Parts.Logs[0]
	return log.SkipTo(log.Stats().Next + skippedOffsets)
}

// SkipLost passes over the offsets that a follower may hold and this folder have lost. A log
// without a trace begins at floor, until it is closed. The others move only if usedToo is set.
func (q *Queue) SkipLost(floor int64, usedToo bool) (err error) {
	var skip int64
	if usedToo {
		skip = skippedOffsets
	}
	for _, level := range q.MessageLogs() {
		next := level.Log.Stats().Next
		unused := level.Log.BeginAt(floor)
		if !unused && usedToo {
			err = errors.Join(err, level.Log.SkipTo(next+skip))
		}
		q.Parts.Repairer.NoteSkipped(level.Number, ranges.Of(ranges.Range{From: next, To: MaxOffset}))
	}
	if q.Parts.Levels != nil {
		err = errors.Join(err, q.Parts.Levels.SkipClosed(floor, skip))
	}
	return err
}
