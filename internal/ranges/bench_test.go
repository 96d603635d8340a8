package ranges

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func BenchmarkUseInOrder(b *testing.B) {
	var set Set
	for next := int64(0); b.Loop(); next += 2 {
		set.Add(Range{next, next + 1})
		set.Add(Range{next + 1, next + 2})
		set.Remove(Range{next, next + 1})
		set.Remove(Range{next + 1, next + 2})
	}
}

func BenchmarkRemoveInRandomOrder(b *testing.B) {
	for _, size := range []int{26_000, 260_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			order := rand.New(rand.NewPCG(1, 0)).Perm(size)
			for b.Loop() {
				set := Of(Range{0, int64(size)})
				for _, n := range order {
					set.Remove(Range{int64(n), int64(n) + 1})
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*size), "ns/removal")
		})
	}
}
