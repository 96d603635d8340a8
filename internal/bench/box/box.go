// Package box measures what this machine's disk and loopback can do with no
// broker in the way, and what a process or a folder takes of it.
package box

import (
	"context"
	"runtime"
	"slices"
	"time"

	"runnel/internal/bench/task"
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
	err := task.Run(ctx, func(g *task.Group) {
		b.SyncMicroseconds = syncTime(g, dir, each)
		b.RoundTripMicroseconds = roundTripTime(g, each)
		b.LoopbackBytesPerSecond = loopbackRate(g, dir, each, maxBytes)
		b.DiskBytesPerSecond = diskRate(g, dir, 2*each, maxBytes)
	})
	return b, err
}

// Time returns how long some tasks take in parallel.
func Time(g *task.Group, tasks ...func()) time.Duration {
	start := time.Now()
	g.Parallel(tasks...)
	return time.Since(start)
}

// BestRate calls trial with counts that grow from least to at most most, for
// about the time given, and returns the highest count a second. Other programs
// can only slow a trial, so the best one is nearest to what the machine can do.
// Each trial has a group of its own, whose end closes its sockets.
func BestRate(g *task.Group, total time.Duration, least, most int, trial func(g *task.Group, count int) time.Duration) float64 {
	const trials, maxGrowth = 4, 16
	var best float64
	deadline := time.Now().Add(total)
	for count, atMost := min(least, most), 0; ; {
		var elapsed time.Duration
		g.Check(task.Run(g, func(g *task.Group) { elapsed = trial(g, count) }))
		rate := float64(count) / max(elapsed, time.Microsecond).Seconds()
		best = max(best, rate)
		if count == most {
			atMost++
		}
		if atMost == trials || time.Now().After(deadline) {
			return best
		}
		next := min(rate*total.Seconds()/trials, maxGrowth*float64(count), float64(most))
		count = max(int(next), count)
	}
}

// medianTime repeats step for the time given, and returns microseconds. Of a long
// series it takes the quietest quarter, since a busy moment says nothing of the box.
func medianTime(g *task.Group, total time.Duration, maxSteps int, step func()) float64 {
	const minSteps = 5
	var times []time.Duration
	for deadline := time.Now().Add(total); len(times) < minSteps || len(times) < maxSteps && time.Now().Before(deadline); {
		start := time.Now()
		step()
		times = append(times, max(time.Since(start), 1))
		g.Check(g.Err())
	}
	best := slices.Max(times)
	size := max(len(times)/4, minSteps)
	for part := range slices.Chunk(times[:len(times)/size*size], size) {
		slices.Sort(part)
		best = min(best, part[size/2])
	}
	return float64(best) / float64(time.Microsecond)
}
