package uplink

import (
	"slices"
	"sync"

	"runnel/internal/broker/queue"
)

// room is the memory for the large bodies of all uplinks, given out in the order of asking.
type room struct {
	mu   sync.Mutex
	used int64
	line []*claim
}

// claim is one source's part of the room, or its place in the line. It never has both.
type claim struct {
	waker queue.Waker
	// These change under room.mu, and only in calls of the source.
	bytes   int64
	waiting bool
}

// take reports false if the claim must wait until its waker is told. It must hold nothing.
func (r *room) take(c *claim, bytes, limit int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !c.waiting {
		c.waiting, r.line = true, append(r.line, c)
	}
	if r.line[0] != c || r.used+bytes > limit {
		return false
	}
	r.used, c.bytes = r.used+bytes, bytes
	r.leaveLine(c)
	return true
}

// release gives up what the claim holds, or its place.
func (r *room) release(c *claim) {
	if c.bytes == 0 && !c.waiting {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.used, c.bytes = r.used-c.bytes, 0
	r.leaveLine(c)
}

func (r *room) leaveLine(c *claim) {
	c.waiting, r.line = false, slices.DeleteFunc(r.line, func(other *claim) bool { return other == c })
	if len(r.line) > 0 {
		r.line[0].waker.Wake()
	}
}
