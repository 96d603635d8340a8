package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// comparer is one run of a Plan.
type comparer struct {
	Plan
	brokers  []*broker
	machine  *machine  // nil if no limits are measured
	deadline time.Time // with a Duration
}

// Compare runs each workload on each broker, with the same count for all. The
// brokers take turns round by round, so that a machine whose speed drifts treats
// them alike.
//
// A workload that fails on a broker is noted in the report, and the rest go on.
// If ctx ends, Compare returns the workloads that were finished, and the cause.
func Compare(ctx context.Context, plan Plan) (Report, error) {
	report := Report{Scale: plan.Scale, DurationSeconds: plan.Duration.Seconds()}
	c := &comparer{Plan: plan, deadline: time.Now().Add(plan.Duration)}
	err := c.begin(ctx, &report)
	for i := 0; err == nil && i < len(plan.Workloads); i++ {
		var comparison Comparison
		if comparison, err = c.compare(ctx, i); err == nil {
			report.Comparisons = append(report.Comparisons, comparison)
		}
	}
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		err = cause // It closed whatever failed.
	}
	report.Complete = err == nil
	return report, err
}

func (c *comparer) begin(ctx context.Context, report *Report) error {
	if err := c.Check(); err != nil {
		return err
	}
	for _, target := range c.Targets {
		b, err := target.resolve(ctx)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(c.brokers, func(other *broker) bool { return other.name == b.name }) {
			return fmt.Errorf("two brokers are named %q; put NAME= before their URLs", b.name)
		}
		about, err := b.greet(ctx)
		if err != nil {
			return err
		}
		c.brokers, report.Brokers = append(c.brokers, b), append(report.Brokers, about)
	}
	if err := c.checkRoom(); err != nil {
		return err
	}
	if c.Dir != "" && slices.ContainsFunc(c.Targets, Target.IsLocal) {
		var err error
		if c.machine, err = measureMachine(ctx, c.Dir, c.probeTime()); err != nil {
			return err
		}
		report.Box = &c.machine.Box
	}
	forecast, err := c.forecast()
	if err == nil && c.Announce != nil {
		c.Announce(forecast)
	}
	return err
}

// probeTime is how long to spend on each of the machine's limits, of which there
// are about fifteen.
func (c *comparer) probeTime() time.Duration {
	const longest, shortest = time.Second, 20 * time.Millisecond
	if c.Duration != 0 {
		return max(min(c.Duration/150, longest), shortest)
	}
	return max(time.Duration(min(c.Scale, 1)*float64(longest)), shortest)
}

// A match is one workload on every broker.
type match struct {
	*comparer
	workload Workload
	number   int
	count    int // as measured, since some workloads round it
	outcomes []Outcome
	leftOver error // what could not be deleted
}

func (c *comparer) compare(ctx context.Context, index int) (Comparison, error) {
	w := c.Workloads[index]
	m := &match{comparer: c, workload: w, number: index + 1}
	most, err := c.mostThatFits(w)
	if err != nil {
		return Comparison{}, err
	}
	for i, b := range c.brokers {
		m.outcomes = append(m.outcomes, Outcome{Broker: b.name, Status: Measured})
		if err := b.lacks(w); err != nil {
			m.outcomes[i].fail(err)
		} else if most == 0 {
			m.outcomes[i].fail(skipError("needs more free space"))
		}
	}
	if c.Duration == 0 {
		m.play(ctx, most, c.rounds(w), nil)
	} else {
		m.playWithin(ctx, most, c.timeFor(index))
	}
	if ctx.Err() != nil {
		return Comparison{}, errors.Join(context.Cause(ctx), m.leftOver)
	}
	for i, b := range c.brokers {
		m.outcomes[i].relateTo(&m.outcomes[0])
		if err := c.machine.limit(ctx, w, b, &m.outcomes[i]); err != nil {
			return Comparison{}, fmt.Errorf("measuring the limit of %s: %w", w.Name, err)
		}
	}
	return Comparison{Workload: w.Name, Description: w.Description, Count: m.count, Outcomes: m.outcomes}, nil
}

// play replaces the figures with those of some rounds, on the brokers that have
// not failed. No rounds means one trial. If enough is not nil, it may end them early.
func (m *match) play(ctx context.Context, count, rounds int, enough func() bool) (spent cost) {
	sessions := make([]*session, len(m.brokers))
	for i, b := range m.brokers {
		sessions[i], m.outcomes[i].Figures = newSession(b, m.workload, count), nil
		sessions[i].passes = m.passes(count)
	}
	for round := min(1, rounds); round <= rounds; round++ {
		for i, s := range sessions {
			if m.outcomes[i].Status == Measured && ctx.Err() == nil {
				m.playRound(ctx, s, &m.outcomes[i], Step{Round: round, Rounds: rounds})
			}
		}
		if enough != nil && enough() {
			break
		}
	}
	for i, s := range sessions {
		if err := s.close(ctx); err != nil {
			m.leftOver = errors.Join(m.leftOver, fmt.Errorf("%s: %w", s.broker.name, err))
			if o := &m.outcomes[i]; o.Status != Failed {
				o.fail(err)
			} else if o.Reason != err.Error() {
				o.Reason += "; " + err.Error()
			}
		}
		spent.fill, spent.work = spent.fill+s.cost.fill, spent.work+s.cost.work
	}
	return spent
}

func (m *match) playRound(ctx context.Context, s *session, outcome *Outcome, step Step) {
	step.Workload, step.Number, step.Broker = m.workload.Name, m.number, s.broker.name
	m.tell(step)
	result, err := s.runRound(ctx)
	if step.Err = err; err != nil {
		outcome.fail(err)
	} else {
		outcome.add(result.Metrics)
		m.count, step.Main = max(result.Operations, 1), &result.Metrics[0]
	}
	if ctx.Err() == nil {
		m.tell(step)
	}
}

func (c *comparer) tell(step Step) {
	if c.Progress != nil {
		c.Progress(step)
	}
}
