package broker

import (
	"sync/atomic"

	"runnel/internal/ranges"
)

// classicSource forwards a classic queue.
//
// The far side takes any offset below a producer's highest for a repeat. But
// another consumer may hold an older message and give it back later, even after a
// restart. So a message is numbered only while all older ones of its log are
// finished, dying, or numbered and on their way.
type classicSource struct {
	consumer *classicConsumer
	// numbered holds the unconfirmed messages that are in sequence.
	numbered ranges.Set
	// draining says that only the uplink's own unnumbered messages stand in the
	// way. Under steady traffic there would always be some, so it lets them land.
	draining bool
	inFlight atomic.Int64
}

func (s *classicSource) mayRead(unconfirmed *ranges.Set) bool {
	s.draining = s.draining && unconfirmed.Len() > s.numbered.Len()
	return !s.draining
}

func (s *classicSource) number(id int64, unconfirmed *ranges.Set) bool {
	s.inFlight.Add(1)
	q := s.consumer.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	older := ranges.Range{From: id &^ offsetMask, To: id}
	pending := countWithin(&q.live, older)
	for reason := range q.dying {
		pending -= countWithin(&q.dying[reason], older)
	}
	if pending == countWithin(&s.numbered, older) {
		s.numbered.Add(ranges.Range{From: id, To: id + 1})
		return true
	}
	s.draining = len(q.takers) == 1 && pending == countWithin(unconfirmed, older)
	return false
}

func countWithin(set *ranges.Set, bounds ranges.Range) (count int64) {
	for _, run := range set.From(bounds.From) {
		if run.From >= bounds.To {
			break
		}
		count += min(run.To, bounds.To) - max(run.From, bounds.From)
	}
	return count
}

func (s *classicSource) confirmed(ids ranges.Range) {
	s.numbered.Remove(ids)
	s.inFlight.Add(-ids.Len())
}

// putBack is a requeue that x-delivery-limit does not count: a bad link is no fault of the message.
func (s *classicSource) putBack(unconfirmed *ranges.Set) {
	c, q := s.consumer, s.consumer.queue
	c.Allow(0)
	s.numbered, s.draining = ranges.Set{}, false
	c.unsettled.Subtract(unconfirmed)
	c.noteSettled(unconfirmed.Len(), Requeued)
	q.mu.Lock()
	for _, ids := range unconfirmed.Runs() {
		q.makeReady(ids)
	}
	s.inFlight.Store(0)
	q.settleDown(false)
	q.mu.Unlock()
	c.Save()
}

func (s *classicSource) lag() Lag {
	q := s.consumer.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	// During a read, held also counts what has just been taken.
	return Lag{Messages: min(q.ready.Len()+s.consumer.held+s.inFlight.Load(), q.live.Len())}
}
