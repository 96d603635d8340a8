package broker

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker/filter"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

// Queue is a stream or a classic queue. It is safe for concurrent use.
type Queue struct {
	*definition
	broker *Broker
	vhost  *VHost
	// owner is set if the queue is exclusive.
	owner *Session
	// fault is why the queue could not be opened. It then has no contents.
	fault    error
	contents contents
	// bindings are those that lead here. VHost.mu guards them.
	bindings bindingSet
	// failures keeps a broken disk from flooding the log.
	failures throttle
	// tickDue says that the queue is in Broker.due.
	tickDue atomic.Bool
	closed  atomic.Bool
	traffic trafficCounters
	damage  atomic.Int64
	storing activity
	// bookmarksDamaged says that the start found fault with their file.
	bookmarksDamaged atomic.Bool
	loops            loopGuard

	// storeMu is held for reading while messages are stored, and for writing by a
	// delete that needs the queue to stay empty, which then sets deletedEmpty.
	storeMu      sync.RWMutex
	deletedEmpty bool

	membersMu sync.Mutex
	members   map[*member]struct{}
	exclusive bool // the only consumer asked to be so
	deleting  bool // it admits no consumer
	// usedAt is when x-expires last started counting, on the run clock.
	usedAt int64
}

// contents is what differs between streams and classic queues.
type contents interface {
	// latestStamp is the highest stamp of a stored message.
	latestStamp() int64
	// start begins retention and expiry, once the clock runs.
	start()
	// store appends a parcel's messages, and tells it how each fared.
	store(p *parcel) error
	// refuses reports whether it is too full to take all of so many messages.
	refuses(count, bodyBytes int) bool
	count() int64
	messageLogs() []*seglog.Log
	describe(info *QueueInfo)
	// describeMember returns how many messages wait for a consumer, and whether it stands by.
	describeMember(m *member, info *ConsumerInfo) (unsent int64, standby bool)
	browse(page *Page, start position, wanted *filter.Filter) error
	purge() (int64, error)
	consume(options *ConsumeOptions) (Consumer, error)
	get(options *ConsumeOptions) (Consumer, error)
	// tick does what was asked for with tickSoon.
	tick()
	// stop ends any work in the background. Other queues are still open.
	stop()
	// drained reports whether consumers have finished all that it was given.
	drained() bool
	// expireOverdue has the messages die whose time is up, and unsent describes those that have died.
	expireOverdue()
	unsent() UnsentDeadLetters
	// saveUnsent makes it durable which messages have died.
	saveUnsent() error
	// keepOnlyUnsent drops all but the dead letters of a deleted queue, and abandon gives up on those too.
	keepOnlyUnsent()
	abandon()
	close() error
	verify(report *QueueReport, progress func(bytes int64)) error
}

func (b *Broker) newQueue(d *definition) *Queue {
	vhost, _ := b.VHost(d.vhostName)
	return &Queue{definition: d, broker: b, vhost: vhost}
}

// Name returns the queue's name.
func (q *Queue) Name() string { return q.name }

// String names the queue in a reply text.
func (q *Queue) String() string { return q.vhost.describe("queue", q.name) }

func (q *Queue) logger() *slog.Logger {
	kind := "queue"
	if q.settings.queueType == typeStream {
		kind = "stream"
	}
	return q.broker.logger.With("vhost", q.vhostName, kind, q.name)
}

func (q *Queue) dir() string { return q.broker.folder.queueDir(q.id) }

func (q *Queue) fs() vfs.FS {
	if q.stored() {
		return q.broker.fs
	}
	return vfs.NeverSync(q.broker.fs)
}

// open recovers the queue's files, if it has any.
func (q *Queue) open(onDamage func(seglog.Damage)) (err error) {
	defer func() { q.closed.Store(err != nil) }()
	if q.settings.queueType == typeStream {
		q.contents, err = openStream(q, onDamage)
	} else {
		q.contents, err = openClassic(q, onDamage)
	}
	return err
}

func (q *Queue) start() {
	if q.fault != nil {
		return
	}
	q.noteUse()
	if q.deleted {
		q.contents.keepOnlyUnsent()
	}
	q.contents.start()
	if q.settings.expiresMillis != unset && !q.deleted {
		q.broker.watch(q, q.expireIfUnused)
	}
}

// noteUse restarts x-expires.
func (q *Queue) noteUse() {
	if q.settings.expiresMillis != unset {
		q.membersMu.Lock()
		defer q.membersMu.Unlock()
		_, q.usedAt = q.broker.clock.Now()
	}
}

// renew is noteUse for a declare. It reports false if the queue is deleted, and so must be made anew.
func (q *Queue) renew() bool {
	q.noteUse()
	q.membersMu.Lock()
	deleting := q.deleting
	q.membersMu.Unlock()
	if !deleting {
		return true
	}
	// The delete may still fail, and holds this lock until that is known.
	q.broker.definitionsMu.Lock()
	defer q.broker.definitionsMu.Unlock()
	return q.vhost.queues[q.name] == q
}

func (q *Queue) expireIfUnused() {
	q.membersMu.Lock()
	expired := q.meets(conditions{unused: true, expired: true})
	q.membersMu.Unlock()
	if !expired {
		return
	}
	if _, err := q.delete(conditions{unused: true, expired: true}); err == nil {
		q.logger().Debug("deleted an unused queue", argExpires, time.Duration(q.settings.expiresMillis)*time.Millisecond)
	}
}

func (q *Queue) logDamage(damage seglog.Damage) {
	q.noteLoss(damage)
	if damage.Torn {
		q.broker.counters.tornTails.Add(1)
	} else {
		q.damage.Add(1)
		q.broker.counters.damage.Add(1)
	}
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

// reportFailure logs a storage error, if there is one.
func (q *Queue) reportFailure(action string, err error) {
	if err == nil || errors.Is(err, seglog.ErrClosed) {
		return
	}
	q.broker.counters.diskFailures.Add(1)
	if q.failures.allow() {
		q.logger().Error("could not "+action, "error", err)
	}
}

// Counts returns how many messages wait in the queue, and how many consumers it has.
func (q *Queue) Counts() (messages int64, consumers int) {
	if q.fault != nil {
		return 0, 0
	}
	messages = q.contents.count()
	q.membersMu.Lock()
	defer q.membersMu.Unlock()
	return messages, len(q.members)
}

// Purge drops the messages that wait, and returns how many there were.
func (q *Queue) Purge() (int64, error) {
	if err := q.checkOpen(); err != nil {
		return 0, err
	}
	messages, err := q.contents.purge()
	if errors.Is(err, seglog.ErrClosed) {
		return 0, q.gone()
	}
	if err != nil {
		return 0, q.broker.storageError("purge a queue", err)
	}
	q.broker.disk.check()
	return messages, q.awaitCopies()
}

func (q *Queue) gone() error {
	return q.vhost.notFound("queue", q.name)
}

func (q *Queue) stop() error {
	if q.fault == nil {
		q.contents.stop()
	}
	return nil
}

func (q *Queue) close() error {
	if q.fault != nil {
		return nil
	}
	q.closed.Store(true)
	q.broker.unwatch(q)
	q.contents.stop()
	return q.contents.close()
}
