package stream

import (
	"time"

	"runnel/internal/broker/queue"
	"runnel/internal/storage/diskguard"
	"runnel/internal/storage/seglog"
)

// minRolledBytes is the least for which ending a segment early is worth its writes.
const minRolledBytes = 256 << 10

func (s *store) retention() *queue.Retention { return &s.env.Settings().Retention }

func (s *store) ApplyRetention() {
	s.retentionMu.Lock()
	defer s.retentionMu.Unlock()
	l := s.retention()
	s.updateKeep(l)
	s.trim(l)
}

func (s *store) Free() { s.Expire() }

func (s *store) Expire() {
	s.retentionMu.Lock()
	defer s.retentionMu.Unlock()
	l := s.retention()
	moved := s.updateKeep(l)
	if moved {
		s.trim(l)
	}
	if l.MaxAge > 0 {
		s.env.ReportFailure("drop expired messages", s.log.Expire(s.env.Clock.Cutoff(l.MaxAge)))
		s.accountForDrops()
	}
}

// trim applies the size limits. The caller holds retentionMu.
func (s *store) trim(l *queue.Retention) {
	retention := seglog.Retention{MaxRecords: l.MaxLength, MaxBytes: l.MaxLengthBytes}
	if l.MaxAge > 0 {
		// A message outlives its limit by at most the span and a tick.
		retention.SegmentSpan = max(l.MaxAge/10, 5*time.Second) - 2*queue.TickInterval
	}
	s.env.ReportFailure("apply retention", s.log.SetRetention(retention))
	s.accountForDrops()
}

// updateKeep tells the log what to spare, and reports whether that has changed.
// A bookmark that does not exist has read nothing. The caller holds retentionMu.
func (s *store) updateKeep(l *queue.Retention) bool {
	var from int64
	for i, name := range l.RetainFor {
		bookmark, _ := s.tracker.file.Get(name)
		if offset := max(bookmark.Offset, 1); i == 0 || offset < from {
			from = offset
		}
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
	// Appends would hide the difference.
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	s.drops.mu.Lock()
	defer s.drops.mu.Unlock()
	before, seen := s.Oldest().LogSize(), 0
	s.env.ReportFailure("drop the oldest messages", s.log.DropIf(func(_, _ int64) bool {
		seen++
		return seen == 1
	}))
	s.countDrops(true)
	after := s.Oldest().LogSize()
	return diskguard.Amount{Bytes: before.Bytes - after.Bytes, Inodes: before.Inodes - after.Inodes}
}
