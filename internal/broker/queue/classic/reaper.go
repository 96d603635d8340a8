package classic

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker/args"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
	"runnel/internal/throttle"
)

const (
	// headCheckDelay gathers the changes of a busy queue into one look at its head.
	headCheckDelay = 5 * time.Millisecond
	never          = time.Duration(math.MaxInt64)
)

// reaper expires a classic queue's messages and dead-letters them. It has a
// goroutine only while there is such work. store.mu guards it.
type reaper struct {
	deadLetters
	holdLog, loopLog, unroutableLog throttle.Throttle
	// deleted says that the queue is deleted, and lasts only for its dead letters.
	deleted atomic.Bool
	// abandoned is closed when even those are to go.
	abandoned chan struct{}

	// expiring says that some message may have a time to live.
	expiring bool
	// checkedHeads has the first ready message of each lane, as of the timer's last setting.
	checkedHeads [2]int64
	timer        *time.Timer
	timerDue     time.Time // zero while the timer is not set

	wanted, working, stopped bool
	worker                   sync.WaitGroup
}

// deadLetter ends messages that are not ready: by way of the dead-letter exchange if
// there is one. The caller holds mu.
func (s *store) deadLetter(ids ranges.Range, reason message.Reason) {
	if !s.env.Settings().DeadExchange.Given || s.deleted.Load() {
		s.finish(ids)
		return
	}
	s.addDead(ids, reason)
	if s.acks != nil {
		s.unlogged.dead[reason].Add(ids)
	}
	s.wakeReaper()
}

// timeLeft returns how long a message has to live. Like age, it goes by the run clock.
func (s *store) timeLeft(entry *seglog.Entry) time.Duration {
	ttl := s.env.Settings().MessageTTLMillis
	if own := message.TTLMillis(entry.Header); own != args.Unset && (ttl == args.Unset || own < ttl) {
		ttl = own
	}
	switch ttl {
	case args.Unset:
		return never
	case 0:
		return 0
	}
	return time.Duration(min(entry.Stamp-s.env.Clock.Cutoff(time.Duration(ttl)*time.Millisecond), message.MaxTTLMillis)) * time.Millisecond
}

// watchHead has a new first message looked at. As in RabbitMQ, a message
// expires only once it is first. The caller holds mu.
func (s *store) watchHead() {
	switch {
	case !s.expiring || s.ready.Len() == 0:
	case s.env.Settings().MessageTTLMillis == 0:
		for s.ready.Len() > 0 {
			ids := s.ready.First()
			s.unready(ids)
			s.deadLetter(ids, message.Expired)
		}
	case s.laneFront(0).From != s.checkedHeads[0], s.laneFront(1).From != s.checkedHeads[1]:
		s.reapAfter(headCheckDelay)
	}
}

// laneFront returns the first run of ready messages in a lane, which may be empty. Only
// a quorum queue has the second lane, since either of its priorities may go next.
func (s *store) laneFront(lane int) ranges.Range {
	switch {
	case lane == 0:
		return s.ready.First()
	case s.hasHighLevel:
		return s.ready.FirstFrom(queue.IDOf(settings.HighLevel, 0))
	}
	return ranges.Range{}
}

// reapAfter sets the timer, unless it is due sooner. The caller holds mu.
func (s *store) reapAfter(wait time.Duration) {
	due := time.Now().Add(wait)
	if s.stopped || !s.timerDue.IsZero() && s.timerDue.Before(due) {
		return
	}
	s.timerDue = due
	if s.timer != nil {
		s.timer.Reset(wait)
		return
	}
	s.timer = time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.timerDue = time.Time{}
		s.wakeReaper()
	})
}

// wakeReaper starts the goroutine that Stop waits for. The caller holds mu.
func (s *store) wakeReaper() {
	s.wanted = true
	if s.working || s.stopped {
		return
	}
	s.working = true
	s.worker.Go(func() {
		for s.takeWork() {
			s.reap()
		}
	})
}

// takeWork reports whether the reaper has been woken since the last call. If not, its goroutine must end.
func (s *store) takeWork() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.working, s.wanted = s.wanted && !s.stopped, false
	return s.working
}

