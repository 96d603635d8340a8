// Package term writes text that is safe and easy to read on a terminal.
package term

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"runnel/internal/units"
)

// EraseLine clears the cursor's line and returns to its start.
const EraseLine = "\r\x1b[K"

// Count gives "1 core" or "4 cores".
func Count[T int | int64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Printable escapes what could drive a terminal or start a false line.
func Printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// Span gives a duration in its two largest units: "45s", "3m 20s", "2d 4h".
func Span(span time.Duration) string {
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
