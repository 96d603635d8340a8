package broker

import (
	"errors"
	"io/fs"
	"slices"

	"runnel/amqp"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/offsets"
)

const (
	// skippedIDs and skippedOffsets are more than a former leader can have used
	// without this folder hearing of it, short of a very long time apart.
	skippedIDs     = 1 << 20
	skippedOffsets = 1 << 30

	maxClockFileBytes = 1 << 20
)

// Replicator copies a broker's durable state to followers.
type Replicator interface {
	definitions.Watcher
	// Changed says that a queue's files have. It must return at once, and must not call the broker.
	Changed(q *Queue, bytes int64)
	// Damaged says that messages were found to be lost. The same rules apply.
	Damaged()
	// AwaitMessages calls copied once enough followers hold every message written so far.
	AwaitMessages(copied func(error))
}

// logCopier ties one of a queue's logs to the replicator.
type logCopier struct {
	queue   *Queue
	awaited bool
}

func (c logCopier) Changed(bytes int64) { c.queue.broker.replicator.Changed(c.queue, bytes) }

func (c logCopier) Await(copied func(error)) {
	if c.awaited {
		c.queue.broker.replicator.AwaitMessages(copied)
	} else {
		copied(nil)
	}
}

// copier returns nil if the queue is not replicated. Only messages are awaited: the
// loss of an acknowledgement is harmless, and waiting for it would hold up consumers.
func (q *Queue) copier(awaited bool) seglog.Copier {
	if q.broker.replicator == nil || !q.stored() {
		return nil
	}
	return logCopier{q, awaited}
}

// noteChange has the followers copy a change that no log has seen.
func (q *Queue) noteChange() {
	if r := q.broker.replicator; r != nil && q.stored() {
		r.Changed(q, 0)
	}
}

// awaitCopies returns once the followers that are in sync have synced all changes so far.
func (q *Queue) awaitCopies() error {
	r := q.broker.replicator
	if r == nil || !q.stored() {
		return nil
	}
	r.Changed(q, 0)
	if err := r.AwaitAll(); err != nil {
		return amqp.Errorf(amqp.ConnectionForced, "%v", err)
	}
	return nil
}

// StoredQueues returns the open queues that outlive the broker.
func (b *Broker) StoredQueues() []*Queue {
	return slices.DeleteFunc(append(b.allQueues(), b.deletedQueues()...), func(q *Queue) bool { return !q.stored() || q.Closed() })
}

// Closed reports whether the queue was deleted or could not be opened.
func (q *Queue) Closed() bool { return q.closed.Load() }

// QueueFiles is all that a queue keeps on disk.
type QueueFiles struct {
	ID uint64
	// Messages are the logs of messages, by the name of their folder within the queue's.
	Messages map[string]*seglog.Log
	// Acks is nil for a stream, and Bookmarks for any other queue.
	Acks      *seglog.Log
	Bookmarks *offsets.File
}

// Files needs a stored queue that was opened.
func (q *Queue) Files() QueueFiles {
	files := QueueFiles{ID: q.id, Messages: make(map[string]*seglog.Log)}
	switch contents := q.contents.(type) {
	case *stream:
		files.Messages[""], files.Bookmarks = contents.log, contents.tracker.file
	case *classic:
		for lane, log := range contents.lanes {
			files.Messages[laneFolder(q.settings.maxPriority-int64(lane))] = log
		}
		files.Acks = contents.acks.log
	}
	return files
}

// BackupDefinitions returns the definitions as they are at one moment.
func (b *Broker) BackupDefinitions() (all []definitions.Change, sequence uint64) {
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	return b.definitions.Snapshot(), b.definitions.Sequence()
}

// ClockFile returns the file that gives the stamps of messages their meaning. It is empty if there is none.
func (b *Broker) ClockFile() ([]byte, error) {
	contents, err := vfs.ReadFile(b.fs, b.folder.clockPath(), maxClockFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return contents, err
}

// Setting returns what PutSetting stored, or nil.
func (b *Broker) Setting(key string) []byte {
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	return b.definitions.Get(key)
}

// PutSetting stores a value among the definitions. Its key starts with SettingPrefix.
func (b *Broker) PutSetting(key string, value []byte) error {
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if err := b.repair(); err != nil {
		return err
	}
	return b.definitions.Put(key, value)
}

// SkipAhead is for a folder that has followed, and is now to lead. It passes over
// the IDs that the former leader may have used, which the next PutSetting records.
// It also passes over the offsets that anyone may have seen and this folder lacks.
func (b *Broker) SkipAhead(wasInSync bool) error {
	b.definitionsMu.Lock()
	b.definitions.SkipTo(b.definitions.Sequence() + skippedIDs)
	b.definitionsMu.Unlock()
	if wasInSync {
		return nil
	}
	return inParallel(b.StoredQueues(), func(q *Queue) error {
		// Only an uplink shows a classic queue's offsets to anyone, and it has a new producer ID by now.
		if s, isStream := q.contents.(*stream); isStream {
			return s.log.SkipTo(s.log.Stats().Next + skippedOffsets)
		}
		return nil
	})
}

// HoldPublishers blocks publishers for want of copies, until it is called with no reason.
func (b *Broker) HoldPublishers(reason string) {
	b.disk.mu.Lock()
	changed := b.disk.holdReason != reason
	b.disk.holdReason = reason
	b.disk.mu.Unlock()
	if changed {
		b.disk.check()
	}
}
