package command

import (
	"testing"
	"time"
)

func TestSpans(t *testing.T) {
	for span, want := range map[time.Duration]string{-time.Hour: "0s", 59 * time.Second: "59s", 200 * time.Second: "3m 20s", 52 * time.Hour: "2d 4h"} {
		if got := FormatSpan(span); got != want {
			t.Errorf("%v: got %q", span, got)
		}
	}
}
