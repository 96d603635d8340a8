package queue

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker/dedup"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/liveness"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/diskguard"
	"runnel/internal/storage/seglog"
)

// Queue is a stream or a classic queue. It is safe for concurrent use.
type Queue struct {
	Env *Env
	// Parts are all nil unless Open has succeeded.
	Parts Parts
	// seen is nil unless it drops duplicates.
	seen *dedup.Cache
	// fault is why it could not be opened.
	fault           error
	started, closed atomic.Bool
	damage          atomic.Int64
	// bookmarksDamaged says that the start found fault with their file.
	bookmarksDamaged atomic.Bool

	appending liveness.Activity
	// appendMu is held for reading while messages are appended, and for writing by a
	// delete that needs the queue to stay empty, which then sets deletedEmpty.
	appendMu     sync.RWMutex
	deletedEmpty bool
}

// New returns a queue that is not yet open.
func New(env *Env, resolved *settings.Queue) *Queue {
	env.settings.Store(resolved)
	return &Queue{Env: env, seen: dedup.New(resolved.Dedup, env.Config.Limits.CacheBytes())}
}

// Name returns the queue's name.
func (q *Queue) Name() string { return q.Env.Name }

// ID names the queue's folder.
func (q *Queue) ID() uint64 { return q.Env.ID }

// String names the queue in an error's text.
func (q *Queue) String() string { return q.Env.String() }

// IsStream reports whether reading leaves the messages in place.
func (q *Queue) IsStream() bool { return q.Settings().IsStream() }

// Settings returns those in force. They must not be modified.
func (q *Queue) Settings() *settings.Queue { return q.Env.Settings() }

// SetSettings replaces them all at once. The type and the priorities must stay the same.
func (q *Queue) SetSettings(s *settings.Queue) {
	set := &q.Env.consumers
	set.mu.Lock()
	defer set.mu.Unlock()
	// Uses were not noted without x-expires, and a shorter one must not run out at once.
	if q.started.Load() && s.ExpiresMillis != q.Settings().ExpiresMillis {
		_, set.usedAt = q.Env.Clock.Now()
	}
	// A consumer that is stuck must hear of a new timeout too.
	if before := q.Env.settings.Swap(s); before.ConsumerTimeoutMillis != s.ConsumerTimeoutMillis {
		set.wakeAll()
	}
}

// Open recovers the queue's files, and logs their damage. After an error the queue refuses clients.
func (q *Queue) Open(id uint64, open Opener) error { return q.open(id, open, q.logDamage) }

func (q *Queue) open(id uint64, open Opener, onDamage func(seglog.Damage)) error {
	q.Env.ID = id
	q.Parts, q.fault = open(q.Env, onDamage)
	q.closed.Store(q.fault != nil)
	return q.fault
}

// Fault returns why the queue could not be opened, or nil.
func (q *Queue) Fault() error { return q.fault }

// CheckOpen is Fault for a client.
func (q *Queue) CheckOpen() error {
	if q.fault != nil {
		return errs.NotFound.Errorf("%s could not be opened; see the broker's log", q)
	}
	return nil
}

// LatestStamp is the highest stamp of a stored message, which the clock must not fall behind.
func (q *Queue) LatestStamp() (latest int64) {
	latest, _ = q.closedTotals()
	for _, level := range q.MessageLogs() {
		latest = max(latest, level.Log.Stats().Stamp)
	}
	return latest
}

// Start begins retention and expiry in a queue that is open, once the clock runs.
func (q *Queue) Start() {
	q.Env.NoteUse()
	q.Parts.Store.Start()
	q.started.Store(true)
}

// Running reports whether the queue has been started, and not closed.
func (q *Queue) Running() bool { return q.started.Load() && !q.Closed() }

// Closed reports whether the queue was deleted or could not be opened.
func (q *Queue) Closed() bool { return q.closed.Load() }

// Tick answers [Hooks].ScheduleTick.
func (q *Queue) Tick() {
	q.Env.tickDue.Store(false)
	if !q.Closed() {
		q.Parts.Store.Tick()
	}
}

// AppendStuckFor returns how long an append has made no progress.
func (q *Queue) AppendStuckFor() time.Duration { return q.appending.StuckFor() }

// append writes a batch and answers for it. The error is for messages that have no confirms to tell of it.
func (q *Queue) append(b *Batch, deadLetters bool) error {
	env := q.Env
	q.appendMu.RLock()
	defer q.appendMu.RUnlock()
	// These were routed before a delete that counted on there being none.
	for q.deletedEmpty && len(b.Waiting()) > 0 {
		b.Rejected()
	}
	err := q.fault
	// Dead letters have a rule of their own for the reserve.
	if err == nil && !deadLetters {
		if err := env.Disk.Admit(q.roomNeededFor(b.bytes)); err != nil {
			env.ReportFailure("store messages", err)
			return b.failed(err)
		}
	}
	if err == nil {
		q.appending.Begin()
		err = q.Parts.Store.Append(b)
		q.appending.End()
		env.traffic.add(&b.kept)
		addIfAny(&env.Counters.Traffic.repeats, b.kept.Repeats)
	}
	// A closed queue is as if its delete had come just after.
	if err == nil || errors.Is(err, seglog.ErrClosed) {
		return nil
	}
	if errs.Is(err, errs.Invalid) {
		return err
	}
	env.ReportFailure("store messages", err)
	env.Disk.CheckAfter(err)
	return b.failed(err)
}

// roomNeededFor includes the room that large messages need again as dead letters.
// Without it they could fill the disk, and never leave.
func (q *Queue) roomNeededFor(bytes int64) int64 {
	if !q.Settings().DeadExchange.Given || bytes <= diskguard.MaxBatchBytes {
		return bytes
	}
	return bytes + bytes/3*4
}

// Counts returns how many messages wait in the queue, and how many consumers it has.
func (q *Queue) Counts() (messages int64, consumers int) {
	if q.fault != nil {
		return 0, 0
	}
	return q.Parts.Store.Count(), q.Env.consumers.len()
}

// Purge drops the messages that wait, and returns how many there were.
func (q *Queue) Purge() (int64, error) {
	if err := q.CheckOpen(); err != nil {
		return 0, err
	}
	messages, err := q.Parts.Store.Purge()
	if errors.Is(err, seglog.ErrClosed) {
		return 0, q.Env.Gone()
	}
	if err != nil {
		return 0, q.Env.StorageError("purge a queue", err)
	}
	q.Env.Disk.Check()
	return messages, q.Env.AwaitCopies()
}

// Unsent describes the dead letters that have yet to leave the queue.
func (q *Queue) Unsent() UnsentDeadLetters {
	if q.Parts.Reaper == nil {
		return UnsentDeadLetters{}
	}
	return q.Parts.Reaper.Unsent()
}

// Stop ends any work in the background, while other queues are still open.
func (q *Queue) Stop() {
	if q.Parts.Reaper != nil {
		q.Parts.Reaper.Stop()
	}
}

// Close syncs and closes the files.
func (q *Queue) Close() error {
	if q.fault != nil {
		return nil
	}
	q.closed.Store(true)
	q.Stop()
	return q.Parts.Store.Close()
}
