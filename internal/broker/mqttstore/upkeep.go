package mqttstore

import (
	"cmp"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
	"runnel/internal/throttle"
)

const (
	// A checkpoint is due once the journal has grown by minJournalBytes and twice the last one's size, or
	// the messages by minMatchedBytes and eight times that size. These bound the work of a start.
	minJournalBytes, minMatchedBytes = 1 << 20, 32 << 20
	// expiryInterval is the least time between two looks at all absent sessions.
	expiryInterval = 250 * time.Millisecond
)

// upkeep is the state of the work that keeps both logs short. It belongs to runUpkeep, but for what is atomic.
type upkeep struct {
	// checkpointBytes is the size of the last checkpoint, and checkpointFailures the journal's failures before it.
	checkpointBytes, checkpointFailures int64
	examined                            examination
	// unmatched is the offsets that the recovery had to match again. It never changes.
	unmatched ranges.Set
	// trimmedStart is where the log of messages began at the last trim.
	trimmedStart atomic.Int64
	// carried has the offsets of copies, from before they are made until the journal knows of them, and is else nil.
	// Every segment stays while any of those is wanted.
	carried atomic.Pointer[ranges.Range]
	// obsoleteBelow is where the last checkpoint began, until what came before is dropped.
	obsoleteBelow int64
	dropLog       throttle.Throttle
}

// runTimers sends wills and ends sessions when their time has come.
func (s *Store) runTimers() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var expiredAt time.Time
	for {
		select {
		case <-timer.C:
		case <-s.timersDue:
		case <-s.quit:
			return
		}
		next := s.wills.SendDue()
		if time.Since(expiredAt) < expiryInterval {
			next = min(next, expiryInterval)
		} else {
			next, expiredAt = min(next, s.expireSessions()), time.Now()
		}
		if next != math.MaxInt64 {
			timer.Reset(min(next, host.MaxTimerWait))
		}
	}
}

// expireSessions returns how long it is until the next is due.
func (s *Store) expireSessions() time.Duration {
	next := time.Duration(math.MaxInt64)
	var bookmarks []bookmark
	s.mu.Lock()
	for absent := range s.expiring {
		if left, _ := s.timeLeft(absent); left > 0 {
			next = min(next, time.Duration(left)*time.Millisecond)
		} else {
			s.env.Logger().Debug("an MQTT session has expired", "client_id", errs.Quote(absent.clientID))
			bookmarks = append(bookmarks, s.end(absent).bookmarks...)
		}
	}
	s.mu.Unlock()
	s.deleteBookmarks(bookmarks)
	return next
}

// runUpkeep works after each tick that follows a change.
func (s *Store) runUpkeep() {
	for {
		if s.journal.Settle(nil) {
			s.journal.Env.TickSoon()
		}
		if s.checkpointIsDue() {
			s.reportUpkeep("write a checkpoint of the MQTT sessions", s.checkpoint())
		}
		s.dropObsolete()
		if s.messages.log.Stats().Segments > minCarriedSegments {
			s.freeGroups()
		}
		if s.isHeld() {
			s.journal.Env.TickSoon()
		} else if held := s.trim(false); s.worthExamining(held) {
			s.reportUpkeep("carry the messages of absent sessions forward", s.carry(held))
		}
		select {
		case <-s.upkeepDue:
		case <-s.quit:
			return
		}
	}
}

// isHeld reports whether both logs are to keep all: a backup is reading them, or a
// follower may yet bring back sessions that damage has taken. A full disk overrules it.
func (s *Store) isHeld() bool { return s.journal.Keeper.Held() && !s.env.Disk.Full() }

func (s *Store) dropObsolete() {
	if u := &s.upkeep; u.obsoleteBelow > 0 && !s.isHeld() {
		s.reportUpkeep("drop the old records of MQTT sessions", s.journal.Log.DropBelow(u.obsoleteBelow))
		u.obsoleteBelow = 0
	}
}

func (s *Store) reportUpkeep(action string, err error) {
	if !errors.Is(err, host.ErrStopped) && !errors.Is(err, errs.ErrNotLeading) {
		s.journal.Env.ReportFailure(action, err)
	}
}

func (s *Store) checkpointIsDue() bool {
	u, j := &s.upkeep, &s.journal
	grown := j.WrittenBytes.Load() > u.checkpointBytes+max(min(minJournalBytes, s.env.Disk.SegmentSize()), 2*u.checkpointBytes) ||
		s.messages.appendedBytes.Load() > max(minMatchedBytes, 8*u.checkpointBytes)
	return j.Failures.Load() != u.checkpointFailures || u.carried.Load() != nil || grown && !s.isHeld()
}

