package load

import (
	"context"
	"slices"
	"time"
)

// cost is the part of a session's time that grows with its count.
type cost struct {
	fill time.Duration // spent once
	work time.Duration // spent in each round
}

// runners returns the brokers that have what a workload needs.
func (c *comparer) runners(w Workload) []*broker {
	return slices.DeleteFunc(slices.Clone(c.brokers), func(b *broker) bool { return b.lacks(w) != nil })
}

// shares is a workload's claim on the run's time.
func (c *comparer) shares(w Workload) int { return len(c.runners(w)) * (1 + w.extraTime) }

// fixedTime is what a workload takes at any count, where syncs are slow enough for that to matter.
func (c *comparer) fixedTime(w Workload) time.Duration {
	if c.machine == nil {
		return 0
	}
	return time.Duration(float64(len(c.runners(w))*w.fixedSyncs) * c.machine.SyncMicroseconds * float64(time.Microsecond))
}

// timeFor divides the time that is left among the workloads that are left, so
// that later ones make up for one that overran.
func (c *comparer) timeFor(index int) time.Duration {
	left, total := time.Until(c.deadline), 0
	for _, w := range c.Workloads[index:] {
		left, total = left-c.fixedTime(w), total+c.shares(w)
	}
	w := c.Workloads[index]
	return c.fixedTime(w) + left/time.Duration(max(total, 1))*time.Duration(c.shares(w))
}

// passes makes up for a short stream: what a slow disk fills in its time is read
// in too few milliseconds to measure.
func (m *match) passes(count int) int {
	const maxPasses = 8
	if m.Duration == 0 || !m.workload.rereads {
		return 1
	}
	return max(min(m.workload.Count/max(count, 1), maxPasses), 1)
}

// playWithin runs trials that grow from the least count, and then as large
// rounds as there is time for. If there is none, the last trial is the result.
func (m *match) playWithin(ctx context.Context, most int, allowed time.Duration) {
	deadline := time.Now().Add(allowed)
	p := pace{most: most, rounds: m.rounds(m.workload), keepRounds: m.Rounds != 0}
	next := move{count: min(m.workload.least, most)}
	if next.count == most {
		next.rounds = p.rounds
	}
	for next.rounds == 0 {
		start := time.Now()
		spent := m.play(ctx, next.count, 0, nil)
		if ctx.Err() != nil || !slices.ContainsFunc(m.outcomes, func(o Outcome) bool { return o.Status == Measured }) {
			return
		}
		if next = p.after(next.count, spent, time.Since(start), time.Until(deadline)); next.count == 0 {
			return
		}
	}
	m.play(ctx, next.count, next.rounds, func() bool { return !p.keepRounds && time.Now().After(deadline) })
}

// pace chooses counts and rounds.
type pace struct {
	most       int
	rounds     int
	keepRounds bool // even if they overrun
}

// A move without rounds is another trial, and one without a count is to stop.
type move struct{ count, rounds int }

// after takes a trial's count, its cost and its whole time.
func (p pace) after(count int, spent cost, whole, left time.Duration) move {
	const (
		// A trial says little about a run that is more than this much longer.
		maxGrowth = 12
		// Less growth than this is not worth a second run, or fewer rounds.
		minGrowth = 2
	)
	fixed := whole - spent.fill - spent.work
	toMost := float64(p.most) / float64(count)
	growthFor := func(rounds int) float64 {
		spare, each := left-time.Duration(rounds)*fixed, spent.fill+time.Duration(rounds)*spent.work
		return min(float64(spare)/float64(max(each, 1)), toMost)
	}
	rounds := p.rounds
	if !p.keepRounds && growthFor(rounds) < min(minGrowth, toMost) {
		rounds = 1
	}
	switch growth := growthFor(rounds); {
	case rounds == 1 && growth < minGrowth:
		return move{}
	case growth > maxGrowth && left > 4*time.Duration(rounds)*fixed:
		return move{count: int(float64(count) * max(min(growth/4, maxGrowth), minGrowth))}
	default:
		return move{min(int(float64(count)*max(growth, 1)+0.5), p.most), rounds}
	}
}
