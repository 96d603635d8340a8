package backlog

import (
	"math/rand/v2"
	"testing"

	"runnel/internal/ranges"
)

func only(id int64) ranges.Range { return ranges.Range{From: id, To: id + 1} }

func TestABacklogKeepsItsMessagesAndTheirCountInFewRanges(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	var b Backlog
	var own ranges.Set
	id := OriginalID(1)
	for range 20000 {
		id += 1 + rng.Int64N(1<<rng.IntN(12))
		b.Add(only(id), 16)
		own.Add(only(id))
		if rng.IntN(500) == 0 {
			first, _ := own.Min()
			passed := ranges.Range{To: first + rng.Int64N(id-first+1)}
			b.Remove(passed, own.Remove(passed))
		}
		if b.IDs.RunCount() > 16 || b.Count() != own.Len() {
			t.Fatalf("%d messages count as %d, in %d ranges", own.Len(), b.Count(), b.IDs.RunCount())
		}
	}
	own.Subtract(&b.IDs)
	if own.Len() > 0 {
		t.Errorf("it has lost %v", own.Runs())
	}
}

func TestABacklogMergesNothingThatAGroupHasDealt(t *testing.T) {
	b := Backlog{Fixed: OriginalID(100)}
	for offset := int64(0); offset < 1000; offset += 2 {
		b.Add(only(OriginalID(offset)), 8)
	}
	for offset := int64(1); offset < 100; offset += 2 {
		if b.IDs.Has(OriginalID(offset)) {
			t.Fatalf("message %d is back", offset)
		}
	}
}
