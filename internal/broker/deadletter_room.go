package broker

import "math"

const (
	lowOnDisk = "the disk is low on room"
	// maxLentBytes is the most that a round of several messages takes beyond what is spare.
	maxLentBytes = 256 << 10
)

// deadLetterRoom is what a round of dead letters may write. They go on while
// publishers are blocked, since their own queue may be what fills the disk, and
// nothing can be freed until they reach a consumer.
type deadLetterRoom struct {
	// spare is for any target. It leaves half the reserve to acknowledgements and deletes.
	spare int64
	// Beyond that, targets that are drained get a little at each tick: up to
	// lent, or one message of up to largest.
	lent, largest int64
}

func (g *diskGuard) roomForDeadLetters() deadLetterRoom {
	b := g.broker
	room := deadLetterRoom{spare: math.MaxInt64, largest: math.MaxInt64}
	if space, known := g.readSpace(); known {
		room.spare, room.largest = space.FreeBytes-g.reserve()/2, space.FreeBytes/4*3
	}
	if disk := b.Disk(); disk.BudgetBytes > 0 {
		room.spare = min(room.spare, disk.BudgetBytes-min(disk.BudgetBytes/32, maxBudgetMargin/4)-disk.UsedBytes)
	}
	room.spare, room.lent = max(room.spare, 0), min(room.largest, maxLentBytes, b.segmentSize())
	return room
}

// roomNeededFor includes the room that large messages need again as dead letters.
// Without it they could fill the disk, and never leave.
func (q *Queue) roomNeededFor(bytes int64) int64 {
	if !q.settings.deadExchange.given || bytes <= maxBatchBytes {
		return bytes
	}
	return bytes + bytes/3*4
}

// lends reports whether a round that has written some bytes may write more to drained targets.
func (r deadLetterRoom) lends(written, more int64) bool {
	return written == 0 && more <= r.largest || written+more <= r.lent
}

// drained reports whether the queue has nothing left for consumers.
func (c *classic) drained() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.live.Len() == c.dying.count()
}
