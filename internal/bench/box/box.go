// Package box measures what this machine's disk and loopback can do with no
// broker in the way.
package box

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"
)

// Box describes the machine. It marshals to JSON.
type Box struct {
	OS        string `json:"os"`
	Arch      string `json:"arch"`
	Processor string `json:"processor,omitempty"`
	Cores     int    `json:"cores"`
	InMemory  bool   `json:"disk_in_memory"`

	SyncMicroseconds       float64 `json:"sync_us"`
	DiskBytesPerSecond     float64 `json:"disk_bytes_per_second"`
	LoopbackBytesPerSecond float64 `json:"loopback_bytes_per_second"`
	RoundTripMicroseconds  float64 `json:"round_trip_us"`
}

// Measure spends about the time given on each figure. Its files are in dir, hold
// at most maxBytes at once, and are removed.
func Measure(ctx context.Context, dir string, each time.Duration, maxBytes int64) (Box, error) {
	b := Box{OS: runtime.GOOS, Arch: runtime.GOARCH, Processor: processor(), Cores: runtime.NumCPU(), InMemory: InMemory(dir)}
	var err error
	if b.SyncMicroseconds, err = syncTime(ctx, dir, each); err != nil {
		return b, fmt.Errorf("timing a sync: %w", err)
	}
	if b.RoundTripMicroseconds, err = roundTripTime(ctx, each); err != nil {
		return b, fmt.Errorf("timing a round trip on loopback: %w", err)
	}
	if b.LoopbackBytesPerSecond, err = loopbackRate(ctx, dir, each, maxBytes); err != nil {
		return b, fmt.Errorf("measuring loopback: %w", err)
	}
	if b.DiskBytesPerSecond, err = diskRate(ctx, dir, 2*each, maxBytes); err != nil {
		return b, fmt.Errorf("measuring the disk: %w", err)
	}
	return b, nil
}

// BestRate calls trial with counts that grow from least to at most most, for
// about the time given, and returns the highest count a second. Other programs
// can only slow a trial, so the best one is nearest to what the machine can do.
func BestRate(ctx context.Context, total time.Duration, least, most int, trial func(count int) (time.Duration, error)) (float64, error) {
	const trials, maxGrowth = 4, 16
	var best float64
	deadline := time.Now().Add(total)
	for count, atMost := min(least, most), 0; ; {
		elapsed, err := trial(count)
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		} else if err != nil {
			return 0, err
		}
		rate := float64(count) / max(elapsed, time.Microsecond).Seconds()
		best = max(best, rate)
		if count == most {
			atMost++
		}
		if atMost == trials || time.Now().After(deadline) {
			return best, nil
		}
		next := min(rate*total.Seconds()/trials, maxGrowth*float64(count), float64(most))
		count = max(int(next), count)
	}
}

// medianTime repeats step for the time given, and returns microseconds. Of a long
// series it takes the quietest quarter, since a busy moment says nothing of the box.
func medianTime(ctx context.Context, total time.Duration, maxSteps int, step func() error) (float64, error) {
	const minSteps = 5
	var times []time.Duration
	for deadline := time.Now().Add(total); len(times) < minSteps || len(times) < maxSteps && time.Now().Before(deadline); {
		start := time.Now()
		if err := step(); err != nil {
			return 0, err
		}
		times = append(times, max(time.Since(start), 1))
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
	}
	best := slices.Max(times)
	size := max(len(times)/4, minSteps)
	for part := range slices.Chunk(times[:len(times)/size*size], size) {
		slices.Sort(part)
		best = min(best, part[size/2])
	}
	return float64(best) / float64(time.Microsecond), nil
}
