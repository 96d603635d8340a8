package load

import (
	"slices"
	"time"
)

// cost is the part of a session's time that grows with its count.
type cost struct {
	fill time.Duration // spent once
	work time.Duration // spent in each round
}

// weight is a workload's claim on the run's time.
func (c *comparer) weight(w Workload) int { return len(c.eligible(w)) * (1 + w.extraTime) }

// timeShare is the part that a workload gets of the time for several.
func (c *comparer) timeShare(w Workload, among []Workload) float64 {
	total := 0
	for _, other := range among {
		total += c.weight(other)
	}
	return float64(c.weight(w)) / float64(max(total, 1))
}

// timeFor divides the time that is left among the workloads that are left, so
// that later ones make up for one that overran.
func (c *comparer) timeFor(index int) time.Duration {
	return time.Duration(float64(time.Until(c.deadline)) * c.timeShare(c.Workloads[index], c.Workloads[index:]))
}

// runWithin runs trials that grow from the least count, and then as large
// rounds as there is time for. If there is none, the last trial is the result.
func (b *benchmark) runWithin(most int, allowed time.Duration) {
	deadline := time.Now().Add(allowed)
	c := calibration{most: most, rounds: b.rounds(b.workload), keepRounds: b.Rounds != 0}
	next := size{count: min(b.workload.least, most)}
	if next.count == most {
		next.rounds = c.rounds
	}
	for next.rounds == 0 {
		start := time.Now()
		spent := b.run(next, time.Time{})
		next = c.after(next.count, spent, time.Since(start), time.Until(deadline))
		if next.count == 0 || !slices.ContainsFunc(b.Outcomes, func(o Outcome) bool { return o.Status == Measured }) {
			return
		}
	}
	if c.keepRounds {
		deadline = time.Time{}
	}
	b.run(next, deadline)
}

// calibration chooses counts and rounds.
type calibration struct {
	most       int
	rounds     int
	keepRounds bool // even if they overrun
}

// size is what to run. One without rounds is a trial, and one without a count is nothing.
type size struct{ count, rounds int }

// after takes a trial's count, its cost and its whole time.
func (c calibration) after(count int, spent cost, whole, left time.Duration) size {
	const (
		// A trial says little about a run that is more than this much longer.
		maxGrowth = 12
		// Less growth than this is not worth a second run, or fewer rounds.
		minGrowth = 2
	)
	fixed := whole - spent.fill - spent.work
	toMost := float64(c.most) / float64(count)
	growthFor := func(rounds int) float64 {
		spare, each := left-time.Duration(rounds)*fixed, spent.fill+time.Duration(rounds)*spent.work
		return min(float64(spare)/float64(max(each, 1)), toMost)
	}
	rounds := c.rounds
	if !c.keepRounds && growthFor(rounds) < min(minGrowth, toMost) {
		rounds = 1
	}
	growth := growthFor(rounds)
	switch {
	case rounds == 1 && growth < minGrowth:
		return size{}
	case growth > maxGrowth && left > 4*time.Duration(rounds)*fixed:
		return size{count: int(float64(count) * max(min(growth/4, maxGrowth), minGrowth))}
	default:
		return size{min(int(float64(count)*max(growth, 1)+0.5), c.most), rounds}
	}
}
