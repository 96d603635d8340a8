package broker

// UnsentDeadLetters describes the messages that have died in a queue, and are not yet in their next.
type UnsentDeadLetters struct {
	Count int64
	// Obstacle is why some are held, or "" if all are on their way.
	Obstacle string
}

func (c *classic) unsent() UnsentDeadLetters {
	c.mu.Lock()
	defer c.mu.Unlock()
	unsent := UnsentDeadLetters{Count: c.dying.count(), Obstacle: c.obstacle()}
	if unsent.Count > 0 && unsent.Obstacle == "" {
		unsent.Obstacle = c.broker.lackOfCopies()
	}
	return unsent
}

// expireOverdue does not wait for the reaper, which may itself be waiting for a follower.
func (c *classic) expireOverdue() {
	if !c.settings.deadExchange.given {
		return
	}
	reader := cursor{lanes: c.lanes}
	defer reader.close()
	for c.expireHead(&reader) {
	}
}

func (c *classic) saveUnsent() error {
	if err := c.syncAcks(); err != nil {
		return err
	}
	return c.awaitCopies()
}

func (c *classic) keepOnlyUnsent() {
	c.retired.Store(true)
	c.finishReady()
	c.reportFailure("free finished segments", c.free(true))
	c.tickSoon()
}

func (c *classic) abandon() {
	if c.abandoned != nil {
		close(c.abandoned)
	}
}
