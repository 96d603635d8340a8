package classic

import (
	"cmp"
	"math"

	"runnel/internal/order"
	"runnel/internal/ranges"
)

// stretchIDs is how many consecutive messages are read together, to find the soonest of them.
const stretchIDs = 4096

// slot is a message, and when it is due on the run clock.
type slot struct{ due, id int64 }

var firstSlot, lastSlot = slot{math.MinInt64, 0}, slot{math.MaxInt64, 0}

func (a slot) before(b slot) bool { return a.due < b.due || a.due == b.due && a.id < b.id }

// schedule orders delayed messages in bounded memory. It knows those before a horizon one
// by one. Of the others it knows only the soonest in each stretch, and they are read again
// when the first kind has run out.
type schedule struct {
	// soonest is a binary heap of all that is before the horizon.
	soonest []slot
	horizon slot
	// later has, by the first ID of a stretch, a slot that none of its other messages is before.
	later map[int64]slot
}

func newSchedule() schedule { return schedule{horizon: lastSlot} }

func (c *schedule) add(added slot) {
	if !added.before(c.horizon) {
		c.postpone(added)
		return
	}
	heap := append(c.soonest, added) //nolint:gocritic // it is stored below
	for i := len(heap) - 1; i > 0 && heap[i].before(heap[(i-1)/2]); i = (i - 1) / 2 {
		heap[i], heap[(i-1)/2] = heap[(i-1)/2], heap[i]
	}
	c.soonest = heap
}

func (c *schedule) postpone(s slot) {
	if c.later == nil {
		c.later = make(map[int64]slot)
	}
	stretch := s.id - s.id%stretchIDs
	if known, ok := c.later[stretch]; !ok || s.before(known) {
		c.later[stretch] = s
	}
}

// pop needs a heap that is not empty.
func (c *schedule) pop() slot {
	heap, last := c.soonest, len(c.soonest)-1
	first := heap[0]
	heap[0] = heap[last]
	for i, child := 0, 1; child < last; i, child = child, 2*child+1 {
		if child+1 < last && heap[child+1].before(heap[child]) {
			child++
		}
		if !heap[child].before(heap[i]) {
			break
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
	c.soonest = heap[:last]
	if cap(heap) > minSlots && last < cap(heap)/4 {
		c.soonest = append(make([]slot, 0, 2*last), c.soonest...)
	}
	return first
}

// keep brings the horizon nearer, so that fewer messages are before it than now.
func (c *schedule) keep(count int) {
	kept := make([]slot, count) // in order, which makes a heap
	for i := range kept {
		kept[i] = c.pop()
	}
	c.horizon = c.soonest[0]
	for _, s := range c.soonest {
		c.postpone(s)
	}
	c.soonest = kept
}

// forget knows nothing of these messages but that they wait.
func (c *schedule) forget(waiting *ranges.Set) {
	*c = newSchedule()
	for ids := range waiting.All() {
		c.horizon = firstSlot
		for id := ids.From - ids.From%stretchIDs; id < ids.To; id += stretchIDs {
			c.postpone(slot{firstSlot.due, id})
		}
	}
}

// beginReading takes away the horizon of a schedule whose heap is empty. It returns the slots of
// the stretches, soonest first. The caller adds the messages of each, or postpones the slot again.
func (c *schedule) beginReading() (stretches []slot) {
	for _, s := range c.later {
		stretches = append(stretches, s)
	}
	order.Sort(stretches, func(a, b slot) int { return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.id, b.id)) })
	*c = newSchedule()
	return stretches
}
