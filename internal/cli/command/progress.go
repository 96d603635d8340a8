package command

import (
	"fmt"
	"io"
	"time"

	"runnel/internal/units"
)

const (
	redrawInterval = 100 * time.Millisecond
	lineInterval   = 3 * time.Second // slow enough for a log

	// EraseLine clears the cursor's line and returns to its start.
	EraseLine = "\r\x1b[K"
)

// A ProgressMeter redraws one line on a terminal, and elsewhere adds a line now and then.
type ProgressMeter struct {
	w        io.Writer
	verb     string
	redraw   bool
	now      func() time.Time
	shownAt  time.Time // zero before the first update
	complete bool
}

func (p Process) NewProgressMeter(verb string) *ProgressMeter {
	return &ProgressMeter{w: p.Stderr, verb: verb, redraw: IsTerminal(p.Stderr), now: time.Now}
}

func (m *ProgressMeter) Update(doneBytes, totalBytes int64) {
	interval, start, end := lineInterval, "", "\n"
	if m.redraw {
		interval, start, end = redrawInterval, EraseLine, ""
	}
	now := m.now()
	// A log's last line must not read as if the work had stopped short.
	last := !m.redraw && doneBytes >= totalBytes
	if m.complete || !last && !m.shownAt.IsZero() && now.Sub(m.shownAt) < interval {
		return
	}
	m.shownAt, m.complete = now, last
	percent := int64(100)
	if doneBytes < totalBytes {
		percent = doneBytes * 100 / totalBytes
	}
	fmt.Fprintf(m.w, "%s%s %s of %s (%d%%)%s", start, m.verb, units.FormatBytes(doneBytes), units.FormatBytes(totalBytes), percent, end)
}

// Finish clears the way for the report.
func (m *ProgressMeter) Finish() {
	if m.redraw && !m.shownAt.IsZero() {
		fmt.Fprint(m.w, EraseLine)
	}
}
