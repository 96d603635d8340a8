package diskguard

import "time"

// Step is one kind of thing that is of some use, and goes if room is lacking.
type Step struct {
	Most Amount
	// Free stops once nothing is lacking of what was left.
	Free func(left Amount)
	// OnlySegments spares a walk of the data folder, since those are counted as they go.
	OnlySegments bool
}

const maxFreeingRounds = 4

// freeUp frees room, starting with what costs least, until there is some beyond
// the incoming bytes. It returns what is left. The caller holds mu.
func (g *Guard) freeUp(incoming int64) room {
	before := g.queues.SegmentBytes()
	g.queues.DropFinished()
	if g.queues.SegmentBytes() < before {
		g.measuredAt = time.Time{}
	}
	left := g.roomAfterFreeing(incoming)
	if left.lags && g.unsettledBytes > 0 {
		g.settle()
		left = g.room(incoming)
	}
	if !left.Lacking() {
		return left
	}
	// Writes that were under way, or not yet counted, may take what a round frees.
	for range maxFreeingRounds {
		before := left
		left = g.evict(left, incoming)
		if !left.Lacking() || left.Bytes <= before.Bytes && left.Inodes <= before.Inodes {
			break
		}
	}
	return left
}

// evict frees what is still of some use, and returns what is then left.
func (g *Guard) evict(left room, incoming int64) room {
	g.damaged.survey(g)
	steps := []Step{g.queues.Padding(), g.damaged.copiesStep(g)}
	// Under a quota, nothing tells how much would have to go.
	if g.options.DropOldest && !g.refused.Load() {
		steps = append(steps, g.damaged.queuesStep(g), g.queues.OldestMessages())
	}
	atBest := left.Amount
	for _, step := range steps {
		atBest = atBest.Plus(step.Most)
	}
	// Something else has filled the disk, and all these would be lost for nothing.
	if atBest.Lacking() {
		return left
	}
	for _, step := range steps {
		if left.Lacking() && (left.Bytes <= 0 && step.Most.Bytes > 0 || left.Inodes <= 0 && step.Most.Inodes > 0) {
			step.Free(left.Amount)
			if !step.OnlySegments {
				g.measuredAt = time.Time{}
			}
			left = g.roomAfterFreeing(incoming)
		}
	}
	return left
}

// NoteFreed says that room was given back in some way other than by removing a file.
func (g *Guard) NoteFreed() { g.removed.Store(true) }
