package mqttstore

import (
	"slices"
	"sync"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

// A message's ID is its offset, above a level that puts carried copies before all others.
const (
	levelCarried = iota
	levelOriginal
)

func originalID(offset int64) int64 { return queue.IDOf(levelOriginal, offset) }

// offsetsOf takes IDs of one level.
func offsetsOf(ids ranges.Range) ranges.Range {
	from := queue.OffsetOf(ids.From)
	return ranges.Range{From: from, To: from + ids.Len()}
}

func only(id int64) ranges.Range { return ranges.Range{From: id, To: id + 1} }

// backlog is the messages that wait for a session or a group.
type backlog struct {
	// serial names its owner in the journal and in messages. It is random, and not zero.
	serial uint64

	mu  sync.Mutex
	ids ranges.Set
	// extra is how many of the IDs came in by merging, and are of other messages.
	extra int64
	// fixed is the ID below which a gap may be a message that was delivered, so nothing is merged.
	fixed int64
	// dropped counts the messages that a full disk has taken since the start.
	dropped int64
}

// count needs mu, like the other methods.
func (b *backlog) count() int64 { return max(b.ids.Len()-b.extra, 0) }

func (b *backlog) add(ids ranges.Range, maxRuns int) {
	b.ids.Add(ids)
	if b.ids.RunCount() > maxRuns {
		b.merge(maxRuns)
	}
}

// merge closes the narrower half of the gaps.
func (b *backlog) merge(maxRuns int) {
	var gaps []ranges.Range
	var end int64
	for run := range b.ids.Within(ranges.Range{From: b.fixed, To: ranges.Everything.To}) {
		if end != 0 && queue.LevelOf(end) == queue.LevelOf(run.From) {
			gaps = append(gaps, ranges.Range{From: end, To: run.From})
		}
		end = run.To
	}
	if len(gaps) < maxRuns/2 {
		return
	}
	slices.SortFunc(gaps, func(a, b ranges.Range) int { return int(min(max(a.Len()-b.Len(), -1), 1)) })
	for _, gap := range gaps[:(len(gaps)+1)/2] {
		b.ids.Add(gap)
		b.extra += gap.Len()
	}
}

// remove takes out IDs, of which so many were of its own messages.
func (b *backlog) remove(ids ranges.Range, own int64) {
	others := b.ids.Remove(ids) - own
	b.extra = min(max(b.extra-max(others, 0), 0), b.ids.Len())
}

// dropBetween takes out, from an ID on, what lies below the log's start. It returns about how many messages that was.
func (b *backlog) dropBetween(from, start int64) int64 {
	before, length := b.count(), b.ids.Len()
	for level := range levelOriginal + 1 {
		b.ids.Remove(ranges.Range{From: max(from, queue.IDOf(level, 0)), To: queue.IDOf(level, start)})
	}
	if b.ids.Len() < length {
		b.extra = int64(float64(b.extra) * float64(b.ids.Len()) / float64(length))
	}
	b.dropped += before - b.count()
	return before - b.count()
}

func (b *backlog) addOffsetsTo(offsets *ranges.Set) {
	for run := range b.ids.All() {
		offsets.Add(offsetsOf(run))
	}
}
