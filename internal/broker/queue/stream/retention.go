package stream

import (
	"cmp"
	"math"
	"time"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/diskguard"
	"runnel/internal/storage/seglog"
)

// minRolledBytes is the least for which ending a segment early is worth its writes.
const minRolledBytes = 256 << 10

func (s *store) retention() *settings.Retention { return &s.env.Settings().Retention }

func (s *store) ApplyRetention() {
	s.switchKeys()
	// What publishers add meanwhile is left to the ticks.
	steps := 1 + s.log.Stats().Bytes/minRolledBytes
	for more := true; more && steps > 0; steps-- {
		s.retentionMu.Lock()
		more = s.maintainKeys()
		s.trim(s.retention())
		s.retentionMu.Unlock()
	}
}

func (s *store) Free() { s.Expire() }

func (s *store) Expire() {
	s.retentionMu.Lock()
	defer s.retentionMu.Unlock()
	l := s.retention()
	s.maintainKeys()
	if l.MaxAge > 0 {
		s.env.ReportFailure("drop expired messages", s.log.Expire(s.cutoff(l)))
		s.accountForDrops()
	}
}

// cutoff is the stamp up to which messages are too old.
func (s *store) cutoff(l *settings.Retention) int64 {
	if l.MaxAge == 0 {
		return math.MinInt64
	}
	return s.env.Clock.Cutoff(l.MaxAge)
}

func sizeLimits(l *settings.Retention) seglog.Retention {
	return seglog.Retention{MaxRecords: l.MaxLength, MaxBytes: l.MaxLengthBytes}
}

// trim applies the size limits. The caller holds retentionMu.
func (s *store) trim(l *settings.Retention) {
	retention := sizeLimits(l)
	if l.MaxAge > 0 {
		// A message outlives its limit by at most the span and a tick.
		retention.SegmentSpan = max(l.MaxAge/10, 5*time.Second) - 2*queue.TickInterval
	}
	s.env.ReportFailure("apply retention", s.log.SetRetention(retention))
	s.accountForDrops()
}

// awaitedFrom is the lowest of the bookmarks that retention waits for, or 0. One that does not exist has read nothing.
func (s *store) awaitedFrom(l *settings.Retention) (from int64) {
	for i, name := range l.RetainFor {
		bookmark, _ := s.tracker.file.Get(name)
		if offset := max(bookmark.Offset, 1); i == 0 || offset < from {
			from = offset
		}
	}
	return from
}

// updateKeep tells the log what to spare, and reports whether that has changed. The caller holds retentionMu.
func (s *store) updateKeep(l *settings.Retention) bool {
	from := s.awaitedFrom(l)
	switch keys := s.Keys(); {
	case s.keeper.holds.Load() > 0, keys == nil && l.KeepLast, keys != nil && s.awaitsRepair():
		from = 1
	case keys != nil:
		from = min(cmp.Or(from, math.MaxInt64), keys.Released())
	}
	changed := from != s.keptFrom
	s.keptFrom = from
	s.log.Keep(from)
	return changed
}

// RollIfFarPastLimit ends a stream's only segment while publishers can still send
// the few messages that replace it. Once they were blocked, it would stay for good.
func (s *store) RollIfFarPastLimit() {
	l := s.retention()
	if l.MaxLength == 0 && l.MaxLengthBytes == 0 {
		return
	}
	stats := s.log.Stats()
	far := l.MaxLength > 0 && stats.Records/2 >= l.MaxLength || l.MaxLengthBytes > 0 && stats.Bytes/2 >= l.MaxLengthBytes
	if far && stats.Segments == 1 && stats.Bytes > minRolledBytes {
		s.log.Roll()
	}
}

func (s *store) Oldest() queue.Victim {
	v := queue.Victim{Rank: queue.RankOlder, Stats: s.log.Stats()}
	if keys := s.Keys(); keys != nil {
		uncopied := max(keys.Stats().Bytes-s.Copies().Stats().Bytes, 0)
		v.Stats.DiskBytes -= uncopied
		if v.Stats.DiskBytes <= 0 {
			return queue.Victim{Rank: queue.RankNewest} // it could only move its messages
		}
	}
	if v.Stats.Segments <= 1 {
		v.Rank = queue.RankNewest
		return v
	}
	l, segments := s.retention(), int64(v.Stats.Segments)
	exceeds := func(amount, limit int64) bool { return limit > 0 && amount-amount/segments >= limit }
	if len(l.RetainFor) > 0 && (exceeds(v.Stats.Records, l.MaxLength) || exceeds(v.Stats.Bytes, l.MaxLengthBytes) ||
		l.MaxAge > 0 && v.Stats.OldestStamp <= s.env.Clock.Cutoff(l.MaxAge)) {
		v.Rank = queue.RankPastLimit
	}
	return v
}

func (s *store) DropOldest() diskguard.Amount {
	s.retentionMu.Lock()
	defer s.retentionMu.Unlock()
	// Appends would hide the difference.
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	before := s.sizeOnDisk()
	for {
		dropped := s.dropOldestSegment()
		after := s.sizeOnDisk()
		// A segment full of current values frees nothing, but the next may.
		if !dropped || after.Bytes < before.Bytes || s.Oldest().Stats.Records == 0 {
			return diskguard.Amount{Bytes: max(before.Bytes-after.Bytes, 0), Inodes: before.Inodes - after.Inodes}
		}
	}
}

func (s *store) sizeOnDisk() diskguard.Amount {
	size := queue.Victim{Stats: s.log.Stats()}.LogSize()
	if copies := s.Copies(); copies != nil {
		size = size.Plus(queue.Victim{Stats: copies.Stats()}.LogSize())
	}
	return size
}

// dropOldestSegment saves its current values first. The caller holds retentionMu and appendMu.
func (s *store) dropOldestSegment() (dropped bool) {
	end := s.log.OldestSegmentEnd()
	if keys := s.Keys(); keys != nil {
		s.env.ReportFailure("keep the last messages of keys", keys.CarryNow(end))
		end = min(end, keys.Released())
	} else if s.retention().KeepLast {
		return false
	}
	s.drops.mu.Lock()
	defer s.drops.mu.Unlock()
	start := s.log.Stats().Start
	s.env.ReportFailure("drop the oldest messages", s.log.DropIf(func(_, next int64) bool { return next <= end }))
	s.countDrops(true)
	return s.log.Stats().Start > start
}
