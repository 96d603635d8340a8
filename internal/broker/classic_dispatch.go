package broker

import (
	"slices"

	"runnel/internal/ranges"
)

const (
	// A consumer with no prefetch limit is given this many messages ahead of its
	// socket: enough to fill a write, or few if it has rivals that may be faster.
	soleWindow   = 4096
	sharedWindow = 256
	// turnsPerBacklog is how many turns each consumer gets of a backlog. Below
	// that many messages each, they take one in turn.
	turnsPerBacklog = 64
)

// dispatcher decides which consumer gets which message. classic.mu guards it.
type dispatcher struct {
	// takers are the consumers, in the order they came.
	takers []*classicConsumer
	// hungry holds those that may have room, highest priority first and then in turn.
	hungry []*classicConsumer
}

// assignment is consecutive messages given to a consumer and not yet sent.
type assignment struct {
	ranges.Range
	// fresh messages were given out as they arrived, and so have not expired.
	fresh, redelivered bool
	returns            int64
}

// room returns how many more messages a consumer can be given.
func (c *classic) room(taker *classicConsumer) int64 {
	if taker.cancelled || c.settings.singleActive && taker != c.takers[0] {
		return 0
	}
	window := int64(soleWindow)
	if len(c.takers) > 1 && !c.settings.singleActive {
		window = sharedWindow
	}
	return min(taker.credit, window) - taker.held
}

// lineUp puts a consumer that has room behind the others of its priority.
func (c *classic) lineUp(taker *classicConsumer) {
	if taker.hungry || c.room(taker) <= 0 {
		return
	}
	place := len(c.hungry)
	for place > 0 && c.hungry[place-1].priority < taker.priority {
		place--
	}
	taker.hungry, c.hungry = true, slices.Insert(c.hungry, place, taker)
}

// dispatch gives ready messages to consumers with room, in turn.
func (c *classic) dispatch(fresh bool) {
	for c.ready.Len() > 0 && len(c.hungry) > 0 {
		taker, rivals := c.hungry[0], int64(len(c.hungry))
		taker.hungry, c.hungry = false, ranges.Splice(c.hungry, 0, 1, nil)
		share := c.room(taker)
		if share <= 0 {
			continue
		}
		if rivals > 1 {
			share = min(share, max(c.ready.Len()/(rivals*turnsPerBacklog), 1))
		}
		taker.assign(c.takeHead(share, fresh))
		taker.waker.Wake()
		c.lineUp(taker)
	}
}

// takeHead removes up to limit alike messages from the front of ready.
func (c *classic) takeHead(limit int64, fresh bool) assignment {
	a := assignment{Range: c.head(limit), fresh: fresh}
	if again := c.redelivered.From(a.From); len(again) > 0 {
		if a.redelivered = again[0].From <= a.From; !a.redelivered {
			a.To = min(a.To, again[0].From)
		} else if a.To = min(a.To, again[0].To); c.settings.countsReturns() {
			a.To, a.returns = a.From+1, c.returns[a.From]
			if back := c.returned.From(a.From); len(back) > 0 && back[0].From <= a.From {
				a.returns = max(a.returns, 1)
			}
		}
	}
	c.unready(a.Range)
	return a
}

// takeBack returns to ready the last of a consumer's assignments, until it holds no more than keep.
func (c *classic) takeBack(taker *classicConsumer, keep int64) {
	for taker.held > keep {
		last := &taker.assigned[len(taker.assigned)-1]
		ids := ranges.Range{From: max(last.From, last.To-(taker.held-keep)), To: last.To}
		c.makeReady(ids)
		taker.held -= ids.Len()
		if last.To = ids.From; last.Len() == 0 {
			taker.assigned = taker.assigned[:len(taker.assigned)-1]
		}
	}
}

// retire ends a consumer's turns, and lets the next single active consumer have them.
func (c *classic) retire(taker *classicConsumer) {
	taker.cancelled = true
	same := func(other *classicConsumer) bool { return other == taker }
	c.takers, c.hungry = slices.DeleteFunc(c.takers, same), slices.DeleteFunc(c.hungry, same)
	if len(c.takers) > 0 {
		c.lineUp(c.takers[0])
	}
}
