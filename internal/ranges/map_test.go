package ranges

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// runsIn takes an array of values, with 0 for none.
func runsIn(values []int) (runs []Run[int], count int64) {
	for i, value := range values {
		if value == 0 {
			continue
		}
		count++
		if i > 0 && values[i-1] == value {
			runs[len(runs)-1].To++
		} else {
			runs = append(runs, Run[int]{value, Range{int64(i), int64(i) + 1}})
		}
	}
	return runs, count
}

func TestAMapOfManyBlocksAgreesWithAnArray(t *testing.T) {
	const size = 2000
	mostBlocks := 0
	for seed := range uint64(4) {
		rng := rand.New(rand.NewPCG(seed, 2))
		var m Map[int]
		values := make([]int, size)
		for step := range 6000 {
			from, length, value := rng.Int64N(size), rng.Int64N(4), rng.IntN(3)
			switch {
			case step < 500 && seed%2 == 0:
				from = int64(step) * 3
			case rng.IntN(1000) == 0:
				length = rng.Int64N(size)
			case step > 3500 && rng.IntN(20) > 0:
				value = 0
			}
			r := Range{from, min(from+length, size)}
			for i := r.From; i < r.To; i++ {
				values[i] = value
			}
			if value == 0 {
				m.Remove(r)
			} else {
				m.Put(r, value)
			}
			if step%500 == 0 {
				original := m
				m = m.Clone()
				original.Remove(Range{0, size})
			}
			want, count := runsIn(values)
			if got := slices.Collect(m.Within(Everything)); !slices.Equal(got, want) || m.Len() != count || m.RunCount() != len(want) {
				t.Fatalf("seed %d step %d: got %v (%d in %d), want %v (%d)", seed, step, got, m.Len(), m.RunCount(), want, count)
			}
			var first Run[int]
			if i := slices.IndexFunc(want, func(run Run[int]) bool { return run.To > from }); i >= 0 {
				first = want[i]
			}
			if got := m.First(from); got != first {
				t.Fatalf("seed %d step %d: First(%d) is %v, want %v", seed, step, from, got, first)
			}
			if m.topBlock() > 2+len(want)/(maxBlockRuns/8) {
				t.Fatalf("seed %d step %d: %d runs take %d blocks", seed, step, len(want), m.topBlock()+1)
			}
			mostBlocks = max(mostBlocks, m.topBlock()+1)
		}
	}
	if mostBlocks < 6 {
		t.Errorf("no map had more than %d blocks", mostBlocks)
	}
}
