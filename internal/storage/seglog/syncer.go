package seglog

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

// quickSync is how long a sync may take for the waking of threads to matter beside it.
const quickSync = time.Millisecond

// syncer makes written bytes durable in rounds. Whatever is written during one
// round is covered by the next, which is what makes a group commit.
type syncer struct {
	interval time.Duration
	kick     chan struct{}
	timer    *time.Timer
	quit     chan struct{}
	// running counts the syncer's goroutine and those that clean up after a failed sync.
	running sync.WaitGroup
	// quick says that the last round took less than quickSync.
	quick atomic.Bool
	// heldFiles counts the pending commits that hold their file open, up to about maxHeldFiles.
	heldFiles    atomic.Int64
	maxHeldFiles int64

	// turn is held through a round, and guards its scratch space.
	turn  sync.Mutex
	taken []*Commit
	round round

	mu sync.Mutex
	// pending holds the commits that no round has taken: one for each dirty log.
	pending  []*Commit
	timerSet bool
}

// startSyncer starts the goroutine that stop ends.
func startSyncer(options *Options) *syncer {
	interval, onSync := cmp.Or(options.SyncInterval, defaultSyncInterval), options.OnSync
	// Half, since one round's files are still open while the next one's gather.
	maxFiles := max(options.MaxOpenFiles/2, 1)
	s := &syncer{
		interval: interval, maxHeldFiles: int64(maxFiles),
		kick: make(chan struct{}, 1), timer: time.NewTimer(interval), quit: make(chan struct{}),
	}
	s.round = round{fs: options.FS, commits: options.CommitLog, maxFiles: maxFiles, observe: func(took time.Duration) {
		s.quick.Store(took < quickSync)
		if onSync != nil {
			onSync(took)
		}
	}}
	s.timer.Stop()
	s.running.Go(s.run)
	return s
}

func (s *syncer) stop() {
	close(s.quit)
	s.turn.Lock()
	s.quick.Store(false) // no caller begins another round
	s.turn.Unlock()
	s.running.Wait()
}

// schedule has a commit synced within the interval.
func (s *syncer) schedule(c *Commit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, c)
	if !s.timerSet {
		s.timerSet = true
		s.timer.Reset(s.interval)
	}
}

// hurry has a scheduled commit synced in the next round, and starts that round.
func (s *syncer) hurry(c *Commit) {
	c.urgent.Store(true)
	if !c.hurried.Swap(true) {
		s.startRound()
	}
}

func (s *syncer) startRound() {
	select {
	case s.kick <- struct{}{}:
	default:
	}
}

// shouldHoldFile reports whether a small commit keeps its file open. With a commit log
// only some do, so that any number of logs can share a round and leave room for large ones.
func (s *syncer) shouldHoldFile() bool {
	return s.heldFiles.Load() < s.maxHeldFiles/2 || !s.round.commits.Started()
}

// noteTaken says that a commit is pending no longer. The caller holds Log.mu.
func (s *syncer) noteTaken(c *Commit) {
	if c.file != nil {
		s.heldFiles.Add(-1)
	}
}

// waitForDescriptor keeps the files that pending commits hold open within bounds.
func (s *syncer) waitForDescriptor() {
	if s.heldFiles.Load() < s.maxHeldFiles {
		return
	}
	s.mu.Lock()
	if len(s.pending) == 0 {
		s.mu.Unlock()
		return
	}
	last := s.pending[len(s.pending)-1]
	for _, c := range s.pending {
		c.urgent.Store(true)
	}
	s.mu.Unlock()
	s.startRound()
	last.waitForOwnSync()
}

func (s *syncer) run() {
	for {
		intervalOver := false
		select {
		case <-s.kick:
		case <-s.timer.C:
			intervalOver = true
		case <-s.quit:
			return
		}
		s.turn.Lock()
		s.syncRound(intervalOver)
		s.turn.Unlock()
	}
}

// syncHere has the caller run the round for a scheduled commit, unless one is
// under way or the disk is slow.
func (s *syncer) syncHere(c *Commit) {
	if !s.turn.TryLock() {
		return
	}
	defer s.turn.Unlock()
	if s.quick.Load() {
		c.urgent.Store(true)
		s.syncRound(false)
	}
}

// syncRound needs turn held.
func (s *syncer) syncRound(intervalOver bool) {
	taken := s.take(s.taken, intervalOver)
	begun := taken[:0]
	for _, c := range taken {
		if c.log.beginSync(c) {
			c.log.awaitCopies(c)
			begun = append(begun, c)
		}
	}
	if len(begun) > 0 {
		s.round.sync(begun)
	}
	clear(taken)
	s.taken = taken[:0]
}

// take moves the urgent commits, or all when the interval is over, to taken.
// Leaving the others spares flash that nobody is waiting for.
func (s *syncer) take(taken []*Commit, intervalOver bool) []*Commit {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := s.pending[:0]
	for _, c := range s.pending {
		if intervalOver || c.urgent.Load() {
			taken = append(taken, c)
		} else {
			left = append(left, c)
		}
	}
	clear(s.pending[len(left):])
	s.pending = left
	s.timerSet = s.timerSet && !intervalOver
	return taken
}
