package classic

import (
	"path/filepath"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/seglog"
)

// maxAbsentRuns bounds what a queue remembers: every crash adds a run. The newest are kept.
const maxAbsentRuns = 4096

// losses keeps the messages that a classic queue has lost apart from those that
// it has finished, so that a follower can bring back the first kind only.
type losses struct {
	// absent holds the IDs below the end of their log that are neither live nor
	// finished: the lost ones, and those that were skipped. store.mu guards it.
	absent ranges.Set

	// damagedMu is a leaf, since a log reports damage under any lock.
	damagedMu sync.Mutex
	// damaged holds what the logs have lost since they were opened.
	damaged    ranges.Set
	anyDamaged atomic.Bool
}

func levelIDs(level int, first, next int64) ranges.Range {
	return ranges.Range{From: queue.IDOf(level, first), To: queue.IDOf(level, min(next, queue.MaxOffset))}
}

// noting wraps the damage handler of a level.
func (l *losses) noting(level int, onDamage func(seglog.Damage)) func(seglog.Damage) {
	return func(damage seglog.Damage) {
		if damage.NextOffset > damage.FirstOffset {
			l.damagedMu.Lock()
			l.damaged.Add(levelIDs(level, damage.FirstOffset, damage.NextOffset))
			l.anyDamaged.Store(true)
			l.damagedMu.Unlock()
		}
		onDamage(damage)
	}
}

func (l *losses) damagedAmong(ids *ranges.Set) ranges.Set {
	l.damagedMu.Lock()
	defer l.damagedMu.Unlock()
	return l.damaged.Common(ids)
}

// presumeAbsent comes before the replay of the acknowledgements, which takes out what is finished.
func (s *store) presumeAbsent() {
	for level := range s.env.Settings().Levels() {
		s.losses.absent.Add(levelIDs(level, 1, queue.MaxOffset))
	}
	s.losses.absent.Subtract(&s.live)
}

// boundAbsent takes out the IDs that are yet to be used. The caller holds mu, or is alone.
func (s *store) boundAbsent() {
	absent := &s.losses.absent
	for level := range s.env.Settings().Levels() {
		absent.Remove(levelIDs(level, s.nextOffset(level), queue.MaxOffset))
	}
	s.losses.trimAbsent()
	*absent = absent.Clone() // it has had a run for each level
}

func (l *losses) trimAbsent() {
	for l.absent.RunCount() > maxAbsentRuns {
		l.absent.Remove(l.absent.First())
	}
}

// noteAbsent is for the offsets that a level has passed while it was closed.
func (s *store) noteAbsent(level int, first, next int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.losses.absent.Add(levelIDs(level, first, next))
	s.losses.trimAbsent()
}

// noteFinished has the acknowledgements record the IDs, but for those that damage took. The caller holds mu.
func (s *store) noteFinished(ids ranges.Range) {
	s.unlogged.finished.Add(ids)
	if s.losses.anyDamaged.Load() {
		lost := s.losses.damagedAmong(ranges.Of(ids))
		s.unlogged.finished.Subtract(&lost)
		s.losses.absent.Merge(&lost)
	}
}

// finishAbsent is for a purge, after which nothing may come back. The caller holds mu.
func (s *store) finishAbsent() {
	if s.acks != nil {
		s.unlogged.finished.Merge(&s.losses.absent)
	}
	s.losses.absent = ranges.Set{}
}

func (s *store) Missing(level int) (offsets ranges.Set, _ error) {
	next := s.nextOffset(level)
	s.mu.Lock()
	ids := s.losses.damagedAmong(&s.live)
	ids.Merge(&s.losses.absent)
	s.mu.Unlock()
	ids.Add(levelIDs(level, next, queue.MaxOffset))
	inLevel := ids.Common(ranges.Of(levelIDs(level, 1, queue.MaxOffset)))
	for run := range inLevel.All() {
		offsets.Add(ranges.Range{From: queue.OffsetOf(run.From), To: queue.OffsetOf(run.To)})
	}
	return offsets, nil
}

func (s *store) NoteSkipped(level int, offsets *ranges.Set) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for run := range offsets.All() {
		s.losses.absent.Add(levelIDs(level, run.From, run.To))
	}
	s.boundAbsent()
}

// Learns reports whether the follower knows of live messages that they are finished.
func (s *store) Learns(loan *queue.Loan) bool {
	if !loan.Fresh {
		return false
	}
	finished := s.finishedIn(loan)
	s.mu.Lock()
	defer s.mu.Unlock()
	common := s.live.Common(&finished)
	return common.Len() > 0
}

func (s *store) Restore(loan *queue.Loan, wantedIn func(level int) (ranges.Set, error)) (count int64, err error) {
	finished := s.finishedIn(loan)
	if loan.Fresh {
		s.mu.Lock()
		done := s.live.Common(&finished)
		s.live.Subtract(&done)
		s.unlogged.finished.Merge(&done)
		s.mu.Unlock()
	}
	for _, open := range s.OpenLogs() {
		level, log := open.Number, open.Log
		folder := s.env.Settings().FolderOf(level)
		wanted, err := wantedIn(level)
		if err != nil {
			return count, err
		}
		// What is finished is recorded first, or a crash would bring it back.
		if err := s.adoptFinished(level, &wanted, &finished); err != nil {
			return count, err
		}
		restored, err := log.Restore(filepath.Join(loan.Dir, folder), &wanted, false)
		if err == nil {
			err = log.SkipTo(loan.Bounds[folder].To)
		}
		s.NoteSkipped(level, &wanted)
		restored = restored.Common(&wanted)
		for run := range restored.All() {
			s.logDelivering()
			s.redelivered.Add(levelIDs(level, run.From, run.To))
		}
		count += restored.Len()
		if err != nil {
			return count, err
		}
	}
	return count, nil
}

// adoptFinished durably finishes those of a level's wanted offsets that are finished elsewhere.
func (s *store) adoptFinished(level int, wanted, finished *ranges.Set) error {
	var ids ranges.Set
	for run := range wanted.All() {
		ids.Add(levelIDs(level, run.From, run.To))
	}
	ids = ids.Common(finished)
	for run := range ids.All() {
		wanted.Remove(ranges.Range{From: queue.OffsetOf(run.From), To: queue.OffsetOf(run.To)})
	}
	s.mu.Lock()
	s.unlogged.finished.Merge(&ids)
	s.losses.absent.Subtract(&ids)
	s.mu.Unlock()
	return s.syncAcks()
}

// finishedIn reads what it can of a loan's acknowledgements. The rest only makes messages come again.
func (s *store) finishedIn(loan *queue.Loan) (finished ranges.Set) {
	log, err := s.env.Store.Open(filepath.Join(loan.Dir, datadir.AcksFolder), seglog.LogOptions{ReadUnsynced: true})
	if err != nil {
		return finished
	}
	defer log.Close()
	reader := log.NewReader(1, nil)
	defer reader.Close()
	for {
		entry, err := reader.Next()
		if err != nil {
			return finished
		}
		if entry != nil && string(entry.Key) == recordFinished {
			for _, ids := range decodeRanges(entry.Body) {
				finished.Add(ids)
			}
		}
	}
}
