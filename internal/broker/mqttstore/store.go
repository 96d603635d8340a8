package mqttstore

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/mqttstore/retained"
	"runnel/internal/broker/mqttstore/wills"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// Exchange is where MQTT's messages are published, and what its permissions are about.
const Exchange = host.Exchange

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

// retainedSegmentBytes is about how much of replaced messages is kept.
const retainedSegmentBytes = 1 << 20

// Arguments returns those with which to declare one.
func Arguments(name string) amqp.Table {
	arguments := amqp.Table(nil).With(settings.ArgQueueType, amqp.String(settings.TypeStream))
	if name != RetainedName {
		return arguments
	}
	return arguments.With(settings.ArgKeepLast, amqp.Bool(true)).With(settings.ArgMaxLength, amqp.Int64(1)).With(settings.ArgSegmentBytes, amqp.Int64(retainedSegmentBytes))
}

// Store is safe for concurrent use.
type Store struct {
	env      *host.Env
	loaded   atomic.Bool
	messages dispatcher
	journal  journal.Journal
	retained retained.Store
	wills    wills.Set
	upkeep   upkeep

	// timersDue and upkeepDue wake two of the goroutines that Start begins and Stop ends.
	timersDue, upkeepDue host.Signal
	quit                 chan struct{}
	stop                 sync.Once
	running              sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*session
	// expiring holds the absent sessions that do not last for ever.
	expiring map[*session]struct{}
}

// New returns a store that is yet to be given its streams.
func New(env *host.Env) *Store {
	s := &Store{
		env: env, sessions: make(map[string]*session), expiring: make(map[*session]struct{}),
		timersDue: make(host.Signal, 1), upkeepDue: make(host.Signal, 1), quit: make(chan struct{}),
	}
	s.retained.Init(env)
	return s
}

// Adopt changes the parts of one of its streams, which has just been opened.
func (s *Store) Adopt(q *queue.Queue) {
	parts := &q.Parts
	parts.Internal = true
	switch q.Name() {
	case RetainedName:
		parts.Store = s.retained.Watch(parts.Store)
	case MessagesName:
		parts.Store, parts.Repairer, parts.AppendsLast = messagesPart{tickedPart{parts.Store, s}}, repairerPart{parts.Repairer, s}, true
	case SessionsName:
		parts.Store, parts.Retainer = tickedPart{parts.Store, s}, nil
	}
}

// Load recovers the sessions from the adopted streams, once the clock runs. Only then is the store of use.
func (s *Store) Load(messages, sessions, retainedQueue *queue.Queue) error {
	s.env.StartedAt = s.env.Now()
	s.messages.init(s.env, messages)
	s.journal.Init(sessions)
	s.retained.Queue = retainedQueue
	s.wills.Init(s.env, &s.journal, s.timersDue)
	if err := s.recover(); err != nil {
		return err
	}
	s.loaded.Store(true)
	return nil
}

// Start begins to send wills and to end sessions. Whoever was connected at the last stop has left now.
func (s *Store) Start() {
	// A folder that has followed has just skipped what its leader may have used.
	s.journal.Number.Add(max(s.journal.Log.Stats().Next-s.journal.Number.Load(), 0))
	s.mu.Lock()
	for _, absent := range s.sessions {
		absent.mu.Lock()
		if absent.leftAt == 0 && absent.client.Load() == nil {
			absent.leftAt = s.env.Now()
			absent.logPresence()
			_, _ = s.save(absent) // it is logged, and the next checkpoint makes it good
		}
		absent.mu.Unlock()
	}
	s.mu.Unlock()
	s.wills.Start()
	s.running.Go(s.runTimers)
	s.running.Go(s.runUpkeep)
	s.running.Go(func() { s.retained.Sweep(s.quit) })
}

// Stop ends the work in the background, before the streams are closed.
func (s *Store) Stop() {
	s.stop.Do(func() { close(s.quit) })
	s.running.Wait()
	if s.loaded.Load() {
		s.wills.Stop()
	}
}

// Release gives back the memory of a stopped store whose virtual host is deleted.
func (s *Store) Release() {
	if !s.loaded.Swap(false) {
		return
	}
	s.wills.Release()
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
	if len(queues) == 2 && slices.Contains(queues, s.retained.Queue) {
		return s.messages.wants(key)
	}
	return len(queues) > 0
}

func (s *Store) allSessions() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sessions))
}

// await is for the store's own goroutines. The commit may be nil.
func (s *Store) await(commit *seglog.Commit) error {
	if commit == nil {
		return nil
	}
	done := make(host.Signal, 1)
	commit.Notify(done)
	select {
	case <-done:
		_, err := commit.Result()
		return err
	case <-s.quit:
		return host.ErrStopped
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
