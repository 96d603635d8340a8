package broker

import (
	"errors"

	"runnel/internal/ranges"
)

// idleKeptBytes is the most that a drained, quiet queue keeps of its newest
// segment. Dropping less would cost more writes than it is worth.
const idleKeptBytes = 256 << 10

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
