package broker

import (
	"errors"
	"slices"

	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// idleKeptBytes is the most that a drained, quiet queue keeps of its newest
// segment. Dropping less would cost more writes than it is worth.
const idleKeptBytes = 256 << 10

// snapshotRoomBytes is enough for a new segment of acknowledgements, and an index of the old one.
const snapshotRoomBytes = 64 << 10

// extent returns a copy of live, and the offset up to which it covers each lane.
func (c *classic) extent() (live ranges.Set, next []int64) {
	c.appendMu.Lock()
	defer c.appendMu.Unlock()
	for _, log := range c.lanes {
		next = append(next, log.Stats().Next)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.live.Clone(), next
}

// free drops the segments that hold no live message, wherever they are in a
// log. The newest goes too if the queue has gone quiet, or if room is wanted.
func (c *classic) free(wantRoom bool) (err error) {
	c.appendMu.Lock()
	quiet := !c.appended
	c.appended = false
	c.appendMu.Unlock()
	live, covered := c.extent()
	for lane, log := range c.lanes {
		newest, large := log.NewestSegment(), log.Stats().Bytes > idleKeptBytes
		if large && !quiet {
			c.tickSoon()
		}
		err = errors.Join(err, log.DropIf(func(first, next int64) bool {
			later := live.From(idOf(lane, first))
			finished := next <= covered[lane] && (len(later) == 0 || later[0].From >= idOf(lane, next))
			return finished && (first < newest || wantRoom || large && quiet)
		}))
	}
	return err
}

// freeAll is free for a disk that is full. It frees the acknowledgements too.
func (c *classic) freeAll() {
	err := c.free(true)
	c.reportFailure("free finished segments", err)
	if c.acks != nil && err == nil {
		c.reportFailure("compact the acknowledgements", c.shrinkAcks())
	}
}

// shrinkAcks compacts the acknowledgements however few they are, if that frees a block.
func (c *classic) shrinkAcks() error {
	a := c.acks
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.log.Stats().Bytes <= a.compactedBytes+newFileBytes {
		return nil
	}
	switch disk := c.broker.Disk(); {
	case disk.TotalBytes == 0 || disk.FreeBytes >= snapshotRoomBytes:
		a.log.Roll()
	case c.holdsNothing():
		// They speak only of messages that are gone, and make room for the snapshot.
		if _, err := a.log.Purge(); err != nil {
			return err
		}
	default:
		return nil // what is left of their last block is all the room there is
	}
	return c.writeSnapshot()
}

// holdsNothing reports whether all messages are gone from the disk, and not only finished.
func (c *classic) holdsNothing() bool {
	return !slices.ContainsFunc(c.lanes, func(log *seglog.Log) bool { return log.Stats().Records > 0 })
}
