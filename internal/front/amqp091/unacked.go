package amqp091

import "runnel/internal/ranges"

// maxUnackedRuns bounds the memory of a channel with no prefetch limit. It is
// above the highest prefetch count, and deliveries pause when it is reached.
const maxUnackedRuns = 1 << 17

// unackedSet holds a channel's unacknowledged deliveries, as runs in which both the
// tags and the offsets are consecutive.
type unackedSet struct {
	byTag ranges.Map[origin]
}

// origin is what the deliveries of one run share.
type origin struct {
	consumer *consumer
	// shift is a delivery's offset less its tag.
	shift int64
}

type run struct {
	tags ranges.Range
	origin
}

func (r run) offsets() ranges.Range {
	return ranges.Range{From: r.tags.From + r.shift, To: r.tags.To + r.shift}
}

func (l *unackedSet) len() int64 { return l.byTag.Len() }

// add records a delivery.
func (l *unackedSet) add(tag int64, c *consumer, offset int64) {
	tags, from := ranges.Range{From: tag, To: tag + 1}, origin{c, offset - tag}
	if !l.byTag.Extend(tags, from) {
		l.byTag.Put(tags, from)
	}
}

// firstMissing returns the lowest tag, from the given one up, that is not in the
// set. It looks no further than limit.
func (l *unackedSet) firstMissing(tag, limit int64) int64 {
	for r := range l.byTag.Within(ranges.Range{From: tag, To: limit}) {
		if r.From > tag {
			break
		}
		tag = r.To
	}
	return tag
}

// take removes the deliveries within tags, and passes each run of them to taken.
func (l *unackedSet) take(tags ranges.Range, taken func(run)) {
	for r := range l.byTag.Within(tags) {
		taken(run{r.Range, r.Value})
	}
	l.byTag.Remove(tags)
}

// restore puts back a run that was taken.
func (l *unackedSet) restore(r run) { l.byTag.Put(r.tags, r.origin) }
