package amqp091

import (
	"cmp"
	"slices"
	"sort"

	"runnel/internal/ranges"
)

// maxUnackedRuns bounds the memory of a channel with no prefetch limit. It is
// above the highest prefetch count, and deliveries pause when it is reached.
const maxUnackedRuns = 1 << 17

// unackedSet holds a channel's unacknowledged deliveries, as runs in which both the
// tags and the offsets are consecutive.
type unackedSet struct {
	runs  []run // by tag
	count int64
}

type run struct {
	tags     ranges.Range
	consumer *consumer
	// offset belongs to tags.From.
	offset int64
}

// part returns the part of the run that lies within tags, which may be empty.
func (r run) part(tags ranges.Range) run {
	from := max(r.tags.From, tags.From)
	return run{ranges.Range{From: from, To: min(r.tags.To, tags.To)}, r.consumer, r.offset + from - r.tags.From}
}

func (r run) offsets() ranges.Range {
	return ranges.Range{From: r.offset, To: r.offset + r.tags.Len()}
}

// add records a delivery, whose tag is the highest so far.
func (l *unackedSet) add(tag int64, c *consumer, offset int64) {
	l.count++
	if n := len(l.runs); n > 0 {
		if last := &l.runs[n-1]; last.consumer == c && last.tags.To == tag && last.offsets().To == offset {
			last.tags.To++
			return
		}
	}
	l.runs = append(l.runs, run{ranges.Range{From: tag, To: tag + 1}, c, offset})
}

// search returns the index of the first run with this tag or a higher one.
func (l *unackedSet) search(tag int64) int {
	if len(l.runs) == 0 || l.runs[0].tags.To > tag {
		return 0
	}
	return sort.Search(len(l.runs), func(i int) bool { return l.runs[i].tags.To > tag })
}

// firstMissing returns the lowest tag, from the given one up, that is not in the
// set. It looks no further than limit.
func (l *unackedSet) firstMissing(tag, limit int64) int64 {
	for _, r := range l.runs[l.search(tag):] {
		if tag >= limit || r.tags.From > tag {
			break
		}
		tag = r.tags.To
	}
	return tag
}

// take removes the deliveries within tags, and passes each run of them to taken.
func (l *unackedSet) take(tags ranges.Range, taken func(run)) {
	first := l.search(tags.From)
	end := first
	for ; end < len(l.runs) && l.runs[end].tags.From < tags.To && tags.Len() > 0; end++ {
		part := l.runs[end].part(tags)
		l.count -= part.tags.Len()
		taken(part)
	}
	if end == first {
		return
	}
	kept := make([]run, 0, 2)
	for _, rest := range [...]run{
		l.runs[first].part(ranges.Range{To: tags.From}),
		l.runs[end-1].part(ranges.Range{From: tags.To, To: l.runs[end-1].tags.To}),
	} {
		if rest.tags.Len() > 0 {
			kept = append(kept, rest)
		}
	}
	l.runs = ranges.Splice(l.runs, first, end, kept)
}

// restore puts back runs that were taken.
func (l *unackedSet) restore(runs []run) {
	for _, r := range runs {
		l.count += r.tags.Len()
	}
	l.runs = append(l.runs, runs...)
	slices.SortFunc(l.runs, func(a, b run) int { return cmp.Compare(a.tags.From, b.tags.From) })
}
