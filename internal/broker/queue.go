package broker

import (
	"cmp"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"runnel/offsets"
	"runnel/segstore"
)

// Queue is a stream: a log, and the bookmarks of its consumers. It is safe for
// concurrent use.
type Queue struct {
	*definition
	broker *Broker
	// fault is why the queue could not be opened. It then has no log or tracker.
	fault   error
	log     *segstore.Log
	tracker *tracker
	// failures keeps a broken disk from flooding the log.
	failures throttle
	// skipped counts the messages dropped before some consumer had read them.
	skipped atomic.Int64

	mu        sync.Mutex
	consumers map[*streamConsumer]struct{}
	exclusive bool // the only consumer asked to be so
	deleted   bool
}

// Name returns the queue's name.
func (q *Queue) Name() string { return q.name }

func (q *Queue) logger() *slog.Logger {
	return q.broker.logger.With("vhost", q.vhost, "stream", q.name)
}

// open recovers the queue's files, if it has any.
func (q *Queue) open(onDamage func(segstore.Damage)) error {
	b := q.broker
	segmentBytes := b.config.Storage.SegmentSize
	if q.settings.segmentBytes != unset {
		segmentBytes = min(q.settings.segmentBytes, maxSegmentBytes)
	}
	log, err := b.store.Open(b.folder.queueDir(q.id), segstore.LogOptions{SegmentBytes: segmentBytes, OnDamage: onDamage})
	if err != nil {
		return err
	}
	path := b.folder.bookmarksPath(q.id)
	bookmarks, err := offsets.Open(path, offsets.Options{
		FS: b.fs, MaxBookmarks: b.config.Streams.MaxBookmarks,
		OnDamage: func(err error) { onDamage(segstore.Damage{Path: path, Cause: "bookmarks may be lost: " + err.Error()}) },
	})
	if err != nil {
		return errors.Join(err, log.Close())
	}
	q.log, q.tracker = log, &tracker{queue: q, file: bookmarks}
	q.tracker.recover()
	return nil
}

func (q *Queue) logDamage(damage segstore.Damage) {
	logger := q.logger().With("detail", damage.String())
	if damage.Copy != "" {
		logger = logger.With("kept", damage.Copy)
	}
	switch {
	case damage.Torn:
		logger.Warn("recovered from an unclean stop")
	case damage.NextOffset > 0:
		logger.Error("damage found", "first_lost_offset", damage.FirstOffset, "last_lost_offset", damage.NextOffset-1)
	case damage.FirstOffset > 0:
		logger.Error("damage found", "first_lost_offset", damage.FirstOffset)
	default:
		logger.Error("damage found")
	}
}

// maxAge returns the age limit, from the arguments or else the config, or zero.
func (q *Queue) maxAge() time.Duration {
	return cmp.Or(q.settings.maxAge, q.broker.config.Streams.DefaultsFor(q.name).MaxAge)
}

// applyRetention gives the log its limits: the queue's own, or else the config's.
func (q *Queue) applyRetention() {
	if q.fault != nil {
		return
	}
	b := q.broker
	defaults := b.config.Streams.DefaultsFor(q.name)
	limit := func(own, byDefault int64) int64 {
		if own == unset {
			return byDefault
		}
		return max(own, 1) // to the log, 0 would mean no limit
	}
	retention := segstore.Retention{
		MaxRecords: limit(q.settings.maxLength, defaults.MaxLength),
		MaxBytes:   limit(q.settings.maxLengthBytes, defaults.MaxLengthBytes),
	}
	if maxAge := q.maxAge(); maxAge > 0 {
		// A message outlives its limit by at most the span and a tick.
		retention.SegmentSpan = max(maxAge/10, 5*time.Second) - 2*tickInterval
		b.mu.Lock()
		b.aging[q] = maxAge
		b.mu.Unlock()
	}
	q.reportFailure("apply retention", q.log.SetRetention(retention))
}

// reportFailure logs a storage error, if there is one.
func (q *Queue) reportFailure(action string, err error) {
	if err != nil && !errors.Is(err, segstore.ErrClosed) && q.failures.allow() {
		q.logger().Error("could not "+action, "error", err)
	}
}

// Counts returns how many messages and consumers the queue has.
func (q *Queue) Counts() (messages int64, consumers int) {
	if q.fault != nil {
		return 0, 0
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.log.Stats().Records, len(q.consumers)
}

// Purge drops every message and returns how many there were. Offsets continue.
func (q *Queue) Purge() (int64, error) {
	messages, err := q.log.Purge()
	if errors.Is(err, segstore.ErrClosed) {
		return 0, q.gone()
	}
	if err != nil {
		return 0, q.broker.storageError("purge a queue", err)
	}
	q.broker.disk.check()
	return messages, nil
}

func (q *Queue) gone() error {
	return q.broker.vhosts[q.vhost].noQueue(q.name)
}

// endConsumers tells the consumers that the queue is deleted.
func (q *Queue) endConsumers() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.deleted = true
	for c := range q.consumers {
		c.ended.Store(true)
		c.waker.Wake()
	}
}

func (q *Queue) close() error {
	if q.fault != nil {
		return nil
	}
	b := q.broker
	err := errors.Join(q.log.Close(), q.tracker.close())
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.aging, q)
	delete(b.unsynced, q)
	return err
}
