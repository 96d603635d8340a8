package box

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"runnel/internal/bench/task"
)

func TestMeasureLeavesNoFiles(t *testing.T) {
	dir := t.TempDir()
	b, err := Measure(t.Context(), dir, time.Millisecond, 1<<20)
	if err != nil || min(b.SyncMicroseconds, b.DiskBytesPerSecond, b.LoopbackBytesPerSecond, b.RoundTripMicroseconds) <= 0 {
		t.Errorf("got %+v, %v", b, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Measure(ctx, dir, time.Hour, 1<<20); !errors.Is(err, context.Canceled) {
		t.Errorf("once cancelled: %v", err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestBestRateGrowsToItsBoundAndTakesTheBest(t *testing.T) {
	largest := 0
	var rate float64
	err := task.Run(t.Context(), func(g *task.Group) {
		rate = BestRate(g, time.Hour, 1, 1000, func(_ *task.Group, count int) time.Duration {
			largest = max(largest, count)
			return time.Second + time.Duration(count)*time.Millisecond
		})
	})
	if err != nil || largest != 1000 || rate != 500 {
		t.Errorf("got %v a second with at most %d, %v", rate, largest, err)
	}
}
