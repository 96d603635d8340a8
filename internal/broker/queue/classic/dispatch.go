package classic

import (
	"container/list"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
)

const (
	// A consumer with no prefetch limit is given this many messages ahead of its
	// socket: enough to fill a write, or few if it has rivals that may be faster.
	soleWindow   = 4096
	sharedWindow = 256
	// turnsPerBacklog is how many turns each consumer gets of a backlog. Below
	// that many messages each, they take one in turn.
	turnsPerBacklog = 64
	// highPerNormal is how a quorum queue mixes its two priorities, as in RabbitMQ 4.2.
	highPerNormal = 2
)

// dispatcher decides which consumer gets which message. store.mu guards it.
type dispatcher struct {
	// consumers are in the order they came.
	consumers list.List
	// available holds those that may have room.
	available line
	// hasHighLevel is that of the settings, and highStreak counts its messages since the last normal one.
	hasHighLevel bool
	highStreak   int64
}

// oldest returns the consumer that came first, or nil.
func (d *dispatcher) oldest() *consumer {
	if first := d.consumers.Front(); first != nil {
		return first.Value.(*consumer)
	}
	return nil
}

// assignment is consecutive messages given to a consumer and not yet sent.
type assignment struct {
	ranges.Range
	// fresh messages were given out as they arrived, and so have not expired.
	fresh, redelivered bool
	returns            int64
}

// room returns how many more messages a consumer can be given.
func (s *store) room(c *consumer) int64 {
	if c.cancelled || s.env.Paused() || s.env.Settings().SingleActive && c != s.oldest() {
		return 0
	}
	window := int64(soleWindow)
	if s.consumers.Len() > 1 && !s.env.Settings().SingleActive {
		window = sharedWindow
	}
	return min(c.credit, window) - c.held
}

// lineUp puts a consumer that has room behind the others of its priority.
func (s *store) lineUp(c *consumer) {
	if !c.place.waiting && s.room(c) > 0 {
		s.available.add(c)
	}
}

// dispatch gives ready messages to consumers with room, in turn.
func (s *store) dispatch(fresh bool) {
	for s.ready.Len() > 0 && s.available.len > 0 {
		c, rivals := s.available.first(), int64(s.available.len)
		s.available.remove(c)
		share := s.room(c)
		if share <= 0 {
			continue
		}
		if rivals > 1 {
			share = min(share, max(s.ready.Len()/(rivals*turnsPerBacklog), 1))
		}
		c.assign(s.takeHead(share, fresh))
		c.Waker.Wake()
		s.lineUp(c)
	}
}

// Redispatch leaves it to each consumer's next turn to give back what it holds.
func (s *store) Redispatch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for listed := s.consumers.Front(); listed != nil; listed = listed.Next() {
		s.lineUp(listed.Value.(*consumer))
	}
	s.rebalance(false)
}

// head returns up to limit consecutive messages that are next in ready, which is not empty.
func (s *store) head(limit int64) ranges.Range {
	ids := s.ready.First()
	if s.hasHighLevel {
		switch high := s.ready.FirstFrom(queue.IDOf(settings.HighLevel, 0)); {
		case high.Len() == 0 || high == ids:
		case s.highStreak < highPerNormal:
			ids, limit = high, min(limit, highPerNormal-s.highStreak)
		default:
			limit = 1
		}
	}
	return ranges.Range{From: ids.From, To: ids.From + min(ids.Len(), limit)}
}

// advance takes some of the head out of ready.
func (s *store) advance(ids ranges.Range) {
	s.unready(ids)
	s.highStreak += ids.Len()
	if queue.LevelOf(ids.From) != settings.HighLevel {
		s.highStreak = 0
	}
}

// takeHead removes up to limit alike messages from the front of ready.
func (s *store) takeHead(limit int64, fresh bool) assignment {
	a := assignment{Range: s.head(limit), fresh: fresh}
	if again := s.redelivered.FirstFrom(a.From); again.Len() > 0 {
		a.redelivered = again.From == a.From
		switch {
		case !a.redelivered:
			a.To = min(a.To, again.From)
		case !s.countsReturns():
			a.To = min(a.To, again.To)
		default:
			a.Range, a.returns = s.returnsOf(ranges.Range{From: a.From, To: min(a.To, again.To)})
		}
	}
	s.advance(a.Range)
	return a
}

// takeBack returns to ready the last of a consumer's assignments, until it holds no more than keep.
func (s *store) takeBack(c *consumer, keep int64) {
	for c.held > keep {
		last := &c.assigned[len(c.assigned)-1]
		ids := ranges.Range{From: max(last.From, last.To-(c.held-keep)), To: last.To}
		s.makeReady(ids)
		c.held -= ids.Len()
		last.To = ids.From
		if last.Len() == 0 {
			c.assigned = c.assigned[:len(c.assigned)-1]
		}
	}
}

// removeConsumer ends a consumer's turns, and lets the next single active consumer have them.
func (s *store) removeConsumer(c *consumer) {
	c.cancelled = true
	s.consumers.Remove(c.listed)
	s.available.remove(c)
	if next := s.oldest(); next != nil {
		s.lineUp(next)
	}
}
