package broker

import (
	"time"

	"runnel/internal/config"
	"runnel/internal/storage/seglog"
)

const maxFreeingRounds = 4

// freeUp frees room, starting with what costs least, until there is some beyond
// the incoming bytes. It returns what is left. The caller holds mu.
func (g *diskGuard) freeUp(incoming int64) room {
	b := g.broker
	queues, before := append(b.allQueues(), b.deletedQueues()...), b.segmentBytes()
	_ = inParallel(queues, (*Queue).dropFinished)
	if b.segmentBytes() < before {
		g.measuredAt = time.Time{}
	}
	left := g.roomAfterFreeing(incoming)
	if left.lags && g.unsettledBytes > 0 {
		g.settle()
		left = g.room(incoming)
	}
	if !left.lacking() {
		return left
	}
	// Writes that were under way, or not yet counted, may take what a round frees.
	for range maxFreeingRounds {
		before := left
		left = g.sacrifice(queues, left, incoming)
		if !left.lacking() || left.bytes <= before.bytes && left.inodes <= before.inodes {
			break
		}
	}
	return left
}

// sacrifice frees what is still of some use, and returns what is then left.
func (g *diskGuard) sacrifice(queues []*Queue, left room, incoming int64) room {
	b := g.broker
	g.damaged.survey(b)
	steps := []freeingStep{paddingOf(queues), g.damaged.copiesStep(b)}
	// Under a quota, nothing tells how much would have to go.
	if b.config.Storage.WhenFull == config.WhenFullDropOldest && !g.refused.Load() {
		steps = append(steps, g.damaged.queuesStep(b), b.oldestMessages())
	}
	atBest := left.amount
	for _, step := range steps {
		atBest = atBest.plus(step.most)
	}
	// Something else has filled the disk, and all these would be lost for nothing.
	if atBest.lacking() {
		return left
	}
	for _, step := range steps {
		if left.lacking() && (left.bytes <= 0 && step.most.bytes > 0 || left.inodes <= 0 && step.most.inodes > 0) {
			step.free(left.amount)
			if !step.onlySegments {
				g.measuredAt = time.Time{}
			}
			left = g.roomAfterFreeing(incoming)
		}
	}
	return left
}

// freeingStep is one kind of thing that is of some use, and goes if room is lacking.
type freeingStep struct {
	most amount
	// free stops once nothing is lacking of what was left.
	free func(left amount)
	// onlySegments spares a walk of the data folder, since those are counted as they go.
	onlySegments bool
}

// dropFinished frees all that nobody will read again.
func (q *Queue) dropFinished() error {
	defer q.broker.liveness.expiring.progress()
	if c, isClassic := q.contents.(*classic); isClassic && !q.Closed() {
		c.freeAll()
	}
	if s, isStream := q.contents.(*stream); isStream && !q.Closed() {
		s.expire()
	}
	return nil
}

// paddingOf is the zeros written ahead, without which acknowledgements may not be recorded on a disk that is quite full.
func paddingOf(queues []*Queue) freeingStep {
	var step freeingStep
	padded := make(map[*seglog.Log]*Queue)
	for _, q := range queues {
		for _, log := range q.allLogs() {
			if bytes := log.Padding(); bytes > 0 {
				padded[log], step.most.bytes = q, step.most.bytes+bytes
			}
		}
	}
	step.free = func(amount) {
		for log, q := range padded {
			q.reportFailure("free the room that was written ahead", log.DropPadding())
			q.broker.disk.removed.Store(true)
		}
	}
	return step
}

func (q *Queue) allLogs() []*seglog.Log {
	if q.Closed() {
		return nil
	}
	if c, isClassic := q.contents.(*classic); isClassic {
		return c.logs()
	}
	return q.contents.messageLogs()
}

// rollIfFarPastLimit ends a stream's only segment while publishers can still send
// the few messages that replace it. Once they were blocked, it would stay for good.
func (s *stream) rollIfFarPastLimit() {
	l := s.limits.Load()
	if l.MaxLength == 0 && l.MaxLengthBytes == 0 {
		return
	}
	stats := s.log.Stats()
	far := l.MaxLength > 0 && stats.Records/2 >= l.MaxLength || l.MaxLengthBytes > 0 && stats.Bytes/2 >= l.MaxLengthBytes
	if far && stats.Segments == 1 && stats.Bytes > idleKeptBytes {
		s.log.Roll()
	}
}
