package replica

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/storage/definitions"
)

const (
	// maxTracked bounds what is remembered for a slow follower. Past it, all is compared.
	maxTracked = 4096
	// leaseRetry is how soon confirms are tried again while the lease is in doubt.
	leaseRetry = 20 * time.Millisecond
	// drainTimeout is how long a leader that stops waits for its last changes to be copied.
	drainTimeout = time.Second
)

// Term is a leader's term of election.
type Term interface {
	// Valid reports whether the node is certain to be the leader still.
	Valid() bool
	// SetInSync stores which nodes have every confirmed message. It fails only if the term is over.
	SetInSync(ctx context.Context, nodeIDs []string) error
}

// LeaderOptions configure a Leader.
type LeaderOptions struct {
	Name string
	// MinCopies counts the leader.
	MinCopies int
	Logger    *slog.Logger
	// Term is nil without elections. Its stored set of nodes in sync must be empty.
	Term Term
	// Repairer compares each follower before it is sent anything.
	Repairer *Repairer
}

// Leader is a broker's [broker.Replicator]. It is safe for concurrent use.
type Leader struct {
	LeaderOptions
	// These are set by Start.
	broker   *broker.Broker
	identity Identity
	// unopened are the queues that the broker could not open, and so cannot copy.
	unopened []*broker.Queue
	// lifetime ends with Close, which waits for running.
	lifetime context.Context
	end      context.CancelFunc
	running  sync.WaitGroup
	// inSyncChanged wakes keepInSyncSet.
	inSyncChanged chan struct{}

	mu sync.Mutex
	// ticket is the latest taken, and allTicket the latest that wants more than messages synced.
	ticket, allTicket uint64
	waiters           []waiter
	retrying          bool
	// written counts the bytes of all changes.
	written     int64
	definitions map[string][]byte
	sequence    uint64
	// peers holds the latest session of each follower, ended ones too.
	peers  []*peer
	closed bool
	// losses counts the calls of Damaged.
	losses uint64
}

type waiter struct {
	ticket uint64
	// messages says that min_copies applies.
	messages bool
	copied   func(error)
}

// NewLeader returns the replicator for a broker that is about to be opened.
func NewLeader(options LeaderOptions) *Leader {
	l := &Leader{LeaderOptions: options, definitions: make(map[string][]byte), inSyncChanged: make(chan struct{}, 1)}
	l.lifetime, l.end = context.WithCancel(context.Background())
	return l
}

// Start makes the leader ready for followers, and blocks publishers if it needs some.
func (l *Leader) Start(b *broker.Broker, identity Identity) {
	l.broker, l.identity, l.unopened = b, identity, b.Unopened()
	l.holdPublishers(0)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.running.Go(l.keepInSyncSet)
	}
}

// Drain gives the followers a moment to copy the last changes of a broker that is stopping.
func (l *Leader) Drain() {
	copied := make(chan error, 1)
	l.await(false, func(err error) { copied <- err })
	select {
	case <-copied:
	case <-time.After(drainTimeout):
	}
}

// Close fails all that waits for copies, now or later, and ends the links. The
// stored set of nodes in sync stays as it is. Call it before closing the broker.
func (l *Leader) Close() {
	l.mu.Lock()
	waiters := l.waiters
	l.closed, l.waiters = true, nil
	l.mu.Unlock()
	l.end()
	for _, w := range waiters {
		w.copied(errs.ErrNotLeading)
	}
	l.running.Wait()
}

// Closed is closed by Close.
func (l *Leader) Closed() <-chan struct{} { return l.lifetime.Done() }

// Changed implements [broker.Replicator].
func (l *Leader) Changed(q *broker.Queue, bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.written += bytes
	for _, p := range l.peers {
		p.noteChange()
		if p.ended == nil && !p.allQueues {
			p.queues[q] = struct{}{}
			p.allQueues = len(p.queues) > maxTracked
		}
	}
}

// Damaged implements [broker.Replicator]. It ends the links, so that each follower is
// compared anew before it hears what became of the lost messages.
func (l *Leader) Damaged() {
	l.mu.Lock()
	l.losses++
	peers := slices.Clone(l.peers)
	l.mu.Unlock()
	for _, p := range peers {
		p.link.Close()
	}
}

