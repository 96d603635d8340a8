package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/vfs"
)

const (
	// followerWait is how long a leader that starts waits for a follower that it
	// knows, and unknownFollowerWait for any if it knows of none. Followers call every second.
	followerWait        = 5 * time.Second
	unknownFollowerWait = maxRedial + maxRedial/2
	// The pause after a repair that fails doubles between these. Each try copies files, and may close the clients.
	minRepairPause = time.Minute
	maxRepairPause = 6 * time.Hour

	// floorStep is more offsets than a queue can have used.
	floorStep = 1 << 40
	maxFloor  = 1 << 52
	// lostIDs is more IDs than definitions that were rolled back can have used, and
	// blankIDs more than a whole cluster can.
	lostIDs  = 1 << 20
	blankIDs = 1 << 40

	loanFolder = "mending"
)

// RepairerOptions configure a Repairer.
type RepairerOptions struct {
	FS     vfs.FS
	Dir    string
	Logger *slog.Logger
	// Wait, if not zero, is how long a start waits for followers.
	Wait time.Duration
}

// Repairer gets back from the followers what a leader has lost. It outlives the
// brokers and the [Leader] values of one term. For each opening of the broker call
// Await, and then Resume or, once the broker is closed, Apply.
type Repairer struct {
	RepairerOptions
	// comparisonLock is held through the comparison with one follower.
	comparisonLock chan struct{}
	// changed wakes Await.
	changed chan struct{}

	mu    sync.Mutex
	known *knownFollowers
	// due is closed once plan is set.
	due  chan struct{}
	plan *plan
	// comparing counts the followers that are being compared, or wait for their turn.
	comparing int
	// replaced holds the queues that were set aside, or could not be.
	replaced map[uint64]bool
	// failures are by node, until it is admitted.
	failures map[string]failure
}

// failure is why the leader could not take back what a follower has.
type failure struct {
	err   error
	at    time.Time
	pause time.Duration
}

// noteFailure needs mu.
func (m *Repairer) noteFailure(node string, err error) {
	pause := min(max(2*m.failures[node].pause, minRepairPause), maxRepairPause)
	if len(m.failures) > maxFollowers {
		clear(m.failures)
	}
	m.failures[node] = failure{err, time.Now(), pause}
}

// plan is what a comparison has found to repair.
type plan struct {
	follower greeting
	// definitions come first and alone, since they say which queues there are.
	definitions *merger
	// adopt says that the leader becomes that of the follower's cluster.
	adopt bool
	// unopened are the queues to replace.
	unopened []uint64
	loans    map[uint64]*queue.Loan
}

// Start says how a node comes to lead.
type Start struct {
	// Cold says that the process has neither led nor been in sync yet, so that the
	// folder may have lost anything without a sign.
	Cold bool
	// Elected says that etcd chose it, with the other nodes that are InSync.
	Elected bool
	InSync  []string
	// Forced says that an operator has overruled etcd.
	Forced bool
}

// NewRepairer reads what a folder knows of its followers. Call it before a broker opens the folder.
func NewRepairer(options RepairerOptions, s *FolderState, start Start) *Repairer {
	m := &Repairer{
		RepairerOptions: options, comparisonLock: make(chan struct{}, 1), changed: make(chan struct{}, 1),
		due: make(chan struct{}), replaced: make(map[uint64]bool), failures: make(map[string]failure),
	}
	var err error
	if m.known, err = readFollowers(m.FS, m.Dir); err != nil {
		m.Logger.Warn("ignoring the list of followers", "file", filepath.Join(m.Dir, followersFile), "error", err)
	}
	blank := !start.Elected && s.Cluster == "" && (s.undefined || m.known.hadFollowers())
	switch {
	case s.Following, start.Forced, m.known == nil && start.Elected:
		m.known = &knownFollowers{Nodes: make(map[string]*knownFollower)}
	case m.known == nil:
		m.known = &knownFollowers{Nodes: map[string]*knownFollower{anyFollower: {}}}
	}
	m.known.Blank = m.known.Blank && !start.Elected || blank
	if start.Cold && !start.Forced {
		m.awaitAll(s.baseline(), start.InSync, blank)
	}
	// The baseline must outlive whatever this start does to the definitions.
	if m.known.any(isAwaited) && !s.layout.HasForeignClock() {
		m.save()
	}
	m.removeLoans()
	if err := s.restoreAsideFolders(); err != nil {
		m.Logger.Warn("could not return a queue's folder that was set aside", "error", err)
	}
	return m
}

