package classic

import (
	"slices"

	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

// maxHeldRuns bounds the memory of a held group. Past it, later dead letters wait whatever their target.
const maxHeldRuns = 4096

// deadIDs holds message IDs by the reason why they died.
type deadIDs [message.ReasonCount]ranges.Set

func (d *deadIDs) count() (total int64) {
	for reason := range d {
		total += d[reason].Len()
	}
	return total
}

// front returns a copy of the first runs of the first reason that has any.
func (d *deadIDs) front() (_ message.Reason, runs []ranges.Range) {
	for reason := range message.ReasonCount {
		for ids := range d[reason].All() {
			runs = append(runs, ids)
			if len(runs) == maxRoundMessages {
				break
			}
		}
		if len(runs) > 0 {
			return reason, runs
		}
	}
	return 0, nil
}

// obstacle is what keeps a dead letter from being sent.
type obstacle struct {
	// target is nil if there is no route.
	target *queue.Queue
	// oversized says that smaller messages may get through, and so need not wait behind this one.
	oversized bool
}

// heldGroup is the dead letters that wait for one obstacle, and so hold up no others.
type heldGroup struct {
	obstacle
	ids deadIDs
	// why is for an operator.
	why string
	// due says that it is to be tried again.
	due bool
}

// deadLetters is the messages on their way to a queue's dead-letter exchange. A
// message is finished only once it is safe in all its new queues, so a crash
// may double it but never loses it. store.mu guards it.
type deadLetters struct {
	// dead holds them all. Each is also in untried, or in one of held.
	dead, untried deadIDs
	held          []*heldGroup
	// storedIn has, for messages that only some targets stored, those that did.
	storedIn map[*queue.Queue]*ranges.Set
	// pause is why nothing is sent until the next tick, or "".
	pause string
}

func (d *deadLetters) addDead(ids ranges.Range, reason message.Reason) {
	d.dead[reason].Add(ids)
	d.untried[reason].Add(ids)
}

// retryAll ends the pause, and makes every held group due.
func (d *deadLetters) retryAll() {
	d.pause = ""
	for _, group := range d.held {
		group.due = true
	}
}

// next returns what to send: a group that is due or else, with a nil group, what is untried.
func (d *deadLetters) next() (group *heldGroup, reason message.Reason, runs []ranges.Range) {
	if d.pause != "" {
		return nil, 0, nil
	}
	from := &d.untried
	if i := slices.IndexFunc(d.held, func(g *heldGroup) bool { return g.due }); i >= 0 {
		group = d.held[i]
		from = &group.ids
	} else if slices.ContainsFunc(d.held, (*heldGroup).isFull) {
		return nil, 0, nil
	}
	reason, runs = from.front()
	return group, reason, runs
}

func (g *heldGroup) isFull() bool {
	return slices.ContainsFunc(g.ids[:], func(ids ranges.Set) bool { return ids.RunCount() >= maxHeldRuns })
}

// hold adds messages to the group of an obstacle.
func (d *deadLetters) hold(o obstacle, why string, reason message.Reason, ids *ranges.Set) {
	i := slices.IndexFunc(d.held, func(g *heldGroup) bool { return g.obstacle == o })
	if i < 0 {
		i, d.held = len(d.held), append(d.held, &heldGroup{obstacle: o})
	}
	group := d.held[i]
	group.ids[reason].Merge(ids)
	group.why, group.due = why, false
}

// obstacle says why some are not moving, or returns "".
func (d *deadLetters) obstacle() string {
	if len(d.held) > 0 {
		return d.held[0].why
	}
	if d.dead.count() == 0 {
		return ""
	}
	return d.pause
}

// deadLetterSome sends one round of dead letters, and reports whether to go on.
func (s *store) deadLetterSome(reader *queue.Cursor) bool {
	r := s.beginRound(reader)
	if r == nil {
		return false
	}
	r.write()
	answered := r.await(s.abandoned)
	if !answered {
		return false
	}
	s.endRound(r)
	if s.env.Disk.Full() {
		// The room that the round took comes back only as its source is freed.
		s.env.ReportFailure("free finished segments", s.dropFinished(true))
	}
	return true
}

// beginRound returns nil if nothing can be sent now.
func (s *store) beginRound(reader *queue.Cursor) *round {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dead.count() == 0 {
		return nil
	}
	s.env.TickSoon()
	if why := s.env.Disk.HoldReason(); why != "" {
		s.pause = why
	}
	group, reason, runs := s.next()
	if len(runs) == 0 {
		return nil
	}
	if s.delays != nil && group == nil {
		runs = s.dueRuns()
	}
	r := &round{store: s, reader: reader, group: group, reason: reason, runs: runs, targets: make(map[*queue.Queue]*roundTarget)}
	if group == nil {
		// A target gets its dead letters in order.
		for _, earlier := range s.held {
			if earlier.target != nil && !earlier.oversized {
				r.target(earlier.target).refusal = earlier.why
			}
		}
	}
	for q, ids := range s.storedIn {
		r.target(q).had = ids.Clone()
	}
	return r
}

// endRound finishes the messages that are safe, and holds those that are not.
func (s *store) endRound(r *round) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := &s.untried
	if r.group != nil {
		from = &r.group.ids
	}
	from[r.reason].Subtract(&r.taken)
	done := r.taken.Clone()
	for _, held := range r.held {
		fresh := held.ids.Common(&done)
		if fresh.Len() > 0 {
			done.Subtract(&fresh)
			s.hold(held.obstacle, held.why, r.reason, &fresh)
		}
	}
	if r.stoppedBy != "" {
		r.group.why, r.group.due = r.stoppedBy, false
	}
	s.held = slices.DeleteFunc(s.held, func(g *heldGroup) bool { return g.ids.count() == 0 })
	s.pause = r.pause
	s.noteStored(r, &done)
	s.dead[r.reason].Subtract(&done)
	for ids := range done.All() {
		s.finish(ids)
	}
	s.reportDrops(r, &done)
	if why := s.obstacle(); len(s.held) > 0 && s.holdLog.Allow() {
		s.env.Logger().Warn("holding dead letters", "held", s.dead.count(), "reason", why)
	}
}

