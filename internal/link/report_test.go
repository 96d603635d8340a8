package link

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRetriesAndFlappingDoNotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		r := report{logger: slog.New(slog.NewTextHandler(&log, nil))}
		expectLines := func(want int) {
			t.Helper()
			if got := strings.Count(log.String(), "\n"); got != want {
				t.Fatalf("got %d lines, want %d:\n%s", got, want, &log)
			}
		}
		for range 100 {
			r.stalled(Down, errors.New("refused"))
		}
		expectLines(1)
		for range 100 {
			r.running()
			r.stalled(Down, errors.New("refused"))
		}
		expectLines(logBurst)
		time.Sleep(logInterval)
		r.stalled(Down, errors.New("refused"))
		expectLines(logBurst + 1)
		if status := r.snapshot(); status.Errors != 201 {
			t.Errorf("got %+v", status)
		}
	})
}
