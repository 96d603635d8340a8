package command

import (
	"strings"
	"testing"
	"time"
)

func TestProgressMeter(t *testing.T) {
	for redraw, want := range map[bool]string{
		false: "Checked 0 B of 4 KiB (0%)\nChecked 3 KiB of 4 KiB (75%)\n",
		true: EraseLine + "Checked 0 B of 4 KiB (0%)" + EraseLine + "Checked 2 KiB of 4 KiB (50%)" +
			EraseLine + "Checked 3 KiB of 4 KiB (75%)" + EraseLine,
	} {
		var got strings.Builder
		now := time.Unix(0, 0)
		meter := ProgressMeter{w: &got, verb: "Checked", redraw: redraw, now: func() time.Time { return now }}
		for kib, wait := range []time.Duration{0, time.Millisecond, time.Second, lineInterval} {
			now = now.Add(wait)
			meter.Update(int64(kib)<<10, 4<<10)
		}
		meter.Finish()
		if got.String() != want {
			t.Errorf("redraw %v: got %q, want %q", redraw, got.String(), want)
		}
	}
}

func TestProgressOfAnEmptyFolder(t *testing.T) {
	var got strings.Builder
	meter := ProgressMeter{w: &got, verb: "Checked", now: time.Now}
	meter.Update(0, 0)
	if want := "Checked 0 B of 0 B (100%)\n"; got.String() != want {
		t.Errorf("got %q, want %q", got.String(), want)
	}
}
