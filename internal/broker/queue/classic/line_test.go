package classic

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTheLineAgreesWithASortedList(t *testing.T) {
	for seed := range uint64(50) {
		rng := rand.New(rand.NewPCG(seed, 0))
		consumers := make([]*consumer, 12)
		for i := range consumers {
			consumers[i] = &consumer{priority: rng.Int64N(4) - 2}
		}
		var l line
		var model []*consumer
		for step := range 500 {
			c := consumers[rng.IntN(len(consumers))]
			if len(model) > 0 && rng.IntN(3) == 0 {
				c = model[0]
			}
			if i := slices.Index(model, c); i >= 0 {
				l.remove(c)
				model = slices.Delete(model, i, i+1)
			} else {
				l.remove(c)
				l.add(c)
				model = append(model, c)
				slices.SortStableFunc(model, func(a, b *consumer) int { return cmp.Compare(b.priority, a.priority) })
			}
			if l.len != len(model) || len(model) > 0 && l.first() != model[0] || len(model) == 0 && len(l.tiers) > 0 {
				t.Fatalf("seed %d step %d: a line of %d in %v, want %v", seed, step, l.len, l.tiers, model)
			}
		}
	}
}
