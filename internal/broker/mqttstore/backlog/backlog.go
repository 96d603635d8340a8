// Package backlog is the messages that wait for an MQTT session or a shared subscription, as ranges
// of IDs in the log that all have in common, and the reading of that log by ID.
package backlog

import (
	"math/rand/v2"
	"sync"

	"runnel/internal/broker/queue"
	"runnel/internal/order"
	"runnel/internal/ranges"
)

// A message's ID is its offset, above a level that puts carried copies before all others.
const (
	LevelCarried = iota
	LevelOriginal
)

func OriginalID(offset int64) int64 { return queue.IDOf(LevelOriginal, offset) }

// offsetsOf takes IDs of one level.
func offsetsOf(ids ranges.Range) ranges.Range {
	from := queue.OffsetOf(ids.From)
	return ranges.Range{From: from, To: from + ids.Len()}
}

// Backlog is the messages that wait for a session or a group.
type Backlog struct {
	// Serial names its owner in the journal and in messages. It is random, and not zero.
	Serial uint64

	// The lock guards the rest. Its owner may use it for more.
	sync.Mutex
	IDs ranges.Set
	// Extra is how many of the IDs came in by merging, and are of other messages.
	Extra int64
	// Fixed is the ID below which a gap may be a message that was delivered, so nothing is merged.
	Fixed int64
	// dropped counts the messages that a full disk has taken since the start.
	dropped int64
}

// Count needs the lock, like all methods but Describe.
func (b *Backlog) Count() int64 { return max(b.IDs.Len()-b.Extra, 0) }

func (b *Backlog) Add(ids ranges.Range, maxRuns int) {
	b.IDs.Add(ids)
	if b.IDs.RunCount() > maxRuns {
		b.merge(maxRuns)
	}
}

// merge closes the narrower half of the gaps.
func (b *Backlog) merge(maxRuns int) {
	var gaps []ranges.Range
	var end int64
	for run := range b.IDs.Within(ranges.Range{From: b.Fixed, To: ranges.Everything.To}) {
		if end != 0 && queue.LevelOf(end) == queue.LevelOf(run.From) {
			gaps = append(gaps, ranges.Range{From: end, To: run.From})
		}
		end = run.To
	}
	if len(gaps) < maxRuns/2 {
		return
	}
	order.Sort(gaps, func(a, b ranges.Range) int { return int(min(max(a.Len()-b.Len(), -1), 1)) })
	for _, gap := range gaps[:(len(gaps)+1)/2] {
		b.IDs.Add(gap)
		b.Extra += gap.Len()
	}
}

// Remove takes out IDs, of which so many were of its own messages.
func (b *Backlog) Remove(ids ranges.Range, own int64) {
	others := b.IDs.Remove(ids) - own
	b.Extra = min(max(b.Extra-max(others, 0), 0), b.IDs.Len())
}

// DropBetween takes out, from an ID on, what lies below the log's start. It returns about how many messages that was.
func (b *Backlog) DropBetween(from, start int64) int64 {
	before, length := b.Count(), b.IDs.Len()
	for level := range LevelOriginal + 1 {
		b.IDs.Remove(ranges.Range{From: max(from, queue.IDOf(level, 0)), To: queue.IDOf(level, start)})
	}
	if b.IDs.Len() < length {
		b.Extra = int64(float64(b.Extra) * float64(b.IDs.Len()) / float64(length))
	}
	b.dropped += before - b.Count()
	return before - b.Count()
}

func (b *Backlog) AddOffsetsTo(offsets *ranges.Set) {
	for run := range b.IDs.All() {
		offsets.Add(offsetsOf(run))
	}
}

func (b *Backlog) Describe() (count, dropped int64) {
	b.Lock()
	defer b.Unlock()
	return b.Count(), b.dropped
}

// NewSerial draws one for a new owner.
func NewSerial() uint64 { return rand.Uint64() | 1 }
