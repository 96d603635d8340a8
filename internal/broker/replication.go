package broker

import (
	"errors"
	"io/fs"
	"slices"

	"runnel/internal/broker/queue"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/vfs"
)

const (
	// skippedIDs is more than a former leader can have used without this folder
	// hearing of it, short of a very long time apart.
	skippedIDs = 1 << 20

	maxClockFileBytes = 1 << 20
)

// Replicator copies a broker's durable state to followers.
type Replicator interface {
	definitions.Watcher
	queue.Followers
	// Changed says that a queue's files have. It must return at once, and must not call the broker.
	Changed(q *Queue, bytes int64)
}

// StoredQueues returns the open queues that outlive the broker.
func (b *Broker) StoredQueues() []*Queue {
	return slices.DeleteFunc(b.queuesWithDeleted(), func(q *Queue) bool { return !q.def.Stored() || q.Closed() })
}

// Unopened returns the stored queues that could not be opened.
func (b *Broker) Unopened() []*Queue {
	return slices.DeleteFunc(b.allQueues(), func(q *Queue) bool { return !q.def.Stored() || q.Fault() == nil })
}

// BackupDefinitions returns the definitions as they are at one moment.
func (b *Broker) BackupDefinitions() (all []definitions.Change, sequence uint64) {
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	all = b.catalog.store.Snapshot()
	for _, q := range b.allQueues() {
		for i := range b.catalog.uplinks {
			b.sources.PrepareBackup(all, &q.uplinks, &b.catalog.uplinks[i])
		}
	}
	return all, b.catalog.store.Sequence()
}

// KeepLevelsOpen is [queue.Shared.KeepLevelsOpen].
func (b *Broker) KeepLevelsOpen() (release func()) { return b.shared.KeepLevelsOpen() }

// ClockFile returns the file that gives the stamps of messages their meaning. It is empty if there is none.
func (b *Broker) ClockFile() ([]byte, error) {
	contents, err := vfs.ReadFile(b.shared.FS, b.shared.Folder.ClockPath(), maxClockFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return contents, err
}

// Setting returns what PutSetting stored, or nil.
func (b *Broker) Setting(key string) []byte {
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	return b.catalog.store.Get(key)
}

// PutSetting stores a value among the definitions. Its key starts with [definitions.SettingPrefix].
func (b *Broker) PutSetting(key string, value []byte) error {
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	return b.catalog.put(key, value)
}

// SkipIDs passes over IDs that another folder may have used, and returns the last.
// The next change of the definitions records that.
func (b *Broker) SkipIDs(count uint64) uint64 {
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	b.catalog.store.SkipTo(b.catalog.store.Sequence() + count)
	return b.catalog.store.Sequence()
}

// SkipAhead is for a folder that has followed, and is now to lead. It passes over
// the IDs that the former leader may have used, which the next PutSetting records.
// It also passes over the offsets that anyone may have seen and this folder lacks.
func (b *Broker) SkipAhead(wasInSync bool) error {
	b.SkipIDs(skippedIDs)
	if wasInSync {
		return nil
	}
	return inParallel(b.StoredQueues(), (*Queue).SkipSeen)
}

// SkipLost does [queue.Queue.SkipLost] in the queues up to an ID. The broker must be paused.
func (b *Broker) SkipLost(lastID uint64, floor int64, usedToo bool) error {
	queues := slices.DeleteFunc(b.StoredQueues(), func(q *Queue) bool { return q.def.ID > lastID })
	return inParallel(queues, func(q *Queue) error { return q.SkipLost(floor, usedToo) })
}
