package command

import (
	"fmt"
	"time"

	"runnel/internal/units"
)

// FormatSpan gives a duration in its two largest units: "45s", "3m 20s", "2d 4h".
func FormatSpan(span time.Duration) string {
	span = max(span, 0)
	steps := []struct {
		size time.Duration
		name string
	}{{units.Day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}}
	for i, step := range steps[:len(steps)-1] {
		next := steps[i+1]
		if span >= step.size {
			return fmt.Sprintf("%d%s %d%s", span/step.size, step.name, span%step.size/next.size, next.name)
		}
	}
	return fmt.Sprintf("%ds", span/time.Second)
}

// FormatAgo gives "" for the zero time.
func FormatAgo(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return FormatSpan(time.Since(t)) + " ago"
}

func FormatTime(t time.Time) string { return t.Local().Format(time.RFC3339) }

func YesOrNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}

const DefaultVHost = "/"

// QuoteQueue names the virtual host too, unless it is the default one.
func QuoteQueue(vhost, queue string) string {
	if vhost == DefaultVHost {
		return fmt.Sprintf("%q", queue)
	}
	return fmt.Sprintf("%q in %q", queue, vhost)
}