// resumeReaping is the tick's part: it retries dead letters that were held up.
func (s *store) resumeReaping() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dead.count() > 0 {
		s.retryAll()
		s.wakeReaper()
	}
}

func (s *store) reap() {
	reader := queue.Cursor{Levels: s}
	defer reader.Close()
	if s.delays != nil {
		s.release(&reader)
		return
	}
	s.expireHeads(&reader)
	for !s.isStopped() && s.deadLetterSome(&reader) {
	}
	s.logFinished()
}

func (s *store) expireHeads(reader *queue.Cursor) {
	for more := true; more; {
		more = s.expireHead(reader, 0)
		more = s.expireHead(reader, 1) || more
	}
}

// expireHead ends the expired messages at the front of a lane, and reports whether to look again.
func (s *store) expireHead(reader *queue.Cursor, lane int) bool {
	s.mu.Lock()
	front := s.laneFront(lane)
	if !s.expiring || s.stopped || front.Len() == 0 {
		s.checkedHeads[lane] = 0
		s.mu.Unlock()
		return false
	}
	front.To = min(front.To, front.From+queue.MaxScanned)
	s.mu.Unlock()

	// A message that is gone counts as expired, and dead-lettering finds it so.
	id, wait := front.From, time.Duration(0)
	expired := span{Range: ranges.Range{From: id, To: id}}
	for id < front.To && wait <= 0 {
		entry, next, err := reader.Fetch(id)
		if err != nil {
			s.env.ReportFailure("read messages", err)
			wait = queue.RetryDelay
		} else if entry != nil {
			wait = s.timeLeft(entry)
		}
		if wait <= 0 {
			if entry != nil && id == expired.To {
				expired.To, expired.bytes = next, expired.bytes+int64(entry.BodyBytes)
			}
			id = min(next, front.To)
		}
	}
	reader.Release()

	s.mu.Lock()
	defer s.mu.Unlock()
	// Consumers may have taken some of them meanwhile.
	for ids := s.ready.FirstFrom(front.From); ids.Len() > 0 && ids.From < id; ids = s.ready.FirstFrom(front.From) {
		ids.To = min(ids.To, id)
		s.unready(ids)
		if s.sizes != nil {
			s.sizes.learn(expired)
		}
		s.deadLetter(ids, message.Expired)
	}
	if wait <= 0 {
		return true
	}
	s.checkedHeads[lane] = id
	if wait != never {
		s.reapAfter(wait)
	}
	s.watchHead()
	return false
}

func (s *store) Stop() {
	s.mu.Lock()
	s.stopped = true
	if s.timer != nil {
		s.timer.Stop()
	}
	s.mu.Unlock()
	s.worker.Wait()
	if !s.env.Stored() {
		s.flushDeadLetters()
	}
}

func (s *store) isStopped() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopped
}

// flushDeadLetters gives one last try to those that no later start would find.
func (s *store) flushDeadLetters() {
	select {
	case <-s.abandoned:
		return
	default:
	}
	s.mu.Lock()
	s.retryAll()
	s.mu.Unlock()
	reader := queue.Cursor{Levels: s}
	defer reader.Close()
	for s.deadLetterSome(&reader) {
	}
}

func (s *store) Unsent() queue.UnsentDeadLetters {
	s.mu.Lock()
	defer s.mu.Unlock()
	unsent := queue.UnsentDeadLetters{Count: s.dead.count(), Obstacle: s.obstacle()}
	if unsent.Count > 0 && unsent.Obstacle == "" {
		unsent.Obstacle = s.env.Disk.HoldReason()
	}
	return unsent
}

// ExpireOverdue does not wait for the reaper, which may itself be waiting for a follower.
func (s *store) ExpireOverdue() {
	if !s.env.Settings().DeadExchange.Given {
		return
	}
	reader := queue.Cursor{Levels: s}
	defer reader.Close()
	s.expireHeads(&reader)
}

func (s *store) SaveUnsent() error {
	if err := s.syncAcks(); err != nil {
		return err
	}
	return s.env.AwaitCopies()
}

func (s *store) KeepOnlyUnsent() {
	s.deleted.Store(true)
	s.finishReady()
	s.env.ReportFailure("free finished segments", s.dropFinished(true))
	s.env.TickSoon()
}

func (s *store) Abandon() { close(s.abandoned) }
