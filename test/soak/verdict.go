package soak

import (
	"fmt"
	"slices"
)

const (
	// warmUpParts is such that the first part of a run, in which caches and retention fill, is not judged.
	warmUpParts = 5
	// minSamples leaves each window enough for its median to pass over a few odd ones.
	minSamples = 30
)

// levels are the medians of three equal windows that follow the warm-up. Medians
// pass over bursts, and over the saw teeth of garbage collection and retention.
type levels struct{ early, middle, late int64 }

// judge fails if a series, sampled at even intervals, has risen by more than allowed.
func judge(series []int64, allowed int64) (levels, error) {
	if len(series) < minSamples {
		return levels{}, fmt.Errorf("has %d samples, and a verdict needs %d", len(series), minSamples)
	}
	warm := series[len(series)/warmUpParts:]
	third := len(warm) / 3
	l := levels{median(warm[:third]), median(warm[third : len(warm)-third]), median(warm[len(warm)-third:])}
	if l.early <= 0 {
		return l, fmt.Errorf("is %d, so it was not measured", l.early)
	}
	// A slow start may leave the first window high, which must not hide a rise after it.
	if rise := l.late - min(l.early, l.middle); rise > allowed {
		return l, fmt.Errorf("does not level off: it rose by %d, where %d is allowed", rise, allowed)
	}
	return l, nil
}

func median(values []int64) int64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
