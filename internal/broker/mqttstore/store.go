package mqttstore

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/access"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// Exchange is where MQTT's messages are published, and what its permissions are about.
const Exchange = "amq.topic"

// The names of a store's streams. No client can declare one that starts with "amq.".
const (
	MessagesName = "amq.mqtt.messages"
	SessionsName = "amq.mqtt.sessions"
	RetainedName = "amq.mqtt.retained"
)

// Names lists them.
var Names = [...]string{MessagesName, SessionsName, RetainedName}

// IsName reports whether a queue is one of them.
func IsName(name string) bool { return slices.Contains(Names[:], name) }

// Arguments returns those with which to declare one.
func Arguments(name string) amqp.Table {
	arguments := amqp.Table(nil).With(queue.ArgQueueType, amqp.String(queue.TypeStream))
	if name != RetainedName {
		return arguments
	}
	return arguments.With(queue.ArgKeepLast, amqp.Bool(true)).With(queue.ArgMaxLength, amqp.Int64(1)).With(queue.ArgSegmentBytes, amqp.Int64(retainedSegmentBytes))
}

// Env is all that a store knows of the broker.
type Env struct {
	*queue.Shared
	Shares *Shares
	VHost  string
	Access *access.Directory
	// FindQueue returns one that clients can see, or nil.
	FindQueue func(name string) *queue.Queue
	// Publish writes a will within its client's permissions.
	Publish func(user, clientID string, m *message.Message, confirms *queue.Confirms) error

	// startedAt is the run clock when the store was loaded.
	startedAt int64
}

func (e *Env) logger() *slog.Logger { return e.Log.With("vhost", e.VHost) }

func (e *Env) now() int64 {
	_, stamp := e.Clock.Now()
	return max(stamp, 1)
}

// left returns the milliseconds that remain of a time that began at a stamp.
func (e *Env) left(stamp, millis int64) int64 {
	left := millis - max(e.now()-stamp, 0)
	if stamp < e.startedAt {
		// The machine may have been off meanwhile.
		left = min(left, stamp-e.Clock.Cutoff(time.Duration(millis)*time.Millisecond))
	}
	return left
}

// Store is safe for concurrent use.
type Store struct {
	env      *Env
	loaded   atomic.Bool
	messages dispatcher
	journal  journal
	retained retained
	sweeper  sweeper
	wills    willSet
	upkeep   upkeep

	// timersDue and upkeepDue wake two of the goroutines that Start begins and Stop ends.
	timersDue, upkeepDue signal
	quit                 chan struct{}
	stop                 sync.Once
	running              sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*session
	// expiring holds the absent sessions that do not last for ever.
	expiring map[*session]struct{}
}

// New returns a store that is yet to be given its streams.
func New(env *Env) *Store {
	s := &Store{
		env: env, sessions: make(map[string]*session), expiring: make(map[*session]struct{}),
		timersDue: make(signal, 1), upkeepDue: make(signal, 1), quit: make(chan struct{}),
	}
	s.sweeper.env, s.sweeper.retained, s.sweeper.wake = env, &s.retained, make(signal, 1)
	return s
}

// Adopt changes the parts of one of its streams, which has just been opened.
func (s *Store) Adopt(q *queue.Queue) {
	parts := &q.Parts
	parts.Internal = true
	switch q.Name() {
	case RetainedName:
		parts.Store = sweptPart{parts.Store, &s.sweeper}
	case MessagesName:
		parts.Store, parts.Repairer, parts.AppendsLast = messagesPart{tickedPart{parts.Store, s}}, repairerPart{parts.Repairer, s}, true
	case SessionsName:
		parts.Store, parts.Retainer = tickedPart{parts.Store, s}, nil
	}
}

