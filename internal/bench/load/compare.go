package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"runnel/internal/bench/task"
)

// comparer is one run of a Plan.
type comparer struct {
	*task.Group
	Plan
	brokers  []*broker
	machine  *machine  // nil if no limits are measured
	deadline time.Time // with a Duration
	leftOver error     // what the latest workload could not delete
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
	err := task.Run(ctx, func(g *task.Group) {
		c.Group = g
		c.begin(&report)
		for i := range plan.Workloads {
			report.Comparisons = append(report.Comparisons, c.compare(i))
		}
	})
	if err != nil {
		return report, errors.Join(err, c.leftOver)
	}
	report.Complete = true
	return report, nil
}

func (c *comparer) begin(report *Report) {
	c.Check(c.Validate())
	for _, target := range c.Targets {
		b := newBroker(c.Group, target)
		b.dir = c.Dir
		if slices.ContainsFunc(c.brokers, func(other *broker) bool { return other.Name == b.Name }) {
			c.Failf("two brokers are named %q; put NAME= before their URLs", b.Name)
		}
		c.brokers, report.Brokers = append(c.brokers, b), append(report.Brokers, b.describe(c.Group))
	}
	c.checkRoom()
	if c.Dir != "" {
		c.machine = measureMachine(c.Group, c.Dir, c.probeTime())
		report.Box = &c.machine.Box
	}
	if c.Announce != nil {
		c.Announce(c.forecast())
	}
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

// eligible returns the brokers that have what a workload needs.
func (c *comparer) eligible(w Workload) []*broker {
	return slices.DeleteFunc(slices.Clone(c.brokers), func(b *broker) bool { return b.lacks(w) != nil })
}

// A benchmark is one workload on every broker.
type benchmark struct {
	*comparer
	Comparison
	workload Workload
	number   int
}

func (c *comparer) compare(index int) Comparison {
	w := c.Workloads[index]
	b := &benchmark{c, Comparison{Workload: w.Name, Description: w.Description}, w, index + 1}
	most := c.mostThatFits(w)
	for i, broker := range c.brokers {
		b.Outcomes = append(b.Outcomes, Outcome{Broker: broker.Name, Status: Measured})
		if err := broker.lacks(w); err != nil {
			b.Outcomes[i].fail(err)
		} else if most == 0 {
			b.Outcomes[i].fail(skipError("needs more free space"))
		}
	}
	if c.Duration == 0 {
		b.run(size{most, c.rounds(w)}, time.Time{})
	} else {
		b.runWithin(most, c.timeFor(index))
	}
	c.leftOver = nil // The outcomes say it.
	for i, broker := range c.brokers {
		b.Outcomes[i].relateTo(&b.Outcomes[0])
		if err := c.machine.setLimit(c, w, broker, &b.Outcomes[i]); err != nil {
			c.Failf("measuring the limit of %s: %w", w.Name, err)
		}
	}
	return b.Comparison
}

// run replaces the figures with those of some rounds, on the brokers that have
// not failed. Unless the deadline is zero, no round but the first starts after it.
func (b *benchmark) run(z size, deadline time.Time) (spent cost) {
	sessions := make([]*session, len(b.brokers))
	for i, broker := range b.brokers {
		sessions[i], b.Outcomes[i].Figures = newSession(broker, b.workload, z.count), nil
	}
	for round := range max(z.rounds, 1) {
		if round > 0 && !deadline.IsZero() && time.Now().After(deadline) {
			break
		}
		for i, s := range sessions {
			b.runRound(s, &b.Outcomes[i], Step{Round: round + 1, Rounds: z.rounds})
		}
	}
	for i, s := range sessions {
		if err := s.close(b); err != nil {
			b.leftOver = errors.Join(b.leftOver, fmt.Errorf("%s: %w", s.broker.Name, err))
			b.Outcomes[i].fail(err)
		}
		spent.fill, spent.work = spent.fill+s.cost.fill, spent.work+s.cost.work
	}
	b.Check(b.Err()) // An interrupted run ends here, once it has cleaned up.
	return spent
}

func (b *benchmark) runRound(s *session, outcome *Outcome, step Step) {
	if outcome.Status != Measured || b.Err() != nil {
		return
	}
	step.Workload, step.Number, step.Broker = b.Workload, b.number, s.broker.Name
	b.progress(step)
	result, err := s.runRound(b)
	if err != nil {
		outcome.fail(err)
		step.Err = err
	} else {
		outcome.add(result.Metrics)
		b.Count, step.Main = max(result.Operations, 1), &result.Metrics[0] // Some workloads round the count.
	}
	b.progress(step)
}

func (c *comparer) progress(step Step) {
	if c.Progress != nil && c.Err() == nil {
		c.Progress(step)
	}
}
