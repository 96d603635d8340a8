package amqp091

import (
	"math"

	"runnel/internal/ranges"
)

// credit returns how many more deliveries the limits allow.
func (c *consumer) credit() int64 {
	ch := c.channel
	switch {
	case c.cancelled || ch.stopped:
		return 0
	case c.noAck:
		return math.MaxInt32
	case c.prefetch > 0:
		return max(min(c.prefetch-c.unacked, ch.credit()), 0)
	default:
		return ch.credit()
	}
}

// credit returns how many more deliveries the channel's own limits allow.
func (ch *channel) credit() int64 {
	credit := ch.unackedRoom()
	if ch.globalPrefetch > 0 {
		outstanding := ch.unacked.len() - ch.unackedGets
		if ch.tx != nil {
			outstanding += ch.tx.deliveries
		}
		credit = min(credit, ch.globalPrefetch-outstanding)
	}
	return max(credit, 0)
}

func (ch *channel) unackedRoom() int64 {
	if ch.budgetSpent {
		return int64(freeUnackedRuns - ch.heldRuns())
	}
	return int64(maxUnackedRuns - ch.heldRuns())
}

func (ch *channel) heldRuns() int {
	if ch.tx != nil {
		return ch.unacked.byTag.RunCount() + len(ch.tx.settlements)
	}
	return ch.unacked.byTag.RunCount()
}

// chargeRuns brings the channel's part in the broker's budget up to date. It moves in
// steps, so that most channels never write to that.
func (ch *channel) chargeRuns(runs int) {
	bytes := int64(runs/freeUnackedRuns) * freeUnackedRuns * runBytes
	if bytes != ch.unackedCharged {
		ch.unackedBudget.Add(bytes - ch.unackedCharged)
		ch.unackedCharged = bytes
	}
	ch.budgetSpent = ch.unackedBudget.Spent()
}

// updateCredit tells the queue of the consumer's credit, which may have changed, and
// sees to it that a consumer that ran out is woken when it has more.
func (c *consumer) updateCredit() {
	c.channel.chargeRuns(c.channel.heldRuns())
	credit, ch := c.credit(), c.channel
	if c.starved && len(ch.starved) > 0 && ch.starved[0] != c {
		credit = 0 // resumeStarved comes to it in its turn
	}
	c.queueSide.Allow(credit)
	switch {
	case c.cancelled || ch.stopped:
	case credit == 0:
		c.full = true
		if !c.starved && ch.credit() == 0 {
			c.starved, ch.starved = true, append(ch.starved, c)
		}
	case c.full:
		c.full = false
		c.Wake()
	}
}

// resumeStarved offers the channel's credit, if it has any, to the consumer that has
// waited longest for it. The writer calls it again after each turn, for what is left.
func (ch *channel) resumeStarved() {
	for len(ch.starved) > 0 && ch.credit() > 0 {
		first := ch.starved[0]
		if first.credit() > 0 {
			first.updateCredit()
			first.Wake()
			return
		}
		ch.endStarving(first)
	}
}

// endStarving takes a consumer off the waiting list, if it is first and there is credit.
func (ch *channel) endStarving(c *consumer) {
	if len(ch.starved) > 0 && ch.starved[0] == c && ch.credit() > 0 {
		c.starved, ch.starved = false, ranges.Splice(ch.starved, 0, 1, nil)
	}
}
