package classic

import (
	"sync/atomic"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

// uplinkConsumer forwards a classic queue.
//
// The far side takes any offset below a producer's highest for a repeat. But
// another consumer may hold an older message and give it back later, even after a
// restart. So a message is numbered only while all older ones of its log are
// finished, dead, or numbered and on their way.
type uplinkConsumer struct {
	*consumer
	// numbered holds the unconfirmed messages that are in sequence.
	numbered ranges.Set
	// draining says that only the uplink's own unnumbered messages stand in the
	// way. Under steady traffic there would always be some, so it waits for their confirms.
	draining bool
	inFlight atomic.Int64
}

func (s *store) Forward(options *queue.ConsumeOptions) (queue.UplinkConsumer, error) {
	u := &uplinkConsumer{consumer: s.newConsumer(options)}
	if err := s.addConsumer(u.consumer, options.Exclusive); err != nil {
		return nil, err
	}
	return u, nil
}

func (s *store) HasUnsent(_ string, level int, offsets ranges.Range) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live.HasAny(levelIDs(level, offsets.From, offsets.To))
}

func (u *uplinkConsumer) MayRead(unconfirmed *ranges.Set) bool {
	u.draining = u.draining && unconfirmed.Len() > u.numbered.Len()
	return !u.draining
}

func (u *uplinkConsumer) Number(id int64, unconfirmed *ranges.Set) bool {
	u.inFlight.Add(1)
	s := u.store
	s.mu.Lock()
	defer s.mu.Unlock()
	older := ranges.Range{From: queue.IDOf(queue.LevelOf(id), 0), To: id}
	// The counts below go through every run that the other consumers hold.
	if first := s.live.FirstFrom(older.From).From; first < id && s.consumers.Len() > 1 && !u.numbered.Has(first) && !s.isDead(first) {
		u.draining = false
		return false
	}
	pending := countWithin(&s.live, older)
	for reason := range s.dead {
		pending -= countWithin(&s.dead[reason], older)
	}
	if pending == countWithin(&u.numbered, older) {
		u.numbered.Add(ranges.Range{From: id, To: id + 1})
		return true
	}
	u.draining = s.consumers.Len() == 1 && pending == countWithin(unconfirmed, older)
	return false
}

func (s *store) isDead(id int64) bool {
	for reason := range s.dead {
		if s.dead[reason].Has(id) {
			return true
		}
	}
	return false
}

func countWithin(set *ranges.Set, bounds ranges.Range) (count int64) {
	for run := range set.Within(bounds) {
		count += run.Len()
	}
	return count
}

func (u *uplinkConsumer) Confirm(ids ranges.Range) {
	u.numbered.Remove(ids)
	u.inFlight.Add(-ids.Len())
	u.Settle(ids, queue.Acked)
}

// PutBack is a requeue that x-delivery-limit does not count: a bad link is no fault of the message.
func (u *uplinkConsumer) PutBack(unconfirmed *ranges.Set) {
	s := u.store
	u.Allow(0)
	u.numbered, u.draining = ranges.Set{}, false
	u.unsettled.Subtract(unconfirmed)
	u.NoteSettled(unconfirmed.Len(), queue.Requeued)
	s.mu.Lock()
	for ids := range unconfirmed.All() {
		s.makeReady(ids)
	}
	u.inFlight.Store(0)
	s.rebalance(false)
	s.mu.Unlock()
	u.Save()
}

func (u *uplinkConsumer) Lag() queue.Lag {
	s := u.store
	s.mu.Lock()
	defer s.mu.Unlock()
	// During a read, held also counts what has just been taken.
	return queue.Lag{Messages: min(s.ready.Len()+u.held+u.inFlight.Load(), s.live.Len())}
}
