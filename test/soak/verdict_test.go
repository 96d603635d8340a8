package soak

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestVerdict(t *testing.T) {
	const (
		seconds, level, allowed = 1800, 1000, 10
		rises                   = "does not level off"
	)
	random := rand.New(rand.NewPCG(1, 1))
	noise := func() int64 { return random.Int64N(41) - 20 }
	during := func(second, from, until, amount int64) int64 {
		if from <= second && second < until {
			return amount
		}
		return 0
	}
	for _, c := range []struct {
		name    string
		samples int64
		at      func(second int64) int64
		want    string // in the error, or "" for none
	}{
		{"flat", seconds, func(int64) int64 { return level }, ""},
		{"noise above the allowance", seconds, func(int64) int64 { return level + noise() }, ""},
		{"saw teeth", seconds, func(s int64) int64 { return level + s%20*50 }, ""},
		{"a rise that ends with the warm-up", seconds, func(s int64) int64 { return level + 10*min(s, 360) }, ""},
		{"a burst at the end", seconds, func(s int64) int64 { return level + during(s, 1700, seconds, level) }, ""},
		{"a fall", seconds, func(s int64) int64 { return 3*level - s }, ""},
		{"a late step of what is allowed", seconds, func(s int64) int64 { return level + during(s, 1300, seconds, allowed) }, ""},
		{"a late step of one more", seconds, func(s int64) int64 { return level + during(s, 1300, seconds, allowed+1) }, rises},
		{"one a minute", seconds, func(s int64) int64 { return level + s/60 }, rises},
		{"one a minute under noise", seconds, func(s int64) int64 { return level + s/60 + noise() }, rises},
		{"one a minute under saw teeth", seconds, func(s int64) int64 { return level + s/60 + s%20*5 }, rises},
		{"a leak after a high start", seconds, func(s int64) int64 { return level + s/20 + during(s, 0, 800, level) }, rises},
		{"a reading that is always zero", seconds, func(int64) int64 { return 0 }, "not measured"},
		{"a short run", minSamples - 1, func(int64) int64 { return level }, "a verdict needs"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var series []int64
			for second := range c.samples {
				series = append(series, c.at(second))
			}
			for name, level := range map[string]statistic{"median": median, "floor": floor} {
				got, err := judge(series, level, allowed)
				if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
					t.Errorf("by the %s: got %+v and the error %v, want %q", name, got, err, c.want)
				}
			}
		})
	}
}

func TestFloorTellsALeakFromPools(t *testing.T) {
	const seconds, heapKiB, poolKiB, allowedKiB = 1800, 4000, 1500, 384
	for _, c := range []struct {
		name string
		// The pools are full in a share of the samples that drifts from one percentage to another.
		fullFrom, fullTo, leakKiBPerMinute int64
		failsByMedian, failsByFloor        bool
	}{
		{"pools that are full ever more often", 20, 80, 0, true, false},
		{"a slow leak", 30, 30, 30, true, true},
		{"a slow leak while pools are full ever less often", 80, 20, 30, false, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 1))
			var series []int64
			for second := range int64(seconds) {
				heap := heapKiB + c.leakKiBPerMinute*second/60 + random.Int64N(100)
				if random.Int64N(100) < c.fullFrom+(c.fullTo-c.fullFrom)*second/seconds {
					heap += poolKiB
				}
				series = append(series, heap)
			}
			if got, err := judge(series, median, allowedKiB); (err != nil) != c.failsByMedian {
				t.Errorf("by the median: got %+v and the error %v", got, err)
			}
			if got, err := judge(series, floor, allowedKiB); (err != nil) != c.failsByFloor {
				t.Errorf("by the floor: got %+v and the error %v", got, err)
			}
		})
	}
}