func (m *Repairer) awaitAll(found *baseline, inSync []string, blank bool) {
	for _, node := range inSync {
		m.known.Nodes[node] = cmp.Or(m.known.Nodes[node], new(knownFollower))
	}
	for _, f := range m.known.Nodes {
		if blank || found.Damaged || f.Start != nil && found.Sequence < f.Start.Sequence {
			f.Away, f.Start = false, found
		}
		if !f.Away {
			f.Awaited, f.Start = true, cmp.Or(f.Start, found)
		}
	}
}

func (m *Repairer) loanDir() string { return filepath.Join(m.Dir, loanFolder) }

func (m *Repairer) removeLoans() {
	if err := vfs.RemoveTree(m.FS, m.loanDir()); err != nil {
		m.Logger.Warn("could not remove what was copied from a follower", "error", err)
	}
}

// save only warns, since a full disk must not stop a start. The caller holds mu.
func (m *Repairer) save() {
	if err := m.known.write(m.FS, m.Dir); err != nil {
		m.Logger.Warn("cannot save the list of followers", "error", err)
	}
}

// Due is closed when a follower has what the leader lacks. The broker is then to be closed, for Apply.
func (m *Repairer) Due() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.due
}

// Await gives the followers that may know more a moment to call, and then as long as
// their comparisons take. It reports whether a repair is due.
func (m *Repairer) Await(ctx context.Context) (due bool) {
	m.mu.Lock()
	patience := followerWait
	if m.known.Nodes[anyFollower] != nil {
		patience = unknownFollowerWait
	}
	m.mu.Unlock()
	timeout := time.After(cmp.Or(m.Wait, patience))
	for {
		m.mu.Lock()
		due, over := m.plan != nil, !m.known.any(isAwaited) || timeout == nil && m.comparing == 0
		for _, f := range m.known.Nodes {
			f.Away = f.Away || f.Awaited && over && !due
		}
		m.mu.Unlock()
		if due || over {
			return due
		}
		select {
		case <-m.changed:
		case <-timeout:
			timeout = nil
		case <-ctx.Done():
			return false
		}
	}
}

// Resume starts a paused broker. If followers have not called, it first makes room for
// whatever they may bring back, so that no offset or ID names two things.
func (m *Repairer) Resume(b *broker.Broker) {
	m.mu.Lock()
	k := m.known
	var missed, skipOffsets bool
	for node, f := range k.Nodes {
		if f.Awaited && node != anyFollower {
			m.Logger.Warn("starting without having compared the data folder with a follower's", "follower", cmp.Or(f.Name, node))
			skipOffsets = true
		}
		missed = missed || f.Awaited
		f.Awaited = false
	}
	if skipOffsets {
		k.Floor, k.FloorID = min(k.Floor+floorStep, maxFloor), b.SkipIDs(0)
	}
	floor, floorID, away, blank := k.Floor, k.FloorID, k.any(isAway), k.Blank
	m.mu.Unlock()

	var err error
	if away && floor > 0 {
		err = b.SkipLost(floorID, floor, skipOffsets)
	}
	if missed {
		b.SkipIDs(lostIDs)
		if blank {
			b.SkipIDs(blankIDs + rand.Uint64N(blankIDs))
		}
		err = errors.Join(err, b.PutSetting(identityKey, b.Setting(identityKey))) // it records the skip
	}
	if err != nil {
		m.Logger.Warn("could not record the offsets that are skipped", "error", err)
	}
	m.mu.Lock()
	m.save()
	m.mu.Unlock()
	b.Resume()
}

