package broker

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/offsets"
)

// maxShortString is the longest name that AMQP can carry.
const maxShortString = 255

// Loan is what a follower has lent of one queue, to mend the leader's.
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

// noteLoss tells the replicator of damage that a follower can perhaps make good.
func (q *Queue) noteLoss(damage seglog.Damage) {
	if filepath.Base(damage.Path) == BookmarksFile {
		q.bookmarksDamaged.Store(true)
	}
	if r := q.broker.replicator; r != nil && q.stored() && damage.FirstOffset > 0 && !damage.Torn && !damage.Unsynced {
		r.Damaged()
	}
}

// BookmarksDamaged reports whether the start found their file damaged or missing.
func (q *Queue) BookmarksDamaged() bool { return q.bookmarksDamaged.Load() }

// Lacks returns the offsets of one of its [QueueFiles].Messages at which a follower's
// messages are wanted. It leaves out all that was finished or dropped on purpose.
// See [Loan] for whole.
func (q *Queue) Lacks(folder string, whole bool) (lacking ranges.Set, err error) {
	log := q.Files().Messages[folder]
	if c, isClassic := q.contents.(*classic); isClassic {
		lacking = c.lacking(slices.Index(c.lanes, log))
	} else {
		lacking, err = log.Gaps()
	}
	if whole || err != nil {
		return lacking, err
	}
	holes, err := log.Holes()
	return lacking.Common(&holes), err
}

// CanRestore reports whether Restore would change anything. The queue may be in use.
func (q *Queue) CanRestore(loan *Loan) (bool, error) {
	files, can := q.Files(), len(loan.Bounds) > 0
	for folder, log := range files.Messages {
		wanted, err := q.Lacks(folder, loan.Whole)
		if err != nil {
			return false, err
		}
		gains, err := log.Restorable(filepath.Join(loan.Dir, folder), &wanted)
		if err != nil {
			return false, err
		}
		can = can || gains.Len() > 0
	}
	if c, isClassic := q.contents.(*classic); isClassic && !can && loan.Fresh {
		finished := c.finishedIn(loan)
		return c.anyLive(&finished), nil
	}
	if can || !loan.Bookmarks {
		return can, nil
	}
	return slices.ContainsFunc(q.lentBookmarks(loan), func(lent offsets.Bookmark) bool {
		_, has := files.Bookmarks.Get(lent.Tag)
		return !has
	}), nil
}

// Restore takes from a loan what the queue lacks, and returns how many messages that
// is. The broker must be paused, and must be opened again before it is used.
func (q *Queue) Restore(loan *Loan) (int64, error) {
	if c, isClassic := q.contents.(*classic); isClassic {
		return c.restore(loan)
	}
	s := q.contents.(*stream)
	bounds := loan.Bounds[""]
	wanted, err := q.Lacks("", loan.Whole)
	if err != nil {
		return 0, err
	}
	// The bookmarks go first, since after a crash nothing would show what they had passed over.
	if lent := q.lentBookmarks(loan); len(lent) > 0 {
		coming, err := s.log.Restorable(loan.Dir, &wanted)
		if err = errors.Join(err, restoreBookmarks(s.tracker.file, lent, &coming, loan.Bookmarks || loan.Fresh)); err != nil {
			return 0, err
		}
	}
	restored, err := s.log.Restore(loan.Dir, &wanted, loan.Whole)
	if err == nil {
		err = errors.Join(s.log.SkipTo(bounds.To), s.log.DropBelow(bounds.From))
	}
	return restored.Len(), err
}

func (q *Queue) lentBookmarks(loan *Loan) []offsets.Bookmark {
	file, err := offsets.Open(filepath.Join(loan.Dir, BookmarksFile), vfs.On(q.broker.fs, offsets.Options{}))
	if err != nil {
		return nil // the messages matter more
	}
	defer file.Close()
	return file.List()
}

