package classic

import (
	"cmp"
	"slices"

	"runnel/internal/ranges"
)

// line holds the consumers that wait for their turn: highest priority first, and then as they came.
type line struct {
	// tiers has one for each priority that is waiting, highest last.
	tiers []tier
	len   int
}

type tier struct {
	priority    int64
	first, last *consumer
}

// place is a consumer's neighbours in its tier.
type place struct {
	waiting       bool
	ahead, behind *consumer
}

func (l *line) find(priority int64) (int, bool) {
	switch top := len(l.tiers) - 1; {
	case top < 0 || l.tiers[top].priority < priority:
		return top + 1, false
	case l.tiers[top].priority == priority:
		return top, true
	}
	return slices.BinarySearchFunc(l.tiers, priority, func(t tier, priority int64) int { return cmp.Compare(t.priority, priority) })
}

// first needs a line that is not empty.
func (l *line) first() *consumer { return l.tiers[len(l.tiers)-1].first }

// add takes a consumer that is not waiting.
func (l *line) add(c *consumer) {
	l.len++
	i, found := l.find(c.priority)
	if !found {
		c.place, l.tiers = place{waiting: true}, ranges.Splice(l.tiers, i, i, []tier{{c.priority, c, c}})
		return
	}
	t := &l.tiers[i]
	c.place = place{waiting: true, ahead: t.last}
	t.last.place.behind, t.last = c, c
}

func (l *line) remove(c *consumer) {
	if !c.place.waiting {
		return
	}
	i, _ := l.find(c.priority)
	t, ahead, behind := &l.tiers[i], c.place.ahead, c.place.behind
	if ahead == nil {
		t.first = behind
	} else {
		ahead.place.behind = behind
	}
	if behind == nil {
		t.last = ahead
	} else {
		behind.place.ahead = ahead
	}
	if t.first == nil {
		l.tiers = slices.Delete(l.tiers, i, i+1)
	}
	c.place = place{}
	l.len--
}