// Apply carries out the repair that is due, on a folder that is not in use. It calls open
// for a paused broker. After a failure the follower keeps what it has, and is refused for a while.
func (m *Repairer) Apply(open func() (*broker.Broker, error)) {
	m.mu.Lock()
	p := m.plan
	// The next opening waits for the follower, which may have more to give.
	f := m.known.find(p.follower.Node)
	delete(m.known.Nodes, anyFollower)
	f.Name, f.Awaited, m.known.Nodes[p.follower.Node] = p.follower.Name, true, f
	m.save()
	m.mu.Unlock()

	var err error
	if p.definitions != nil {
		err = m.applyDefinitions(p)
	} else {
		err = m.applyLoans(p, open)
	}
	m.removeLoans()

	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		f.Start, m.known.Blank = nil, false
	} else {
		m.Logger.Error("could not mend the data folder from a follower, which keeps its copy", "follower", p.follower.Name, "error", err)
		m.noteFailure(p.follower.Node, fmt.Errorf("%w: %w", errCannotRepair, err))
	}
	m.plan, m.due = nil, make(chan struct{})
	m.save()
}

func (m *Repairer) applyDefinitions(p *plan) error {
	s, err := Inspect(m.FS, m.Dir)
	if err != nil {
		return err
	}
	// Clients may have changed them since the comparison.
	changes, renamed := p.definitions.changes(maps.Collect(s.definitions.All()))
	count := len(changes)
	if p.adopt {
		s.Cluster, s.Epoch, s.Since = p.follower.Cluster, p.follower.Epoch, p.follower.Epoch
		changes = append(changes, definitions.Change{Key: identityKey, Value: s.encode()})
	}
	s.definitions.SkipTo(p.follower.Sequence + lostIDs)
	if err := s.definitions.PutAll(changes); err != nil {
		return err
	}
	m.Logger.Warn("restored definitions from a follower", "follower", p.follower.Name, "count", count)
	for _, name := range renamed {
		m.Logger.Error("a lost queue was declared again, so the follower's is back under another name", "queue", name)
	}
	return s.restoreAsideFolders()
}

// restoreAsideFolders is for the queues whose folders were set aside while their definitions were lost.
func (s *FolderState) restoreAsideFolders() error {
	aside, err := s.layout.QueuesAside()
	if len(aside) == 0 {
		return err
	}
	for key, value := range s.definitions.All() {
		if id, isQueue := schema.DefinedQueue(key, value); isQueue && slices.Contains(aside, id) {
			err = errors.Join(err, s.layout.BringBack(id))
		}
	}
	return err
}

func (m *Repairer) applyLoans(p *plan, open func() (*broker.Broker, error)) error {
	if len(p.unopened) > 0 {
		return m.replace(p.unopened, open)
	}
	return m.restore(p.loans, "follower", p.follower.Name, open)
}

func (m *Repairer) restore(loans map[uint64]*queue.Loan, sourceKind, source string, open func() (*broker.Broker, error)) error {
	b, err := open()
	if err != nil {
		return err
	}
	for _, q := range b.StoredQueues() {
		if loan := loans[q.ID()]; loan != nil {
			count, restoreErr := q.Restore(loan)
			err = errors.Join(err, restoreErr)
			if count > 0 || restoreErr == nil {
				m.Logger.Warn("mended a queue", "queue", q.Name(), "messages", count, sourceKind, source)
			}
		}
	}
	return errors.Join(err, b.Close())
}

// replace empties queues that cannot be opened, for the follower to fill. What can be
// read of their folders goes back in first, since it may be newer.
func (m *Repairer) replace(ids []uint64, open func() (*broker.Broker, error)) error {
	m.mu.Lock()
	wanted := make(map[uint64]bool)
	for _, id := range ids {
		m.replaced[id], wanted[id] = true, true
	}
	m.mu.Unlock()
	b, err := open()
	if err != nil {
		return err
	}
	remains := make(map[uint64]*queue.Loan)
	for _, q := range b.Unopened() {
		if !wanted[q.ID()] || !q.Replaceable() {
			continue
		}
		if aside, err := q.SetAside(); err != nil {
			m.Logger.Error("could not move aside a queue that cannot be opened", "queue", q.Name(), "error", err)
		} else {
			m.Logger.Warn("replacing a queue that cannot be opened by the follower's", "queue", q.Name(), "kept", aside)
			remains[q.ID()] = &queue.Loan{Dir: aside, Whole: true, Bookmarks: true}
		}
	}
	if err := b.Close(); err != nil {
		return err
	}
	if err := m.restore(remains, "source", "its old folder", open); err != nil {
		m.Logger.Warn("could not read all of a folder that was set aside", "error", err)
	}
	return nil
}
