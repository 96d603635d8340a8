package broker

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"runnel/internal/broker/queue"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/seglog"
)

// maxReopenPause spares a failing disk, since each try may read the whole commit log.
const maxReopenPause = 30 * time.Second

// reopener is the state of the tries to open the queues that the start could not.
// Such a queue is never changed: a new Queue takes its place.
type reopener struct {
	// mu is held through a try, and through a delete or a purge of such a queue.
	mu sync.Mutex
	// done says that nothing is left to try.
	done bool
	// The next try is at due, or once the disk has more than freeBytes.
	due       time.Time
	pause     time.Duration
	freeBytes int64
}

func (b *Broker) reopenIfDue() {
	r := &b.chores.reopener
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.done || time.Now().Before(r.due) && b.Disk().FreeBytes <= r.freeBytes {
		return
	}
	r.done = b.reopenQueues()
	r.pause = min(max(2*r.pause, queue.TickInterval), maxReopenPause)
	b.shared.Disk.Measure()
	r.due, r.freeBytes = time.Now().Add(r.pause), b.Disk().FreeBytes
}

// reopenQueues reports whether nothing is left to try. The caller holds reopener.mu.
func (b *Broker) reopenQueues() (done bool) {
	b.catalog.mu.Lock()
	queues, deletesAreDurable := b.queuesWithDeleted(), b.catalog.store.Durable()
	b.catalog.mu.Unlock()
	byID := make(map[uint64]*Queue, len(queues))
	for _, q := range queues {
		byID[q.def.ID] = q
	}
	done = b.shared.CommitLog.ReplayAgain(func(path string) commitlog.Use {
		switch q := byID[b.shared.Folder.QueueOf(path)]; {
		case q == nil && deletesAreDurable:
			return commitlog.Deleted
		case q == nil || q.Fault() != nil:
			return commitlog.Closed
		}
		return commitlog.Open
	})
	for _, q := range queues {
		switch {
		case q.Fault() == nil || errors.Is(q.Fault(), seglog.ErrUnsupported):
		case q.lacksMemory() || !q.reopen():
			done = false
		}
	}
	return b.reloadMQTT() && done
}

// lacksMemory spares a try that would read all the queue's priorities in vain.
func (q *Queue) lacksMemory() bool {
	return errors.Is(q.Fault(), syscall.ENOMEM) && q.Env.OpenLevels.Load()+int64(q.Settings().Levels()-1) > q.Env.Config.Limits.StoredLevels()
}

// reopen reports whether the queue has got a successor. The caller holds reopener.mu.
func (q *Queue) reopen() bool {
	b := q.vhost.broker
	if slices.ContainsFunc(q.storedPaths(), func(path string) bool { return b.shared.CommitLog.Unreplayed(path) != nil }) {
		return false
	}
	if !q.openSuccessor() {
		return false
	}
	if q.IsStream() {
		q.successor.start() // it may take catalog.mu
	}
	q.Env.Logger().Info("the queue could now be opened, and serves clients again")
	return true
}

func (q *Queue) openSuccessor() bool {
	v, b := q.vhost, q.vhost.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	next := b.newQueue(q.def, v)
	if v.deleted.Load() || q.def.Delays && !q.Exists() || next.open() != nil {
		return false
	}
	if !q.def.Deleted {
		b.sources.BeginLate(&next.uplinks)
	}
	// Followers may have what it has lost, so each is compared before it is sent any of it.
	if b.replicator != nil {
		b.replicator.Damaged()
		defer b.replicator.Damaged()
	}
	if !q.IsStream() {
		next.start()
	}
	q.successor = next
	v.mu.Lock()
	defer v.mu.Unlock()
	if q.def.Deleted {
		v.deletedQueues[q.def.ID] = next
	} else {
		v.queues[q.def.Name] = next
	}
	for bound := range q.bindings {
		delete(bound.source.outgoing, bound)
		bound.source.table.Remove(bound.Binding)
		bound.Destination.queue = next
		bound.source.outgoing.add(&bound)
		bound.source.table.Add(bound.Binding)
		next.bindings.add(&bound)
	}
	return true
}

// messageDirs are the folders of the queue's logs of messages. A stream's kept ones come
// first, or a purge that is cut short would leave keys with values that were replaced.
func (q *Queue) messageDirs() (dirs []string) {
	if q.IsStream() {
		dirs = append(dirs, filepath.Join(q.Env.Dir(), datadir.KeysFolder))
	}
	for level := range q.Settings().Levels() {
		dirs = append(dirs, filepath.Join(q.Env.Dir(), q.Settings().FolderOf(level)))
	}
	return dirs
}

// storedPaths are those of the queue that the commit log may have entries for.
func (q *Queue) storedPaths() []string {
	return append(q.messageDirs(), filepath.Join(q.Env.Dir(), datadir.AcksFolder), filepath.Join(q.Env.Dir(), datadir.BookmarksFile))
}

// Purge drops the messages that wait, and returns how many there were. A queue that cannot be
// opened loses all its messages uncounted, which may make the room that it lacks.
func (q *Queue) Purge() (int64, error) {
	if q.Fault() == nil {
		return q.Queue.Purge()
	}
	b := q.vhost.broker
	b.chores.reopener.mu.Lock()
	defer b.chores.reopener.mu.Unlock()
	if q.successor == nil && q.Exists() {
		b.reopenQueues()
	}
	if q.successor != nil {
		return q.successor.Purge()
	}
	if !q.Exists() || errors.Is(q.Fault(), seglog.ErrUnsupported) {
		return 0, q.CheckOpen()
	}
	var err error
	for _, dir := range q.messageDirs() {
		if err = b.shared.Store.PurgeClosed(dir); err != nil {
			break
		}
	}
	b.shared.Disk.Check()
	b.reopenQueues()
	if q.successor != nil {
		return q.successor.Purge()
	}
	if err != nil {
		return 0, b.shared.StorageError("purge a queue that cannot be opened", err)
	}
	return 0, nil
}
