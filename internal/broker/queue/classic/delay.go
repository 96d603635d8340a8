package classic

import (
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// minSlots is what any schedule may hold, whatever the others do.
	minSlots = 256
	// maxDelayWait has the timer notice a suspend, and a date that has become trusted.
	maxDelayWait = time.Second
)

// delays is what makes a queue that of a delayed exchange. None of its messages is ever
// ready. One that is due counts as expired, and leaves as a dead letter does, so it is finished
// only once it is safe in its queues. store.mu guards it.
type delays struct {
	schedule
	// due has the untried messages in the order of their times.
	due []ranges.Range
	// timeOff is the clock's when the schedule was made.
	timeOff int64
	// These are its part in [queue.Shared].Delayed.
	countedMessages, countedSlots int64
}

func (s *store) startDelays() {
	s.started, s.delays.timeOff = true, s.env.Clock.TimeOff(0)
	s.delays.forget(&s.live)
	s.env.Delayed.Exchanges.Add(1)
	s.countDelayed()
	if s.live.Len() > 0 {
		s.wakeReaper()
	}
}

// stopDelays gives back its part of the memory. The caller holds mu.
func (s *store) stopDelays() {
	if s.started {
		s.started = false
		s.env.Delayed.Exchanges.Add(-1)
		s.countDelayed()
	}
}

func (s *store) countDelayed() {
	d, shared := s.delays, &s.env.Delayed
	var messages, slots int64
	if s.started {
		messages, slots = s.live.Len(), int64(len(d.soonest))
	}
	shared.Messages.Add(messages - d.countedMessages)
	shared.Slots.Add(slots - d.countedSlots)
	d.countedMessages, d.countedSlots = messages, slots
}

// fitSchedule follows a change. A schedule may have what the others leave, and always half of an equal share.
func (s *store) fitSchedule() {
	d, shared, budget := s.delays, &s.env.Delayed, s.env.Config.Limits.DelaySlots()
	s.countDelayed()
	if shared.Slots.Load() > budget && d.countedSlots > max(minSlots, budget/max(2*shared.Exchanges.Load(), 1)) {
		d.keep(len(d.soonest) / 2)
		s.countDelayed()
	}
}

// admitDelayed refuses messages beyond those that all exchanges may hold.
func (s *store) admitDelayed(count int) error {
	if limit := s.env.Config.Limits.DelayedMessages(); s.env.Delayed.Messages.Load()+int64(count) > limit {
		return errs.Invalid.Errorf("cannot delay a message in %s: at most %d may wait in all exchanges (limits.memory)",
			errs.Describe("exchange", s.env.Settings().DeadExchange.Text, s.env.VHost), limit)
	}
	return nil
}

// delay schedules messages that have just been appended. The caller holds mu.
func (s *store) delay(ids ranges.Range, records []seglog.Record) {
	_, now := s.env.Clock.Now()
	for i := range ids.Len() {
		millis, _ := message.DelayMillis(records[i].Header)
		s.delays.add(slot{now + millis, ids.From + i})
	}
	s.fitSchedule()
	s.awaitDue()
}

// awaitDue sets the timer. The caller holds mu.
func (s *store) awaitDue() {
	wait := maxDelayWait
	// What is due and untried waits for the tick, and holds up the rest.
	if d := s.delays; len(d.soonest) > 0 && s.untried.count() == 0 {
		_, now := s.env.Clock.Now()
		wait = time.Duration(min(d.soonest[0].due+1-now, wait.Milliseconds())) * time.Millisecond
	}
	if s.live.Len() > 0 {
		s.reapAfter(wait)
	}
}

// release is the reaper's work in such a queue.
func (s *store) release(reader *queue.Cursor) {
	for more := true; more && !s.isStopped(); {
		s.env.ReportFailure("read messages", s.refillSchedule(reader))
		s.takeDue()
		more = s.deadLetterSome(reader)
		s.logFinished()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fitSchedule()
	s.awaitDue()
}

// takeDue makes dead letters of the next messages that are due, once the last ones have been tried.
func (s *store) takeDue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.delays
	if s.untried.count() == 0 {
		d.due = nil
		// Stamps are rounded down, so a message passes a millisecond late.
		for _, now := s.env.Clock.Now(); len(d.soonest) > 0 && d.soonest[0].due < now && s.untried.count() < maxRoundMessages; {
			id := d.pop().id
			s.addDead(ranges.Range{From: id, To: id + 1}, message.Expired)
			if n := len(d.due); n > 0 && d.due[n-1].To == id {
				d.due[n-1].To++
			} else {
				d.due = append(d.due, ranges.Range{From: id, To: id + 1})
			}
		}
	}
	s.countDelayed()
}

// dueRuns returns the untried messages in the order of their times. The caller holds mu.
func (s *store) dueRuns() (runs []ranges.Range) {
	for _, ids := range s.delays.due {
		for untried := range s.untried[message.Expired].Within(ids) {
			runs = append(runs, untried)
		}
	}
	return runs
}

// refillSchedule reads the soonest of the messages beyond the horizon, if none is left before it.
func (s *store) refillSchedule(reader *queue.Cursor) (err error) {
	d := s.delays
	s.mu.Lock()
	defer s.mu.Unlock()
	if off := s.env.Clock.TimeOff(0); off != d.timeOff {
		d.timeOff = off
		d.forget(&s.live)
	}
	if len(d.soonest) > 0 || len(d.later) == 0 {
		return nil
	}
	// What is appended meanwhile is added as it comes.
	end := int64(0)
	for ids := range s.live.All() {
		end = ids.To
	}
	var found []slot
	for _, stretch := range d.beginReading() {
		if !stretch.before(d.horizon) {
			d.postpone(stretch)
			continue
		}
		first := stretch.id - stretch.id%stretchIDs
		waiting := s.live.Common(ranges.Of(ranges.Range{From: first, To: min(first+stretchIDs, end)}))
		waiting.Subtract(&s.dead[message.Expired])
		s.mu.Unlock()
		found, err = s.readSlots(reader, &waiting, found[:0])
		s.mu.Lock()
		if err != nil || s.stopped {
			d.forget(&s.live)
			return err
		}
		for _, next := range found {
			d.add(next)
		}
		s.fitSchedule()
	}
	return nil
}

// readSlots makes a message that is gone due at once, so that a round finds it so.
func (s *store) readSlots(reader *queue.Cursor, waiting *ranges.Set, found []slot) ([]slot, error) {
	defer reader.Release()
	for ids := range waiting.All() {
		for id := ids.From; id < ids.To; id++ {
			entry, _, err := reader.Fetch(id)
			if err != nil {
				return nil, err
			}
			next := slot{0, id}
			if entry != nil {
				millis, _ := message.DelayMillis(entry.Header)
				next.due = entry.Stamp + millis - s.env.Clock.TimeOff(entry.Stamp)
			}
			found = append(found, next)
		}
	}
	return found, nil
}
