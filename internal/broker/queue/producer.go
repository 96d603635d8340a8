package queue

import (
	"slices"
	"sync"

	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// maxMissingRuns bounds a producerSet's memory. Past it, all its producers are nacked for good.
	maxMissingRuns = 4096
	// minSweptProducers is how many a producerSet holds before it looks for idle ones.
	minSweptProducers = 64
)

// producerSet keeps one channel's producers in order. A stream knows only each
// producer's highest sequence number, so if a later message got through before
// a returned or nacked one, the resend of that one would look like a repeat.
// But for sweepAtRest, it belongs to the goroutine that fills the batcher.
type producerSet struct {
	// mu is held, and inRound is set, from the first find of a round to its end.
	mu      sync.Mutex
	inRound bool

	byID    map[string]*producer
	sweepAt int
	// leftAtRest is how many the last sweepAtRest could not forget.
	leftAtRest int
	// round counts the writes of the batcher.
	round       uint64
	missingRuns int
}

// producer is what one channel has sent under one ID.
type producer struct {
	id []byte
	// numbered says that it is a [message.Number].
	numbered bool
	// set is nil if the channel has no confirms, and so hears of no failure.
	set *producerSet
	// missing holds the numbers that were returned or nacked, and not sent since.
	missing ranges.Set
	// inFlight holds the appends that may yet fail, oldest first.
	inFlight []pendingAppend
	round    uint64
}

type pendingAppend struct {
	queue     *Queue
	commit    *seglog.Commit
	sequences ranges.Range
}

// find returns a producer that knows of all failures before the present round.
func (s *producerSet) find(id []byte) *producer {
	if !s.inRound {
		s.mu.Lock()
		s.inRound = true
	}
	p := s.byID[string(id)]
	if p == nil {
		s.sweep()
		p = &producer{id: slices.Clone(id), set: s, round: s.round}
		s.byID[string(id)] = p
	}
	p.dropCompleted()
	return p
}

func (s *producerSet) endRound() {
	if s.inRound {
		s.round++
		s.inRound = false
		s.mu.Unlock()
	}
}

// sweep forgets the producers that have nothing missing or in flight.
func (s *producerSet) sweep() {
	if len(s.byID) < s.sweepAt {
		return
	}
	busy := make(map[string]*producer)
	for id, p := range s.byID {
		inUse := p.round == s.round
		p.dropCompleted()
		if inUse || len(p.inFlight) > 0 || p.missing.Len() > 0 {
			busy[id] = p
		}
	}
	s.byID, s.sweepAt = busy, 2*len(busy)+minSweptProducers
}

// sweepAtRest is for when all is answered, since no further message may come to start a sweep.
func (s *producerSet) sweepAtRest() {
	if !s.mu.TryLock() {
		return
	}
	defer s.mu.Unlock()
	if len(s.byID) < s.leftAtRest+minSweptProducers {
		return
	}
	s.sweepAt = 0
	s.sweep()
	s.leftAtRest = len(s.byID)
	s.round++ // the next round must look at their appends again
}

// dropCompleted forgets the appends whose syncs have ended. It does so only once in a round, since
// the messages that it has let through depend on the others; see after.
func (p *producer) dropCompleted() {
	if p.round == p.set.round {
		return
	}
	p.round = p.set.round
	p.inFlight = slices.DeleteFunc(p.inFlight, func(a pendingAppend) bool {
		done, err := a.commit.Result()
		if err != nil {
			p.addMissing(a.sequences)
		}
		return done
	})
}

// admit reports whether a message may be stored. If not, it is missing too.
func (p *producer) admit(sequence int64) bool {
	this := ranges.Range{From: sequence, To: sequence + 1}
	lowest, anyMissing := p.missing.Min()
	if anyMissing && lowest < sequence || p.set.missingRuns > maxMissingRuns {
		p.addMissing(this)
		return false
	}
	if anyMissing {
		before := p.missing.RunCount()
		p.missing.Remove(this)
		p.set.missingRuns += p.missing.RunCount() - before
	}
	return true
}

func (p *producer) addMissing(sequences ranges.Range) {
	if p.set == nil || p.set.missingRuns > maxMissingRuns {
		return
	}
	before := p.missing.RunCount()
	p.missing.Add(sequences)
	p.set.missingRuns += p.missing.RunCount() - before
}

// lost notes messages that were returned or nacked.
func (p *producer) lost(sequences ...int64) {
	for _, sequence := range sequences {
		p.addMissing(ranges.Range{From: sequence, To: sequence + 1})
	}
}

// sent notes messages that are nacked if the commit fails.
func (p *producer) sent(q *Queue, commit *seglog.Commit, sequences []int64) {
	for _, sequence := range sequences {
		if n := len(p.inFlight); n > 0 && p.inFlight[n-1].commit == commit && p.inFlight[n-1].sequences.To == sequence {
			p.inFlight[n-1].sequences.To++
		} else {
			p.inFlight = append(p.inFlight, pendingAppend{q, commit, ranges.Range{From: sequence, To: sequence + 1}})
		}
	}
}

// after returns the commit that must not have failed for more to go to a queue.
func (p *producer) after(q *Queue) *seglog.Commit {
	for _, a := range slices.Backward(p.inFlight) {
		if a.queue == q {
			return a.commit
		}
	}
	return nil
}
