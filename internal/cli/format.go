package cli

import (
	"fmt"
	"time"

	"runnel/internal/units"
)

// formatSpan gives a duration in its two largest units: "45s", "3m 20s", "2d 4h".
func formatSpan(span time.Duration) string {
	span = max(span, 0)
	steps := []struct {
		size time.Duration
		name string
	}{{units.Day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}}
	for i, step := range steps[:len(steps)-1] {
		if next := steps[i+1]; span >= step.size {
			return fmt.Sprintf("%d%s %d%s", span/step.size, step.name, span%step.size/next.size, next.name)
		}
	}
	return fmt.Sprintf("%ds", span/time.Second)
}

// formatAgo gives "" for the zero time.
func formatAgo(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return formatSpan(time.Since(t)) + " ago"
}

func formatTime(t time.Time) string { return t.Local().Format(time.RFC3339) }

func yesOrNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
