package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
)

// Plan is a comparison to run.
type Plan struct {
	Targets   []Target // the first is the baseline for ratios
	Workloads []Workload
	Rounds    int
	Scale     float64   // multiplies each workload's count
	Progress  io.Writer // gets a line after each round; may be nil
}

// Compare runs each workload on each broker. The brokers take turns round by
// round, so that a machine whose speed drifts treats them alike.
//
// A workload that fails on a broker is noted in the report, and the rest go on.
// If ctx ends, Compare returns the workloads that were finished, and the cause.
func Compare(ctx context.Context, plan Plan) (Report, error) {
	report := Report{Rounds: plan.Rounds, Scale: plan.Scale}
	brokers, err := plan.check(ctx)
	if err != nil {
		return report, err
	}
	for _, b := range brokers {
		report.Brokers = append(report.Brokers, b.name)
	}
	for _, w := range plan.Workloads {
		comparison := plan.compare(ctx, brokers, w)
		if ctx.Err() != nil {
			return report, context.Cause(ctx)
		}
		report.Comparisons = append(report.Comparisons, comparison)
	}
	return report, nil
}

// check finds a wrong address or password before any long run has started.
func (p Plan) check(ctx context.Context) ([]*broker, error) {
	// This keeps the largest count within a 32-bit int.
	const maxScale = 100
	switch {
	case len(p.Targets) == 0:
		return nil, errors.New("no broker to measure")
	case p.Rounds < 1:
		return nil, fmt.Errorf("rounds is %d, but must be at least 1", p.Rounds)
	case math.IsNaN(p.Scale) || p.Scale <= 0 || p.Scale > maxScale:
		return nil, fmt.Errorf("scale is %v, but must be above 0 and at most %d", p.Scale, maxScale)
	}
	var brokers []*broker
	for _, target := range p.Targets {
		b, err := target.resolve()
		if err != nil {
			return nil, err
		}
		c, err := b.dial(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", b.name, err)
		}
		c.close()
		brokers = append(brokers, b)
	}
	return brokers, nil
}

func (p Plan) compare(ctx context.Context, brokers []*broker, w Workload) Comparison {
	count := max(int(math.Round(float64(w.Count)*p.Scale)), 1)
	sessions := make([]*session, len(brokers))
	outcomes := make([]Outcome, len(brokers))
	for i, b := range brokers {
		sessions[i] = newSession(b, w, count)
		outcomes[i] = Outcome{Broker: b.name, Status: Measured}
	}
	for round := 1; round <= p.Rounds; round++ {
		for i, s := range sessions {
			if outcomes[i].Status != Measured || ctx.Err() != nil {
				continue
			}
			result, err := s.runRound(ctx)
			if err != nil {
				outcomes[i].fail(err)
				p.logf("%s on %s: %v", w.Name, s.broker.name, err)
				continue
			}
			outcomes[i].add(result.Metrics)
			main := result.Metrics[0]
			p.logf("%s on %s, round %d of %d: %s %s", w.Name, s.broker.name, round, p.Rounds, formatFigure(main.Value), main.Unit)
		}
	}
	for i, s := range sessions {
		if err := s.close(ctx); err != nil {
			p.logf("%s on %s: %v", w.Name, s.broker.name, err)
			if outcomes[i].Status != Failed {
				outcomes[i].fail(err)
			}
		}
		outcomes[i].relateTo(&outcomes[0])
	}
	return Comparison{Workload: w.Name, Description: w.Description, Count: count, Outcomes: outcomes}
}

func (p Plan) logf(format string, args ...any) {
	if p.Progress != nil {
		fmt.Fprintf(p.Progress, format+"\n", args...)
	}
}
