package classic

import (
	"math/rand/v2"
	"testing"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
)

func TestRequeuesAreCountedInRuns(t *testing.T) {
	s := queuetest.New(t, memfs.New()).Open("q", Open).Parts.Store.(*store)
	const limit, messages = 6, 100
	settings := *s.env.Settings()
	settings.DeliveryLimit = limit
	(&queue.Queue{Env: s.env}).SetSettings(&settings)
	rng, want := rand.New(rand.NewPCG(1, 0)), map[int64]int64{}
	for range 40 {
		from := rng.Int64N(messages)
		back := ranges.Range{From: from, To: from + 1 + rng.Int64N(30)}
		spent := s.countReturns(ranges.Of(back))
		for id := back.From; id < back.To; id++ {
			want[id]++
			if _, got := s.returnsOf(ranges.Range{From: id, To: id + 1}); got != want[id] || spent.Has(id) != (got > limit) {
				t.Fatalf("message %d has %d requeues, want %d; spent: %v", id, got, want[id], spent.Has(id))
			}
		}
	}
	before := s.returns.RunCount()
	for range 3 {
		s.countReturns(ranges.Of(ranges.Range{From: 1000, To: 1 << 30}))
	}
	if added := s.returns.RunCount() - before; added != 1 {
		t.Errorf("a backlog that came back whole takes %d entries", added)
	}
}
