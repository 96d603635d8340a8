package amqp091

import "math"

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
	room := maxUnackedRuns - ch.unacked.byTag.RunCount()
	if ch.tx != nil {
		room -= len(ch.tx.settlements)
	}
	return int64(room)
}

// updateCredit tells the queue of the consumer's credit, which may have changed, and
// sees to it that a consumer that ran out is woken when it has more.
func (c *consumer) updateCredit() {
	credit, ch := c.credit(), c.channel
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

// resumeStarved offers the channel's credit, if it has any, to the consumers
// that wait for it. The first takes it, so it goes last the next time.
func (ch *channel) resumeStarved() {
	if len(ch.starved) == 0 || ch.credit() == 0 {
		return
	}
	for i := range ch.starved {
		consumer := ch.starved[(i+1)%len(ch.starved)]
		consumer.starved = false
		if !consumer.closed {
			consumer.updateCredit()
		}
	}
	clear(ch.starved)
	ch.starved = ch.starved[:0]
}
