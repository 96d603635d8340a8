package classic

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sort"
	"sync"
	"sync/atomic"
	"syscall"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/seglog"
)

// levels holds the logs of a queue's priorities. That of priority 0 is always open. Another
// is opened by its first message, and closed again if it is drained while memory is short.
// They change under store.appendMu.
type levels struct {
	open     atomic.Pointer[[]queue.Level]
	onDamage func(seglog.Damage)
	// shut says that the queue is closed.
	shut bool

	// closedMu is a leaf.
	closedMu sync.Mutex
	// closed is nil until a log that has files is closed. An open level's entry is zero.
	closed []queue.ClosedLevel
	// floor is where a log without files begins, if it is above 1.
	floor int64
}

func (l *levels) OpenLogs() []queue.Level { return *l.open.Load() }

func (l *levels) find(level int) (open []queue.Level, at int) {
	open = l.OpenLogs()
	return open, sort.Search(len(open), func(i int) bool { return open[i].Number >= level })
}

func (l *levels) Log(level int) *seglog.Log {
	if open, at := l.find(level); at < len(open) && open[at].Number == level {
		return open[at].Log
	}
	return nil
}

func (l *levels) Closed(level int) queue.ClosedLevel {
	l.closedMu.Lock()
	defer l.closedMu.Unlock()
	if l.closed != nil && l.closed[level].Next > 1 {
		return l.closed[level]
	}
	return queue.ClosedLevel{End: 1, Next: max(l.floor, 1)}
}

// nextOffset returns the offset that a level's next message will get.
func (l *levels) nextOffset(level int) int64 {
	if log := l.Log(level); log != nil {
		return log.Stats().Next
	}
	return l.Closed(level).Next
}

func (s *store) remember(level int, closed queue.ClosedLevel) {
	s.closedMu.Lock()
	defer s.closedMu.Unlock()
	if s.closed == nil && closed.Next > 1 {
		s.closed = make([]queue.ClosedLevel, s.env.Settings().Levels())
	}
	if s.closed != nil {
		s.closed[level] = closed
	}
}

// isLasting reports whether a level is the one that stays open.
func (s *store) isLasting(level int) bool { return s.env.Settings().PriorityOf(level) == 0 }

