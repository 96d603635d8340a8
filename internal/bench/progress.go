package bench

import (
	"fmt"

	"runnel/internal/bench/load"
	"runnel/internal/cli/command"
	"runnel/internal/units"
)

// progress redraws one line on a terminal, and elsewhere adds one for each round.
type progress struct {
	command.Process
	plan   load.Plan
	redraw bool
}

// draw does nothing but on a terminal. It cuts the line short, since one that wraps cannot be erased.
func (p progress) draw(line string) {
	const maxColumns = 79
	if p.redraw {
		fmt.Fprintf(p.Stderr, "%s%.*s", command.EraseLine, maxColumns, command.Printable(line))
	}
}

func (p progress) announce(f load.Forecast) {
	takes := ""
	if p.plan.Duration != 0 {
		takes = "take up to about " + command.FormatSpan(p.plan.Duration) + ", "
	}
	p.draw("")
	p.Note("this will %swrite up to about %s, and hold up to %s at once", takes, units.FormatBytes(f.WrittenBytes), units.FormatBytes(f.HeldBytes))
}

func (p progress) show(step load.Step) {
	stage := "trial"
	if step.Rounds > 0 {
		stage = fmt.Sprintf("round %d of %d", step.Round, step.Rounds)
	}
	line := fmt.Sprintf("[%d/%d] %s on %s, %s", step.Number, len(p.plan.Workloads), step.Workload, step.Broker, stage)
	switch {
	case p.redraw:
		p.draw(line)
	case step.Err != nil:
		fmt.Fprintln(p.Stderr, command.Printable(line+": "+step.Err.Error()))
	case step.Main != nil:
		fmt.Fprintln(p.Stderr, command.Printable(line+": "+formatQuantity(step.Main.Value, step.Main.Unit)))
	}
}