// restoreBookmarks sets back the bookmarks that passed over messages while those
// were lost. With missingToo set it also brings back those that are gone.
func restoreBookmarks(file *offsets.File, lent []offsets.Bookmark, restored *ranges.Set, missingToo bool) (err error) {
	for _, before := range lent {
		own, has := file.Get(before.Tag)
		unread := restored.From(before.Offset)
		switch {
		case !has && missingToo:
			err = errors.Join(err, file.Put(before))
		case has && len(unread) > 0 && own.Offset > max(unread[0].From, before.Offset):
			own.Offset, own.Provisional = max(unread[0].From, before.Offset), 0
			err = errors.Join(err, file.Put(own))
		}
	}
	return errors.Join(err, file.Sync())
}

// Unopened returns the stored queues that could not be opened.
func (b *Broker) Unopened() []*Queue {
	return slices.DeleteFunc(b.allQueues(), func(q *Queue) bool { return !q.stored() || q.fault == nil })
}

// ID names the queue's folder.
func (q *Queue) ID() uint64 { return q.id }

// Exists reports whether the queue has not been deleted.
func (q *Queue) Exists() bool { return q.vhost.findQueue(q.name) == q }

// Replaceable reports whether the queue's own files keep it from being opened.
func (q *Queue) Replaceable() bool {
	passing := func(cause error) bool { return errors.Is(q.fault, cause) }
	return q.fault != nil && !slices.ContainsFunc([]error{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, seglog.ErrUnsupported}, passing)
}

// SetAside moves the folder of a queue that could not be opened to the damaged ones, and returns its new path.
func (q *Queue) SetAside() (string, error) { return q.broker.moveAside(q.dir()) }

// QueuesAside lists the queues that have a folder among the damaged ones.
func (l Layout) QueuesAside() (ids []uint64, err error) {
	entries, err := l.folder.fs.List(l.folder.damagedDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		digits, isQueue := strings.CutPrefix(entry.Name, "queue-")
		if id, err := strconv.ParseUint(digits, 10, 62); err == nil && isQueue && entry.IsDir {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// BringBack returns such a folder to its place, unless the queue has a new one.
func (l Layout) BringBack(id uint64) error {
	f := l.folder
	err := f.fs.Rename(filepath.Join(f.damagedDir(), "queue-"+strconv.FormatUint(id, 10)), f.queueDir(id))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(f.fs.SyncDir(f.queuesDir()), f.fs.SyncDir(f.damagedDir()))
}

// RenamedQueue returns a queue's definition with a suffix added to its name.
func RenamedQueue(value []byte, suffix string) (name, key string, renamed []byte, err error) {
	d, err := decodeQueue(value)
	if err != nil {
		return "", "", nil, err
	}
	d.name = d.name[:min(len(d.name), maxShortString-len(suffix))] + suffix
	return d.name, d.keyWith(queuePrefix), d.encode(), nil
}

// SkipIDs passes over IDs that another folder may have used, and returns the last.
// The next change of the definitions records that.
func (b *Broker) SkipIDs(count uint64) uint64 {
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	b.definitions.SkipTo(b.definitions.Sequence() + count)
	return b.definitions.Sequence()
}

// SkipLost passes over the offsets that a follower may hold and this folder have lost,
// in the queues up to an ID. A log without a trace begins at floor, until the broker
// closes. The others move only if usedToo is set. The broker must be paused.
func (b *Broker) SkipLost(lastID uint64, floor int64, usedToo bool) error {
	queues := slices.DeleteFunc(b.StoredQueues(), func(q *Queue) bool { return q.id > lastID })
	return inParallel(queues, func(q *Queue) (err error) {
		for lane, log := range q.contents.messageLogs() {
			next := log.Stats().Next
			if !log.BeginAt(floor) && usedToo {
				err = errors.Join(err, log.SkipTo(next+skippedOffsets))
			}
			if c, isClassic := q.contents.(*classic); isClassic {
				c.noteAbsent(lane, ranges.Of(ranges.Range{From: next, To: offsetMask}))
			}
		}
		return err
	})
}

// Resume starts what [Options].Paused has held back.
func (b *Broker) Resume() {
	// Only now can a dead letter find its way.
	for _, q := range append(b.allQueues(), b.deletedQueues()...) {
		q.start()
	}
	if !b.manualTicks {
		b.startTickers()
	}
}
