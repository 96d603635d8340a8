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

// statistic gives the level of a window of samples.
type statistic func(values []int64) int64

// levels are those of three equal windows that follow the warm-up.
type levels struct{ early, middle, late int64 }

// judge fails if a series, sampled at even intervals, has risen by more than allowed.
func judge(series []int64, level statistic, allowed int64) (levels, error) {
	if len(series) < minSamples {
		return levels{}, fmt.Errorf("has %d samples, and a verdict needs %d", len(series), minSamples)
	}
	warm := series[len(series)/warmUpParts:]
	third := len(warm) / 3
	l := levels{level(warm[:third]), level(warm[third : len(warm)-third]), level(warm[len(warm)-third:])}
	if l.early <= 0 {
		return l, fmt.Errorf("is %d, so it was not measured", l.early)
	}
	// A slow start may leave the first window high, which must not hide a rise after it.
	if rise := l.late - min(l.early, l.middle); rise > allowed {
		return l, fmt.Errorf("does not level off: it rose by %d, where %d is allowed", rise, allowed)
	}
	return l, nil
}

// median passes over bursts, and over the saw teeth of garbage collection and retention.
func median(values []int64) int64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// floor is the value that a tenth of the samples are below. Buffers in use or in pools add
// to some samples, and to more of them on a busy machine; a leak adds to all.
func floor(values []int64) int64 {
	return slices.Sorted(slices.Values(values))[len(values)/10]
}