func (l *Leader) definitionsNow() map[string][]byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.definitions)
}

// Redefined implements [broker.Replicator].
func (l *Leader) Redefined(changes []definitions.Change, sequence uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sequence = sequence
	for _, change := range changes {
		if change.Deleted {
			delete(l.definitions, change.Key)
		} else {
			l.definitions[change.Key] = change.Value
		}
		for _, p := range l.peers {
			p.noteChange()
			if p.ended == nil && !p.allKeys {
				p.keys[change.Key] = struct{}{}
				p.allKeys = len(p.keys) > maxTracked
			}
		}
	}
}

// AwaitMessages implements [broker.Replicator].
func (l *Leader) AwaitMessages(copied func(error)) { l.await(true, copied) }

// AwaitAll implements [broker.Replicator].
func (l *Leader) AwaitAll() error {
	copied := make(chan error, 1)
	l.await(false, func(err error) { copied <- err })
	return <-copied
}

func (l *Leader) await(messages bool, copied func(error)) {
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		copied(errs.ErrNotLeading)
		return
	}
	l.ticket++
	if !messages {
		l.allTicket = l.ticket
	}
	l.waiters = append(l.waiters, waiter{l.ticket, messages, copied})
	for _, p := range l.peers {
		if p.awaited {
			wake(p.urgent)
		}
	}
	l.releaseAndUnlock()
}

func wake(sleeper chan<- struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}

// releaseAndUnlock lets go the waiters whose changes are copied.
func (l *Leader) releaseAndUnlock() {
	copied, copies := uint64(math.MaxUint64), 1
	for _, p := range l.peers {
		if p.awaited {
			copied = min(copied, p.answered)
		}
		if p.inSync {
			copies++
		}
	}
	var released []waiter
	if len(l.waiters) > 0 && l.mayConfirm() {
		l.waiters = slices.DeleteFunc(l.waiters, func(w waiter) bool {
			done := w.ticket <= copied && (!w.messages || copies >= l.MinCopies)
			if done {
				released = append(released, w)
			}
			return done
		})
	}
	l.mu.Unlock()
	for _, w := range released {
		w.copied(nil)
	}
}

// mayConfirm reports whether the lease holds. If not it has the waiters looked at
// again, since the lease may yet be renewed. The caller holds mu.
func (l *Leader) mayConfirm() bool {
	if l.Term == nil || l.Term.Valid() {
		return true
	}
	if !l.retrying {
		l.retrying = true
		time.AfterFunc(leaseRetry, func() {
			l.mu.Lock()
			l.retrying = false
			l.releaseAndUnlock()
		})
	}
	return false
}

// takeRound returns what a follower lacks, and notes the barrier that will end it.
func (l *Leader) takeRound(p *peer) (r round, flags uint64) {
	queues := make(map[*broker.Queue]struct{})
	l.mu.Lock()
	defer l.mu.Unlock()
	// The list comes before the definitions, so that they cover it.
	for p.allQueues {
		p.allQueues = false
		clear(p.queues)
		l.mu.Unlock()
		for _, q := range l.broker.StoredQueues() {
			queues[q] = struct{}{}
		}
		l.mu.Lock()
	}
	maps.Copy(queues, p.queues)
	r = round{queues: slices.Collect(maps.Keys(queues)), sequence: l.sequence, whole: p.allKeys}
	keys := maps.Keys(p.keys)
	if r.whole {
		keys = maps.Keys(l.definitions)
	}
	for key := range keys {
		value, present := l.definitions[key]
		r.defined = append(r.defined, definitions.Change{Key: key, Value: value, Deleted: !present})
	}
	clear(p.queues)
	clear(p.keys)
	flags = flagIf(l.ticket > p.asked, syncMessages) | flagIf(l.allTicket > p.asked || r.whole, syncAll) | flagIf(p.inSync, followerInSync)
	p.unanswered = append(p.unanswered, barrier{ticket: l.ticket, written: l.written, takenAt: time.Now(), changedAt: p.changedAt})
	p.asked, p.allKeys, p.changedAt = l.ticket, false, time.Time{}
	return r, flags
}
