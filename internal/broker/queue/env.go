package queue

import (
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/diskguard"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/internal/throttle"
)

// TickInterval leaves a bookmark's sync time to finish within a second.
const TickInterval = 900 * time.Millisecond

// Shared is what all the queues of a broker have in common.
type Shared struct {
	Config *config.Config
	Log    *slog.Logger
	Clock  *clock.Clock
	FS     vfs.FS
	Folder datadir.Folder
	Disk   *diskguard.Guard
	// TransientStore holds the logs that go with the broker, and never syncs.
	Store, TransientStore *seglog.Store
	CommitLog             *commitlog.Log
	// BookmarkSyncs is run after each round of [Store.Tick].
	BookmarkSyncs commitlog.BookmarkSyncs
	// Followers is nil if there can be none.
	Followers Followers
	// OpenBookmarks counts the bookmark files with unsynced writes. Past
	// MaxOpenBookmarks, unless that is zero, they are synced at once.
	OpenBookmarks    atomic.Int64
	MaxOpenBookmarks int64
	// BookmarkBytes is the memory that the bookmarks of all streams take.
	BookmarkBytes atomic.Int64
	Counters      Counters
	// Keys counts those of all streams with [settings.ArgKeepLast].
	Keys keylog.Budget

	// OpenLevels counts the open logs of priorities above 0. LevelsKept is held for writing to close one.
	OpenLevels atomic.Int64
	LevelsKept sync.RWMutex
	// Delayed counts the delayed exchanges, their messages, and those of them that are kept in order.
	Delayed struct{ Exchanges, Messages, Slots atomic.Int64 }

	// cachesMu guards those of all queues and exchanges for de-duplication. See [sieve].
	cachesMu                 sync.Mutex
	consumerCount            atomic.Int64
	resendLog, dropOldestLog throttle.Throttle
}

// Followers is what queues ask of replication.
type Followers interface {
	// Damaged says that messages were found to be lost. It must return at once, and must not call the broker.
	Damaged()
	// AwaitMessages calls copied once enough followers hold every message written so far.
	AwaitMessages(copied func(error))
	// AwaitAll returns once those that are in sync have synced all changes so far.
	AwaitAll() error
}

// StorageError logs a failure of the disk, and describes it to a client without the path.
func (s *Shared) StorageError(action string, err error) error {
	if errors.Is(err, errs.ErrNotLeading) {
		return errs.Unavailable.Errorf("could not %s: %v", action, errs.ErrNotLeading)
	}
	s.Counters.DiskFailures.Add(1)
	s.Log.Error("could not "+action, "error", err)
	s.Disk.CheckAfter(err)
	return errs.Internal.Errorf("could not %s: %s", action, errs.Cause(err))
}

// Hooks is all that one queue may ask the broker to do.
type Hooks struct {
	// ScheduleTick has [Queue.Tick] called within a second, and Changed has the followers
	// copy the queue's files. They return at once, and may be called under any lock.
	ScheduleTick func()
	Changed      func(bytes int64)

	// The rest take the broker's locks, so the caller holds none of the queue's.

	// LastConsumerLeft may delete the queue.
	LastConsumerLeft func()
	// NoteBookmarks records in the definition whether the bookmark file exists.
	NoteBookmarks func(exist bool)
	// BeginDeadLetters waits until no other queue is writing any.
	BeginDeadLetters func() DeadLetterPublisher
	// DeadLettersSent ends a deleted queue that had lived on for them.
	DeadLettersSent func() error
}

// DeadLetterPublisher publishes one round of dead letters.
type DeadLetterPublisher interface {
	// Route returns the queues that a message matches, borrowed until the next call.
	Route(m *message.Message) []*Queue
	Add(m *message.Message, queues []*Queue, confirms *Confirms)
	// Flush ends the round. The confirms tell of failures.
	Flush()
}

// Env is one queue's surroundings: who it is, what it shares with the others, and what it may ask for.
type Env struct {
	*Shared
	Hooks
	VHost, Name string
	// ID names the queue's folder. [Queue.Open] sets it.
	ID uint64
	// HadBookmarks is what NoteBookmarks had last recorded when the queue was opened.
	HadBookmarks bool

	settings  atomic.Pointer[settings.Queue]
	consumers consumerSet
	traffic   TrafficCounters
	tickDue   atomic.Bool
	paused    atomic.Bool
	// failures keeps a broken disk from flooding the log.
	failures throttle.Throttle
}

// Settings returns those in force, which never change but may be replaced.
func (e *Env) Settings() *settings.Queue { return e.settings.Load() }

// Stored reports whether the queue outlives the broker.
func (e *Env) Stored() bool { return e.ID&datadir.TransientID == 0 }

// Dir is the queue's folder, which its first message makes.
func (e *Env) Dir() string { return e.Folder.QueueDir(e.ID) }

// String names the queue in an error's text.
func (e *Env) String() string { return errs.Describe("queue", e.Name, e.VHost) }

// Gone is the error for a queue that has been deleted.
func (e *Env) Gone() error { return errs.NotFound.Errorf("no %s", e) }

// Logger names the queue in each line.
func (e *Env) Logger() *slog.Logger {
	kind := "queue"
	if e.Settings().IsStream() {
		kind = "stream"
	}
	return e.Log.With("vhost", e.VHost, kind, e.Name)
}

// ReportFailure logs a storage error, if there is one.
func (e *Env) ReportFailure(action string, err error) {
	if err == nil || errors.Is(err, seglog.ErrClosed) {
		return
	}
	e.Counters.DiskFailures.Add(1)
	if e.failures.Allow() {
		e.Logger().Error("could not "+action, "error", err)
	}
}

// AddTraffic counts for the queue and for the broker, whose totals outlive it.
func (e *Env) AddTraffic(t *Traffic) {
	e.traffic.add(t)
	e.Counters.Traffic.add(t)
}

// Traffic returns the queue's counts.
func (e *Env) Traffic() Traffic { return e.traffic.Load() }

// TickSoon has [Store.Tick] called once at the broker's next tick.
func (e *Env) TickSoon() {
	if !e.tickDue.Load() && e.tickDue.CompareAndSwap(false, true) {
		e.ScheduleTick()
	}
}

// OpenLog opens a log in a folder within the queue's.
func (e *Env) OpenLog(folder string, options seglog.LogOptions) (*seglog.Log, error) {
	store := e.Store
	if !e.Stored() {
		store = e.TransientStore
	}
	if e.replicated() {
		// Only messages are awaited: the loss of an acknowledgement is harmless, and
		// waiting for it would hold up consumers.
		options.Copier = logCopier{e, folder != datadir.AcksFolder}
	}
	return store.Open(filepath.Join(e.Dir(), folder), options)
}

func (e *Env) replicated() bool { return e.Followers != nil && e.Stored() }

// logCopier ties one of a queue's logs to the followers.
type logCopier struct {
	env     *Env
	awaited bool
}

func (c logCopier) Changed(bytes int64) { c.env.Changed(bytes) }

func (c logCopier) Await(copied func(error)) {
	if c.awaited {
		c.env.Followers.AwaitMessages(copied)
	} else {
		copied(nil)
	}
}

// NoteChange has the followers copy a change that no log has seen.
func (e *Env) NoteChange() {
	if e.replicated() {
		e.Changed(0)
	}
}

// AwaitCopies returns once the followers that are in sync have synced all changes so far.
func (e *Env) AwaitCopies() error {
	if !e.replicated() {
		return nil
	}
	e.Changed(0)
	if err := e.Followers.AwaitAll(); err != nil {
		return errs.Unavailable.Errorf("%v", err)
	}
	return nil
}
