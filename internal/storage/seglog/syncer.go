package seglog

import (
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/storage/vfs"
)

// quickSync is how long a sync may take for the waking of threads to matter beside it.
const quickSync = time.Millisecond

// syncer makes written bytes durable in rounds. Whatever is written during one
// round is covered by the next, which is what makes a group commit.
type syncer struct {
	fs       vfs.FS
	interval time.Duration
	onSync   func(time.Duration)
	kick     chan struct{}
	timer    *time.Timer
	quit     chan struct{}
	// running counts the syncer's goroutine and those that clean up after a failed sync.
	running sync.WaitGroup
	// quick says that the last round took less than quickSync.
	quick atomic.Bool

	// turn is held through a round, and guards its scratch space.
	turn  sync.Mutex
	round []*Commit
	files []vfs.File

	mu sync.Mutex
	// pending holds the commits that no round has taken: one for each dirty log.
	pending  []*Commit
	timerSet bool
}

// startSyncer starts the goroutine that stop ends.
func startSyncer(fsys vfs.FS, interval time.Duration, onSync func(time.Duration)) *syncer {
	s := &syncer{
		fs: fsys, interval: interval, onSync: onSync,
		kick: make(chan struct{}, 1), timer: time.NewTimer(interval), quit: make(chan struct{}),
	}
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
	if !c.urgent.Swap(true) {
		s.startRound()
	}
}

func (s *syncer) startRound() {
	select {
	case s.kick <- struct{}{}:
	default:
	}
}

// waitBelow returns once fewer than limit logs wait for a round. It keeps the
// dirty files, which cannot be closed, within bounds.
func (s *syncer) waitBelow(limit int) {
	s.mu.Lock()
	if len(s.pending) < limit {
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
	round, files := s.take(s.round, intervalOver), s.files
	begun := round[:0]
	for _, c := range round {
		if c.log.beginSync(c) {
			c.log.awaitCopies(c)
			begun, files = append(begun, c), append(files, c.file.File)
		}
	}
	if len(begun) > 0 {
		started := time.Now()
		errs := s.fs.SyncFiles(files)
		took := time.Since(started)
		s.quick.Store(took < quickSync)
		if s.onSync != nil {
			s.onSync(took)
		}
		for i, err := range errs {
			begun[i].log.endSync(begun[i], err)
		}
	}
	clear(round)
	clear(files)
	s.round, s.files = round[:0], files[:0]
}

// take moves the urgent commits, or all when the interval is over, to round.
// Leaving the others spares flash that nobody is waiting for.
func (s *syncer) take(round []*Commit, intervalOver bool) []*Commit {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := s.pending[:0]
	for _, c := range s.pending {
		if intervalOver || c.urgent.Load() {
			round = append(round, c)
		} else {
			left = append(left, c)
		}
	}
	clear(s.pending[len(left):])
	s.pending = left
	s.timerSet = s.timerSet && !intervalOver
	return round
}