// noteStored remembers who has the messages that will be tried again, so that none gets them twice.
func (d *deadLetters) noteStored(r *round, done *ranges.Set) {
	d.storedIn = nil
	for q, target := range r.targets {
		target.had.Subtract(done)
		if target.had.Len() == 0 {
			continue
		}
		if d.storedIn == nil {
			d.storedIn = make(map[*queue.Queue]*ranges.Set)
		}
		d.storedIn[q] = &target.had
	}
}

// reportDrops counts and logs the finished messages that some queue, or every queue, did not get.
func (s *store) reportDrops(r *round, done *ranges.Set) {
	looped, unroutable := r.looped.Common(done), r.unroutable.Common(done)
	s.env.AddTraffic(&queue.Traffic{LoopedDeadLetters: looped.Len(), UnroutableDeadLetters: unroutable.Len()})
	if looped.Len() > 0 && s.loopLog.Allow() {
		s.env.Logger().Warn("dropping dead letters that would loop: they have died in their target, and no client has rejected them since",
			"target", r.loopTarget, "dropped_so_far", s.env.Traffic().LoopedDeadLetters)
	}
	switch {
	case unroutable.Len() == 0 || !s.unroutableLog.Allow():
	case s.delays != nil:
		s.env.Logger().Warn("dropping delayed messages that are due, since their exchange routes them nowhere",
			"exchange", s.env.Settings().DeadExchange.Text, "dropped_so_far", s.env.Traffic().UnroutableDeadLetters)
	default:
		s.env.Logger().Warn("dropping dead letters, since their exchange does not exist or routes them nowhere",
			"exchange", s.env.Settings().DeadExchange.Text, "dropped_so_far", s.env.Traffic().UnroutableDeadLetters)
	}
}
