package ranges

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func runsOf(members []bool) (runs []Range, count int64) {
	for i, member := range members {
		if !member {
			continue
		}
		count++
		if n := len(runs); n > 0 && runs[n-1].To == int64(i) {
			runs[n-1].To++
		} else {
			runs = append(runs, Range{int64(i), int64(i) + 1})
		}
	}
	return runs, count
}

func TestSetAgreesWithABitmap(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var set Set
		members := make([]bool, 80)
		for step := range 200 {
			from := rng.Int64N(70)
			r, add := Range{from, from + rng.Int64N(10)}, rng.IntN(2) == 0
			var present int64
			for i := r.From; i < r.To; i++ {
				if members[i] {
					present++
				}
				members[i] = add
			}
			if add {
				set.Add(r)
			} else if removed := set.Remove(r); removed != present {
				t.Fatalf("seed %d step %d: removing %v took %d, want %d", seed, step, r, removed, present)
			}
			want, count := runsOf(members)
			if !slices.Equal(set.Runs(), want) || set.Len() != count {
				t.Fatalf("seed %d step %d: got %v (%d), want %v (%d)", seed, step, set.Runs(), set.Len(), want, count)
			}
			if lowest, ok := set.Min(); ok != (count > 0) || ok && lowest != want[0].From {
				t.Fatalf("seed %d step %d: Min is %d, %t of %v", seed, step, lowest, ok, want)
			}
			var later Range
			if i := slices.IndexFunc(want, func(run Range) bool { return run.To > from }); i >= 0 {
				later = Range{max(want[i].From, from), want[i].To}
			}
			if got := set.FirstFrom(from); got != later {
				t.Fatalf("seed %d step %d: FirstFrom(%d) is %v, want %v", seed, step, from, got, later)
			}
			asked := members[from+1 : from+4]
			r = Range{from + 1, from + 4}
			if set.HasAny(r) != slices.Contains(asked, true) || set.HasAll(r) == slices.Contains(asked, false) {
				t.Fatalf("seed %d step %d: of %v, %v has any: %t, and all: %t", seed, step, r, want, set.HasAny(r), set.HasAll(r))
			}
		}
	}
}

func TestUseInOrderAllocatesNothing(t *testing.T) {
	var set Set
	next := int64(0)
	allocations := testing.AllocsPerRun(1000, func() {
		set.Add(Range{next, next + 1})
		set.Add(Range{next + 1, next + 2})
		set.Remove(Range{next, next + 1})
		set.Remove(Range{next + 1, next + 2})
		next += 2
	})
	if allocations != 0 {
		t.Errorf("%v allocations a round", allocations)
	}
}

func TestSetsCombineAsBitmapsDo(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 1))
		size := 1 + rng.IntN(120)
		var a, b Set
		union, difference, common := make([]bool, size), make([]bool, size), make([]bool, size)
		for i := range int64(size) {
			inA, inB := rng.IntN(3) > 0, rng.IntN(2) > 0
			if inA {
				a.Add(Range{i, i + 1})
			}
			if inB {
				b.Add(Range{i, i + 1})
			}
			union[i], difference[i], common[i] = inA || inB, inA && !inB, inA && inB
		}
		merged, subtracted, shared := a.Clone(), a.Clone(), a.Common(&b)
		merged.Merge(&b)
		subtracted.Subtract(&b)
		for got, members := range map[*Set][]bool{&merged: union, &subtracted: difference, &shared: common} {
			if want, count := runsOf(members); !slices.Equal(got.Runs(), want) || got.Len() != count {
				t.Fatalf("seed %d: %v and %v gave %v (%d), want %v", seed, a.Runs(), b.Runs(), got.Runs(), got.Len(), want)
			}
		}
	}
}
