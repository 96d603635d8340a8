package broker

import (
	"path/filepath"
	"sync"
	"sync/atomic"

	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// maxAbsentRuns bounds what a queue remembers: every crash adds a run. The newest are kept.
const maxAbsentRuns = 4096

// losses keeps the messages that a classic queue has lost apart from those that
// it has finished, so that a follower can bring back the first kind only.
type losses struct {
	// absent holds the IDs below the end of their log that are neither live nor
	// finished: the lost ones, and those that were skipped. classic.mu guards it.
	absent ranges.Set

	// damagedMu is a leaf, since a log reports damage under any lock.
	damagedMu sync.Mutex
	// damaged holds what the logs have lost since they were opened.
	damaged    ranges.Set
	anyDamaged atomic.Bool
}

func laneIDs(lane int, first, next int64) ranges.Range {
	return ranges.Range{From: idOf(lane, first), To: idOf(lane, min(next, offsetMask))}
}

// noting wraps the damage handler of a lane.
func (l *losses) noting(lane int, onDamage func(seglog.Damage)) func(seglog.Damage) {
	return func(damage seglog.Damage) {
		if damage.NextOffset > damage.FirstOffset {
			l.damagedMu.Lock()
			l.damaged.Add(laneIDs(lane, damage.FirstOffset, damage.NextOffset))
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
func (c *classic) presumeAbsent() {
	for lane := range c.lanes {
		c.losses.absent.Add(laneIDs(lane, 1, offsetMask))
	}
	c.losses.absent.Subtract(&c.live)
}

// boundAbsent takes out the IDs that are yet to be used. The caller holds mu, or is alone.
func (c *classic) boundAbsent() {
	absent := &c.losses.absent
	for lane, log := range c.lanes {
		absent.Remove(laneIDs(lane, log.Stats().Next, offsetMask))
	}
	if runs := absent.Runs(); len(runs) > maxAbsentRuns {
		absent.Remove(ranges.Range{To: runs[len(runs)-maxAbsentRuns].From})
	}
}

// noteFinished has the acknowledgements record the IDs, but for those that damage took. The caller holds mu.
func (c *classic) noteFinished(ids ranges.Range) {
	c.unlogged.finished.Add(ids)
	if c.losses.anyDamaged.Load() {
		lost := c.losses.damagedAmong(ranges.Of(ids))
		c.unlogged.finished.Subtract(&lost)
		c.losses.absent.Merge(&lost)
	}
}

// finishAbsent is for a purge, after which nothing may come back. The caller holds mu.
func (c *classic) finishAbsent() {
	if c.acks != nil {
		c.unlogged.finished.Merge(&c.losses.absent)
	}
	c.losses.absent = ranges.Set{}
}

// lacking returns the offsets of a lane that are lost, skipped or not used yet.
func (c *classic) lacking(lane int) (offsets ranges.Set) {
	next := c.lanes[lane].Stats().Next
	c.mu.Lock()
	ids := c.losses.damagedAmong(&c.live)
	ids.Merge(&c.losses.absent)
	c.mu.Unlock()
	ids.Add(laneIDs(lane, next, offsetMask))
	inLane := ids.Common(ranges.Of(laneIDs(lane, 1, offsetMask)))
	for _, run := range inLane.Runs() {
		offsets.Add(ranges.Range{From: run.From & offsetMask, To: run.To & offsetMask})
	}
	return offsets
}

// noteAbsent is for offsets that a lane has passed without an append.
func (c *classic) noteAbsent(lane int, offsets *ranges.Set) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, run := range offsets.Runs() {
		c.losses.absent.Add(laneIDs(lane, run.From, run.To))
	}
	c.boundAbsent()
}

// restore is [Queue.Restore]. The queue must be opened again before it is used.
func (c *classic) restore(loan *Loan) (count int64, err error) {
	finished := c.finishedIn(loan)
	if loan.Fresh {
		c.mu.Lock()
		done := c.live.Common(&finished)
		c.live.Subtract(&done)
		c.unlogged.finished.Merge(&done)
		c.mu.Unlock()
	}
	for lane, log := range c.lanes {
		folder := c.folderOf(lane)
		wanted, err := c.Lacks(folder, loan.Whole)
		if err != nil {
			return count, err
		}
		// What is finished is recorded first, or a crash would bring it back.
		if err := c.adoptFinished(lane, &wanted, &finished); err != nil {
			return count, err
		}
		restored, err := log.Restore(filepath.Join(loan.Dir, folder), &wanted, false)
		if err == nil {
			err = log.SkipTo(loan.Bounds[folder].To)
		}
		c.noteAbsent(lane, &wanted)
		restored = restored.Common(&wanted)
		for _, run := range restored.Runs() {
			c.logDelivering()
			c.redelivered.Add(laneIDs(lane, run.From, run.To))
		}
		if count += restored.Len(); err != nil {
			return count, err
		}
	}
	return count, nil
}

func (c *classic) anyLive(ids *ranges.Set) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	common := c.live.Common(ids)
	return common.Len() > 0
}

func (c *classic) folderOf(lane int) string { return laneFolder(c.settings.maxPriority - int64(lane)) }

// adoptFinished durably finishes those of a lane's wanted offsets that are finished elsewhere.
func (c *classic) adoptFinished(lane int, wanted, finished *ranges.Set) error {
	var ids ranges.Set
	for _, run := range wanted.Runs() {
		ids.Add(laneIDs(lane, run.From, run.To))
	}
	ids = ids.Common(finished)
	for _, run := range ids.Runs() {
		wanted.Remove(ranges.Range{From: run.From & offsetMask, To: run.To & offsetMask})
	}
	c.mu.Lock()
	c.unlogged.finished.Merge(&ids)
	c.losses.absent.Subtract(&ids)
	c.mu.Unlock()
	return c.syncAcks()
}

// finishedIn reads what it can of a loan's acknowledgements. The rest only makes messages come again.
func (c *classic) finishedIn(loan *Loan) (finished ranges.Set) {
	log, err := c.broker.store.Open(filepath.Join(loan.Dir, AcksFolder), seglog.LogOptions{ReadUnsynced: true})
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
