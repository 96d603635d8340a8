package cli

import (
	"fmt"

	"runnel/internal/load"
	"runnel/internal/units"
)

// benchProgress redraws one line on a terminal, and elsewhere adds one for each round.
type benchProgress struct {
	process
	plan   load.Plan
	redraw bool
}

// draw does nothing but on a terminal. It cuts the line short, since one that wraps cannot be erased.
func (p benchProgress) draw(line string) {
	const maxColumns = 79
	if p.redraw {
		fmt.Fprintf(p.stderr, "%s%.*s", eraseLine, maxColumns, printable(line))
	}
}

func (p benchProgress) announce(f load.Forecast) {
	p.draw("")
	takes := ""
	if p.plan.Duration != 0 {
		takes = "take up to about " + formatSpan(p.plan.Duration) + ", "
	}
	p.note("this will %swrite up to about %s, and hold up to %s at once", takes, units.FormatBytes(f.WrittenBytes), units.FormatBytes(f.HeldBytes))
}

func (p benchProgress) show(step load.Step) {
	stage := "trial"
	if step.Rounds > 0 {
		stage = fmt.Sprintf("round %d of %d", step.Round, step.Rounds)
	}
	line := fmt.Sprintf("[%d/%d] %s on %s, %s", step.Number, len(p.plan.Workloads), step.Workload, step.Broker, stage)
	switch {
	case p.redraw:
		p.draw(line)
	case step.Err != nil:
		fmt.Fprintln(p.stderr, printable(line+": "+step.Err.Error()))
	case step.Main != nil:
		fmt.Fprintln(p.stderr, printable(line+": "+formatQuantity(step.Main.Value, step.Main.Unit)))
	}
}
