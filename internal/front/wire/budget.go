package wire

import (
	"sync/atomic"

	"runnel/internal/broker/errs"
	"runnel/internal/units"
)

// Budget is a share of the memory that connections draw on.
type Budget struct {
	limit int64
	used  atomic.Int64
}

// Fit raises the limit to at least that many bytes. Call it before the first client.
func (b *Budget) Fit(bytes int64) { b.limit = max(b.limit, bytes) }

// Limit is the size of the share.
func (b *Budget) Limit() int64 { return b.limit }

// Take reports whether there was room for the bytes, which must then be released.
func (b *Budget) Take(bytes int64) bool { return b.takeWithin(bytes, b.limit) }

func (b *Budget) takeWithin(bytes, limit int64) bool {
	for {
		used := b.used.Load()
		if used+bytes > limit {
			return false
		}
		if b.used.CompareAndSwap(used, used+bytes) {
			return true
		}
	}
}

// TakeSome takes the most, or a half of it, a quarter and so on. It takes no more than a
// quarter of what is free, so that the first few clients do not get all. It returns 0 if
// that is below the least.
func (b *Budget) TakeSome(least, most int64) int64 {
	share := (b.limit - b.used.Load()) / 4
	for most > share && most >= least {
		most /= 2
	}
	if most < least || !b.Take(most) {
		return 0
	}
	return most
}

// Add counts memory that is in use already, whether or not there is room for it.
func (b *Budget) Add(bytes int64) { b.used.Add(bytes) }

// Spent reports whether nothing is left.
func (b *Budget) Spent() bool { return b.used.Load() >= b.limit }

// Release gives bytes back.
func (b *Budget) Release(bytes int64) { b.used.Add(-bytes) }

// Incoming is the budget of half-received messages, for which a publisher can wait.
type Incoming struct {
	Budget
	// largest is what the largest message takes, and headroom what messages leave
	// to half-received frames, which cannot wait.
	largest, headroom int64
	// Turn holds a token for the one publisher that listens to Freed. The others queue behind it.
	Turn  chan struct{}
	Freed chan struct{}
	// Served counts the publishers that have got room after a wait.
	Served atomic.Int64
}

// FitMessage sees to it that there is room for a message of that size beside the headroom.
// Call it before the first client.
func (b *Incoming) FitMessage(largest, headroom int64) {
	b.largest, b.headroom = max(b.largest, largest), max(b.headroom, headroom)
	b.Fit(b.largest + b.headroom)
	b.headroom = max(b.headroom, min(b.limit/8, b.limit-b.largest))
}

// Room is the most that messages may take together.
func (b *Incoming) Room() int64 { return b.limit - b.headroom }

// TakePart takes room for the next part of a message, of which rest is yet to be taken
// in all. When memory runs short it takes that whole rest or nothing, so that some
// message can always be finished. It returns what it has taken.
func (b *Incoming) TakePart(part, rest int64) (taken int64) {
	switch {
	case b.takeWithin(part, b.Room()-b.largest):
		return part
	case b.takeWithin(rest, b.Room()):
		return rest
	}
	return 0
}

// Release gives bytes back, and tells a publisher that waits.
func (b *Incoming) Release(bytes int64) {
	b.Budget.Release(bytes)
	select {
	case b.Freed <- struct{}{}:
	default:
	}
}

// Exhausted is the error for a Take that has failed.
func (b *Incoming) Exhausted() *errs.Error {
	return &errs.Error{Kind: errs.Exhausted, Text: "the broker holds " + units.FormatBytes(b.limit) + " of half-received messages (limits.max_incoming_bytes); try again later"}
}
