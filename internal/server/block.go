package server

import (
	"errors"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
)

// hangUpInterval is how often a blocked connection is checked for a client that has left.
const hangUpInterval = time.Second

var errLeftBlocked = errors.New("the client left while it was blocked")

// block stops reading from a publisher until the alarm clears. Its deliveries go on.
func (c *connection) block(alarm *broker.Alarm) error {
	if err := c.finishBatch(); err != nil {
		return err
	}
	c.facts.blocked.Store(true)
	defer c.facts.blocked.Store(false)
	if c.takesBlocked {
		if err := c.send(&amqp.ConnectionBlocked{Reason: alarm.Reason}, 0); err != nil {
			return err
		}
	}
	ticker := time.NewTicker(hangUpInterval)
	defer ticker.Stop()
	for alarm != nil {
		select {
		case <-alarm.Cleared:
			alarm = c.server.broker.Alarm()
		case <-c.abortedSignal:
			return c.aborted.Load()
		case <-c.writeFailed:
			return errLeftBlocked
		case <-ticker.C:
			// Publishers that give up must not fill the connection limit.
			if c.descriptor != nil && hasHungUp(c.descriptor) {
				return errLeftBlocked
			}
		}
	}
	if c.takesBlocked {
		return c.send(&amqp.ConnectionUnblocked{}, 0)
	}
	return nil
}
