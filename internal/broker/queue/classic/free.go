package classic

import (
	"errors"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/diskguard"
)

// idleKeptBytes is the most that a drained, quiet queue keeps of its newest
// segment. Dropping less would cost more writes than it is worth.
const idleKeptBytes = 256 << 10

// snapshotRoomBytes is enough for a new segment of acknowledgements, and an index of the old one.
const snapshotRoomBytes = 64 << 10

// extent returns a copy of live, the open logs, and the offset up to which it covers each.
func (s *store) extent() (live ranges.Set, open []queue.Level, next []int64) {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	open = s.OpenLogs()
	for _, level := range open {
		next = append(next, level.Log.Stats().Next)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live.Clone(), open, next
}

// dropFinished drops the segments that hold no live message, wherever they are in a
// log. The newest goes too if the queue has gone quiet, or if room is wanted.
func (s *store) dropFinished(wantRoom bool) (err error) {
	s.appendMu.Lock()
	quiet := !s.appended
	s.appended = false
	s.appendMu.Unlock()
	live, open, covered := s.extent()
	for i := range open {
		level, log := open[i].Number, open[i].Log
		newest, large := log.NewestSegment(), log.Stats().Bytes > idleKeptBytes
		if large && !quiet {
			s.env.TickSoon()
		}
		dropErr := log.DropIf(func(first, next int64) bool {
			finished := next <= covered[i] && !live.HasAny(levelIDs(level, first, next))
			return finished && (first < newest || wantRoom || large && quiet)
		})
		if s.Log(level) == log { // or it has been closed meanwhile
			err = errors.Join(err, dropErr)
		}
	}
	return err
}

// Free is dropFinished for a disk that is full. It frees the acknowledgements too.
func (s *store) Free() {
	err := errors.Join(s.dropFinished(true), s.freeClosed())
	s.env.ReportFailure("free finished segments", err)
	if s.acks != nil && err == nil {
		s.env.ReportFailure("compact the acknowledgements", s.shrinkAcks())
	}
}

// shrinkAcks compacts the acknowledgements however few they are, if that frees a block.
func (s *store) shrinkAcks() error {
	a := s.acks
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.log.Stats().Bytes <= a.compactedBytes+diskguard.NewFileBytes {
		return nil
	}
	switch disk := s.env.Disk.Info(); {
	case disk.TotalBytes == 0 || disk.FreeBytes >= snapshotRoomBytes:
		a.log.Roll()
	case s.holdsNothing():
		// They speak only of messages that are gone, and make room for the snapshot.
		if _, err := a.log.Purge(); err != nil {
			return err
		}
	default:
		return nil // what is left of their last block is all the room there is
	}
	return s.writeSnapshot()
}

// holdsNothing reports whether all messages are gone from the disk, and not only finished.
func (s *store) holdsNothing() bool {
	for level := range s.env.Settings().Levels() {
		if log := s.Log(level); log != nil && log.Stats().Records > 0 || s.Closed(level).DiskBytes > 0 {
			return false
		}
	}
	return true
}