// Load recovers the sessions from the adopted streams, once the clock runs. Only then is the store of use.
func (s *Store) Load(messages, sessions, retainedQueue *queue.Queue) error {
	s.env.startedAt = s.env.now()
	s.messages.init(s.env, messages)
	s.journal.init(sessions)
	s.retained.queue = retainedQueue
	s.wills.init(s.env, &s.journal, s.timersDue)
	if err := s.recover(); err != nil {
		return err
	}
	s.loaded.Store(true)
	return nil
}

// Start begins to send wills and to end sessions. Whoever was connected at the last stop has left now.
func (s *Store) Start() {
	// A folder that has followed has just skipped what its leader may have used.
	s.journal.number.Add(max(s.journal.log.Stats().Next-s.journal.number.Load(), 0))
	s.mu.Lock()
	for _, absent := range s.sessions {
		absent.mu.Lock()
		if absent.leftAt == 0 && absent.client.Load() == nil {
			absent.leftAt = s.env.now()
			absent.logPresence()
			_, _ = s.save(absent) // it is logged, and the next checkpoint makes it good
		}
		absent.mu.Unlock()
	}
	s.mu.Unlock()
	s.wills.start()
	s.running.Go(s.runTimers)
	s.running.Go(s.runUpkeep)
	s.running.Go(func() { s.sweeper.run(s.quit) })
}

// Stop ends the work in the background, before the streams are closed.
func (s *Store) Stop() {
	s.stop.Do(func() { close(s.quit) })
	s.running.Wait()
	if s.loaded.Load() {
		s.wills.stop()
	}
}

// Release gives back the memory of a stopped store whose virtual host is deleted.
func (s *Store) Release() {
	if !s.loaded.Swap(false) {
		return
	}
	s.wills.release()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, ending := range s.sessions {
		if ending.client.Load() == nil {
			s.end(ending)
		}
	}
}

// Wants reports whether a subscription matches a message that is published to [Exchange].
func (s *Store) Wants(key []byte) bool { return s.messages.wants(key) }

// Stores reports whether a QoS 0 message for these queues would be written to the disk.
func (s *Store) Stores(queues []*queue.Queue) bool {
	return len(queues) > 1 || len(queues) == 1 && queues[0] != s.messages.queue
}

// Matches reports whether a message for these queues has anyone to go to.
func (s *Store) Matches(queues []*queue.Queue, key []byte) bool {
	if len(queues) == 2 && slices.Contains(queues, s.retained.queue) {
		return s.messages.wants(key)
	}
	return len(queues) > 0
}

func (s *Store) allSessions() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sessions))
}

// signal is a waker that never blocks.
type signal chan struct{}

func (s signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

var errStopped = errors.New("the broker is stopping")

// await is for the store's own goroutines. The commit may be nil.
func (s *Store) await(commit *seglog.Commit) error {
	if commit == nil {
		return nil
	}
	done := make(signal, 1)
	commit.Notify(done)
	select {
	case <-done:
		_, err := commit.Result()
		return err
	case <-s.quit:
		return errStopped
	}
}

// tickedPart has the store's upkeep follow the ticks of a stream.
type tickedPart struct {
	queue.Store
	store *Store
}

func (p tickedPart) Tick() {
	p.Store.Tick()
	p.store.upkeepDue.Wake()
}

type messagesPart struct{ tickedPart }

var errNotLoaded = errors.New("the MQTT sessions could not be opened")

func (p messagesPart) Append(b *queue.Batch) error {
	if !p.store.loaded.Load() {
		return errNotLoaded
	}
	return p.store.messages.append(b)
}

func (p messagesPart) Free() {
	if p.store.loaded.Load() {
		p.store.trim(true)
		p.store.upkeepDue.Wake()
	}
}

// repairerPart keeps a leader from asking its followers for what it has dropped on purpose.
type repairerPart struct {
	queue.Repairer
	store *Store
}

func (p repairerPart) Missing(level int) (ranges.Set, error) {
	missing, err := p.Repairer.Missing(level)
	if err != nil || !p.store.loaded.Load() {
		return missing, err
	}
	return p.store.mayWant(&missing), nil
}