// checkpoint writes all that is stored again, while clients go on, which makes all before it obsolete.
func (s *Store) checkpoint() error {
	u, j := &s.upkeep, &s.journal
	failures := j.Failures.Load()
	j.Log.Roll()
	from := j.Log.Stats().Next
	j.WrittenBytes.Store(0)
	s.messages.appendedBytes.Store(0)
	commit, err := s.wills.SaveAll()
	note := func(later *seglog.Commit, laterErr error) { commit, err = cmp.Or(later, commit), cmp.Or(err, laterErr) }
	for _, g := range s.messages.allGroups() {
		note(s.saveGroup(g, false))
	}
	for _, each := range s.allSessions() {
		each.mu.Lock()
		if each.stored && err == nil {
			each.savedAt = saveWhole
			note(s.save(each))
		}
		each.mu.Unlock()
	}
	if err := cmp.Or(err, j.Log.Sync(), s.await(commit)); err != nil {
		return err
	}
	j.Settle(nil)
	if j.Failures.Load() != failures {
		j.Env.TickSoon()
		return nil
	}
	u.checkpointBytes, u.checkpointFailures, u.obsoleteBelow = j.WrittenBytes.Load(), failures, from
	u.carried.Store(nil)
	return nil
}

// holding is the messages that are kept in the log.
type holding struct {
	// absent has the offsets that can be carried, and present the others.
	absent, present ranges.Set
	// messages is about how many the absent have.
	messages int64
	// segments counts the sealed ones that only the absent hold, and end is the offset after the last of those.
	segments, end int64
}

// hold finds what is kept. It first takes out of the backlogs what a full disk has dropped.
func (s *Store) hold() *holding {
	h, start := new(holding), s.messages.log.Stats().Start
	var dropped int64
	count := func(b *backlog.Backlog, absent bool) *ranges.Set {
		dropped += b.DropBetween(0, start)
		if !absent {
			return &h.present
		}
		h.messages += b.Count()
		return &h.absent
	}
	for _, g := range s.messages.allGroups() {
		g.backlog.Lock()
		g.backlog.AddOffsetsTo(count(&g.backlog, g.isIdle()))
		g.backlog.Unlock()
	}
	for _, each := range s.allSessions() {
		each.mu.Lock()
		each.backlog.Lock()
		offsets := count(&each.backlog, each.client.Load() == nil)
		each.backlog.Unlock()
		each.addOffsetsTo(offsets)
		each.mu.Unlock()
	}
	h.messages = min(h.messages, h.absent.Len())
	s.noteDropped(dropped)
	return h
}

func (s *Store) noteDropped(dropped int64) {
	// Otherwise they were delivered, and a power cut has taken the record of that.
	if s.env.Config.Storage.WhenFull != config.WhenFullDropOldest {
		return
	}
	total := s.env.Shares.NoRoom.Add(dropped)
	if dropped > 0 && s.upkeep.dropLog.Allow() {
		s.env.Logger().Warn("MQTT sessions have lost their oldest messages (storage.when_full)", "dropped", dropped, "so_far", total)
	}
}

// trim drops the segments that nobody wants, and with newestToo the one that is being written.
func (s *Store) trim(newestToo bool) *holding {
	d := &s.messages
	// Later messages may be on their way into backlogs.
	end, stats := d.dispatched.Load(), d.log.Stats()
	if !newestToo {
		end = min(end, d.log.NewestSegment())
	}
	if stats.Segments <= 1 && !newestToo && stats.Start == s.upkeep.trimmedStart.Load() {
		return new(holding)
	}
	s.upkeep.trimmedStart.Store(stats.Start)
	carried := s.upkeep.carried.Load()
	h := s.hold()
	if carried != s.upkeep.carried.Load() || carried != nil && (h.absent.HasAny(*carried) || h.present.HasAny(*carried)) {
		return new(holding)
	}
	d.queue.Env.ReportFailure("drop delivered messages", d.log.DropIf(func(first, next int64) bool {
		offsets := ranges.Range{From: first, To: next}
		switch {
		case next > end || h.present.HasAny(offsets):
			return false
		case h.absent.HasAny(offsets):
			h.segments, h.end = h.segments+1, next
			return false
		}
		return true
	}))
	return h
}

// mayWant returns those of some offsets that a follower should be asked for.
func (s *Store) mayWant(offsets *ranges.Set) ranges.Set {
	h := s.hold()
	h.present.Merge(&h.absent)
	h.present.Add(ranges.Range{From: s.messages.dispatched.Load(), To: queue.MaxOffset})
	// Whose a message was cannot be known if the recovery did not find it.
	h.present.Merge(&s.upkeep.unmatched)
	return offsets.Common(&h.present)
}