// openStored opens the levels that have files, and takes in their messages.
func (s *store) openStored() error {
	settings, present := s.env.Settings(), make(map[string]bool)
	if settings.Levels() > 1 {
		entries, err := s.env.FS.List(s.env.Dir())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			present[entry.Name] = true
		}
	}
	// A replay of the commit log may have failed to make a folder.
	unreplayed := s.replayIsUnfinished()
	for level := range settings.Levels() {
		folder := settings.FolderOf(level)
		if folder != "" && !present[folder] && (!unreplayed || s.env.CommitLog.Unreplayed(filepath.Join(s.env.Dir(), folder)) == nil) {
			continue
		}
		log, err := s.openLog(level)
		if err == nil {
			err = log.Extents(func(first, next int64) { s.live.Add(levelIDs(level, first, next)) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *store) replayIsUnfinished() bool {
	return s.env.CommitLog != nil && s.env.CommitLog.Kept() != nil
}

// fitLevels ends the opening of a queue. ENOMEM says that its files are sound.
func (s *store) fitLevels() error {
	s.env.ReportFailure("close a priority's files", s.closeDrained())
	if len(s.OpenLogs()) > 1 && s.env.OpenLevels.Load() > s.env.Config.Limits.StoredLevels() {
		return fmt.Errorf("%w for its priorities that hold messages: drain other priority queues, or raise limits.memory", syscall.ENOMEM)
	}
	return nil
}

// openLog takes a closed level. The caller holds appendMu, or is alone.
func (s *store) openLog(level int) (*seglog.Log, error) {
	if s.shut {
		return nil, seglog.ErrClosed
	}
	log, err := s.env.OpenLog(s.env.Settings().FolderOf(level), seglog.LogOptions{
		SegmentBytes: s.env.Disk.SegmentSize(), ReadUnsynced: true, OnDamage: s.losses.noting(level, s.onDamage),
	})
	if err != nil {
		return nil, err
	}
	if s.floor > 1 {
		log.BeginAt(s.floor)
	}
	open, at := s.find(level)
	s.open.Store(new(append(append(open[:at:at], queue.Level{Number: level, Log: log}), open[at:]...)))
	s.remember(level, queue.ClosedLevel{})
	if !s.isLasting(level) {
		s.env.OpenLevels.Add(1)
	}
	return log, nil
}

// reopenLog is openLog for a queue that has been recovered.
func (s *store) reopenLog(level int) (*seglog.Log, error) {
	before := s.Closed(level).Next
	log, err := s.openLog(level)
	if err == nil {
		s.noteAbsent(level, before, log.Stats().Next)
	}
	return log, err
}

func (s *store) OpenLevel(level int) (err error) {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	if s.Log(level) == nil {
		_, err = s.reopenLog(level)
	}
	return err
}

// logFor returns the log that a batch goes to. An [errs.Invalid] says that memory is short. The caller holds appendMu.
func (s *store) logFor(b *queue.Batch) (*seglog.Log, error) {
	if log := s.Log(b.Level()); log != nil {
		return log, nil
	}
	if limit := s.env.Config.Limits.OpenLevels(); s.env.OpenLevels.Load() >= limit {
		return nil, errs.Invalid.Errorf("cannot store a message of priority %d in %s: the broker's queues have %d priorities in use (limits.memory)",
			s.env.Settings().PriorityOf(b.Level()), s.env, limit)
	}
	return s.reopenLog(b.Level())
}

// closeLog takes an open level that has no live message. The caller holds appendMu, or is alone.
func (s *store) closeLog(level int) error {
	open, at := s.find(level)
	log := open[at].Log
	end := queue.EndOf(log)
	err := log.Close()
	stats := log.Stats()
	s.remember(level, queue.ClosedLevel{End: end, Next: stats.Next, Stamp: stats.Stamp, DiskBytes: stats.DiskBytes})
	s.open.Store(new(append(open[:at:at], open[at+1:]...)))
	s.env.OpenLevels.Add(-1)
	return err
}

// closeDrained closes the levels that have no live message, while the broker has many open.
// The caller holds appendMu, or is alone, and no copy is being made.
func (s *store) closeDrained() (err error) {
	for _, level := range s.OpenLogs() {
		// What a replay has left is finished through the open log.
		if s.shut || s.env.OpenLevels.Load() <= s.env.Config.Limits.IdleLevels() || s.replayIsUnfinished() {
			break
		}
		s.mu.Lock()
		drained := !s.live.HasAny(levelIDs(level.Number, 0, queue.MaxOffset))
		s.mu.Unlock()
		if drained && !s.isLasting(level.Number) {
			err = errors.Join(err, s.closeLog(level.Number))
		}
	}
	return err
}

// withClosing runs work that closes levels, unless a follower or a backup may be reading them.
func (s *store) withClosing(work func() error) error {
	if s.env.Followers != nil && s.env.Stored() || !s.env.LevelsKept.TryLock() {
		return nil
	}
	defer s.env.LevelsKept.Unlock()
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	return work()
}

// spareLevels is the tick's part.
func (s *store) spareLevels() error {
	if len(s.OpenLogs()) == 1 || s.env.OpenLevels.Load() <= s.env.Config.Limits.IdleLevels() {
		return nil
	}
	return s.withClosing(s.closeDrained)
}

// visitClosed opens the closed levels that are wanted, one at a time. Nobody else sees them,
// so no copy is disturbed. The caller holds appendMu.
func (s *store) visitClosed(wanted func(queue.ClosedLevel) bool, visit func(*seglog.Log) error) (err error) {
	settings := s.env.Settings()
	for level := range settings.Levels() {
		before := s.Closed(level)
		if s.shut || s.Log(level) != nil || !wanted(before) {
			continue
		}
		log, openErr := s.env.OpenLog(settings.FolderOf(level), seglog.LogOptions{ReadUnsynced: true, OnDamage: s.onDamage})
		if openErr != nil {
			return errors.Join(err, openErr)
		}
		err = errors.Join(err, visit(log), log.Close())
		stats := log.Stats()
		s.remember(level, queue.ClosedLevel{End: before.End, Next: max(stats.Next, before.Next), Stamp: before.Stamp, DiskBytes: stats.DiskBytes})
		s.noteAbsent(level, before.Next, stats.Next)
	}
	return err
}

// freeClosed drops the finished messages that closed levels still have on disk.
func (s *store) freeClosed() error {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	return s.visitClosed(func(closed queue.ClosedLevel) bool { return closed.DiskBytes > 0 }, func(log *seglog.Log) error {
		_, err := log.Purge()
		return err
	})
}

func (s *store) SkipClosed(floor, skip int64) error {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	unused := max(s.floor, 1)
	for level := range s.env.Settings().Levels() {
		if s.Log(level) == nil && s.Closed(level).Next == unused {
			s.noteAbsent(level, unused, floor)
		}
	}
	err := s.visitClosed(func(closed queue.ClosedLevel) bool { return skip > 0 && closed.Next != unused }, func(log *seglog.Log) error {
		return log.SkipTo(log.Stats().Next + skip)
	})
	s.closedMu.Lock()
	defer s.closedMu.Unlock()
	s.floor = max(s.floor, floor)
	return err
}

func (s *store) closeLogs() (err error) {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	for _, level := range s.OpenLogs() {
		err = errors.Join(err, level.Log.Close())
		if !s.shut && !s.isLasting(level.Number) {
			s.env.OpenLevels.Add(-1)
		}
	}
	s.shut = true
	if s.acks != nil {
		err = errors.Join(err, s.acks.log.Close())
	}
	return err
}
