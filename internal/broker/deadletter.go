package broker

import (
	"slices"

	"runnel/internal/ranges"
)

type deathReason int

const (
	reasonRejected deathReason = iota
	reasonExpired
	reasonMaxLength
	reasonDeliveryLimit
	reasonCount
)

func (r deathReason) String() string {
	return [...]string{"rejected", "expired", "maxlen", "delivery_limit"}[r]
}

// maxHeldRuns bounds the memory of a held group. Past it, later dead letters wait whatever their target.
const maxHeldRuns = 4096

// deaths holds message IDs by the reason why they died.
type deaths [reasonCount]ranges.Set

func (d *deaths) count() (total int64) {
	for reason := range d {
		total += d[reason].Len()
	}
	return total
}

// front returns a copy of the first runs of the first reason that has any.
func (d *deaths) front() (deathReason, []ranges.Range) {
	for reason := range reasonCount {
		if runs := d[reason].Runs(); len(runs) > 0 {
			return reason, slices.Clone(runs[:min(len(runs), maxRoundMessages)])
		}
	}
	return 0, nil
}

// obstacle is what keeps a dead letter from being sent.
type obstacle struct {
	// target is nil if there is no route.
	target *Queue
	// oversized says that smaller messages may get through, and so need not wait behind this one.
	oversized bool
}

// heldGroup is the dead letters that wait for one obstacle, and so hold up no others.
type heldGroup struct {
	obstacle
	ids deaths
	// why is for an operator.
	why string
	// due says that it is to be tried again.
	due bool
}

// deadLetters is the messages on their way to a queue's dead-letter exchange. A
// message is finished only once it is safe in all its new queues, so a crash
// may double it but never loses it. classic.mu guards it.
type deadLetters struct {
	// dying holds them all. Each is also in untried, or in one of held.
	dying, untried deaths
	held           []*heldGroup
	// storedIn has, for messages that only some targets stored, those that did.
	storedIn map[*Queue]*ranges.Set
	// pause is why nothing is sent until the next tick, or "".
	pause string
}

func (d *deadLetters) add(ids ranges.Range, reason deathReason) {
	d.dying[reason].Add(ids)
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
func (d *deadLetters) next() (group *heldGroup, reason deathReason, runs []ranges.Range) {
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
	return slices.ContainsFunc(g.ids[:], func(ids ranges.Set) bool { return len(ids.Runs()) >= maxHeldRuns })
}

// hold adds messages to the group of an obstacle.
func (d *deadLetters) hold(o obstacle, why string, reason deathReason, ids *ranges.Set) {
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
	if d.dying.count() == 0 {
		return ""
	}
	return d.pause
}

// deadLetterSome sends one round of dead letters, and reports whether to go on.
func (c *classic) deadLetterSome(reader *cursor) bool {
	round := c.beginRound(reader)
	if round == nil {
		return false
	}
	round.write()
	if !round.await(c.abandoned) {
		return false
	}
	c.endRound(round)
	if c.broker.LowOnDisk() {
		// The room that the round took comes back only as its source is freed.
		c.reportFailure("free finished segments", c.free(true))
	}
	return true
}

// beginRound returns nil if nothing can be sent now.
func (c *classic) beginRound(reader *cursor) *deadRound {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dying.count() == 0 {
		return nil
	}
	c.tickSoon()
	if why := c.broker.lackOfCopies(); why != "" {
		c.pause = why
	}
	group, reason, runs := c.next()
	if len(runs) == 0 {
		return nil
	}
	round := &deadRound{queue: c, reader: reader, group: group, reason: reason, runs: runs, targets: make(map[*Queue]*deadTarget)}
	if group == nil {
		// A target gets its dead letters in order.
		for _, earlier := range c.held {
			if earlier.target != nil && !earlier.oversized {
				round.target(earlier.target).refusal = earlier.why
			}
		}
	}
	for q, ids := range c.storedIn {
		round.target(q).had = ids.Clone()
	}
	return round
}

// lackOfCopies returns why no confirm can come for want of followers, or "".
func (b *Broker) lackOfCopies() string {
	if alarm := b.Alarm(); alarm != nil && !alarm.Disk {
		return alarm.Reason
	}
	return ""
}

// endRound finishes the messages that are safe, and holds those that are not.
func (c *classic) endRound(r *deadRound) {
	c.mu.Lock()
	defer c.mu.Unlock()
	from := &c.untried
	if r.group != nil {
		from = &r.group.ids
	}
	from[r.reason].Subtract(&r.taken)
	done := r.taken.Clone()
	for _, held := range r.held {
		fresh := held.ids.Common(&done)
		if fresh.Len() > 0 {
			done.Subtract(&fresh)
			c.hold(held.obstacle, held.why, r.reason, &fresh)
		}
	}
	if r.stoppedBy != "" {
		r.group.why, r.group.due = r.stoppedBy, false
	}
	c.held = slices.DeleteFunc(c.held, func(g *heldGroup) bool { return g.ids.count() == 0 })
	c.pause = r.pause
	c.noteStored(r, &done)
	c.dying[r.reason].Subtract(&done)
	for _, ids := range done.Runs() {
		c.finish(ids)
	}
	c.reportDrops(r, &done)
	if why := c.obstacle(); len(c.held) > 0 && c.holdLog.allow() {
		c.logger().Warn("holding dead letters", "held", c.dying.count(), "reason", why)
	}
}

// noteStored remembers who has the messages that will be tried again, so that none gets them twice.
func (d *deadLetters) noteStored(r *deadRound, done *ranges.Set) {
	d.storedIn = nil
	for q, target := range r.targets {
		target.had.Subtract(done)
		if target.had.Len() == 0 {
			continue
		}
		if d.storedIn == nil {
			d.storedIn = make(map[*Queue]*ranges.Set)
		}
		d.storedIn[q] = &target.had
	}
}

// reportDrops counts and logs the finished messages that some queue, or every queue, did not get.
func (c *classic) reportDrops(r *deadRound, done *ranges.Set) {
	looped, unroutable := r.looped.Common(done), r.unroutable.Common(done)
	c.addTraffic(&Traffic{LoopedDeadLetters: looped.Len(), UnroutableDeadLetters: unroutable.Len()})
	if looped.Len() > 0 && c.loopLog.allow() {
		c.logger().Warn("dropping dead letters that would loop: they have died in their target, and no client has rejected them since",
			"target", r.loopTarget, "dropped_so_far", c.traffic.loopedDeadLetters.Load())
	}
	if unroutable.Len() > 0 && c.unroutableLog.allow() {
		c.logger().Warn("dropping dead letters, since their exchange does not exist or routes them nowhere",
			"exchange", c.settings.deadExchange.name, "dropped_so_far", c.traffic.unroutableDeadLetters.Load())
	}
}
