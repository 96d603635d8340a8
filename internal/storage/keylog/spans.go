package keylog

import (
	"math"
	"slices"
	"sort"

	"runnel/internal/ranges"
)

// spanBytes is about how much is read to find one copy.
const spanBytes = 32 << 10

// span is a run of copies, in the order of their originals.
type span struct {
	// from and to are the main log's offsets for which it counts. It may hold
	// others too, which a later span has overridden.
	from, to int64
	// first and next are its own offsets, in the log of copies.
	first, next int64
	bytes       int64
	times
}

// times are the earliest and the latest of some originals.
type times struct{ earliest, latest int64 }

var noTimes = times{math.MaxInt64, math.MinInt64}

func (t times) with(other times) times {
	return times{min(t.earliest, other.earliest), max(t.latest, other.latest)}
}

// spans says where the copies are for each offset. They are in order, and never overlap.
type spans []span

// after returns the index of the first that ends past an offset.
func (t spans) after(offset int64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].to > offset })
}

// uncover takes a range out, and returns the index at which it was.
func (t *spans) uncover(from, to int64) int {
	all, at := *t, t.after(from)
	if at < len(all) && all[at].from < from {
		all = ranges.Splice(all, at, at, []span{all[at]})
		all[at].to = from
		at++
	}
	end := at + all[at:].after(to)
	if end < len(all) {
		all[end].from = max(all[end].from, to)
	}
	*t = slices.Delete(all, at, end)
	return at
}

// cover makes a span the one that counts for its range.
func (t *spans) cover(added span) {
	at := t.uncover(added.from, added.to)
	if at > 0 {
		before := &(*t)[at-1]
		if before.to == added.from && before.next == added.first && before.bytes+added.bytes <= spanBytes {
			before.to, before.next = added.to, added.next
			before.bytes, before.times = before.bytes+added.bytes, before.with(added.times)
			return
		}
	}
	*t = ranges.Splice(*t, at, at, []span{added})
}

// firstUncovered returns the lowest such offset from the given one on.
func (t spans) firstUncovered(offset int64) int64 {
	for _, s := range t[t.after(offset):] {
		if s.from > offset {
			break
		}
		offset = s.to
	}
	return offset
}

// times returns those of the spans that have offsets in a range, or zeros.
func (t spans) times(from, to int64) (earliest, latest int64) {
	all := noTimes
	for _, s := range t[t.after(from):] {
		if s.from < to {
			all = all.with(s.times)
		}
	}
	if all == noTimes {
		return 0, 0
	}
	return all.earliest, all.latest
}

// oldest returns the one that was written first. With none, its first is beyond every offset.
func (t spans) oldest() span {
	oldest := span{first: math.MaxInt64}
	for _, s := range t {
		if s.first < oldest.first {
			oldest = s
		}
	}
	return oldest
}
