package amqp091

import (
	"errors"
	"time"

	"runnel/amqp"
	"runnel/internal/storage/diskguard"
)

// hangUpInterval is how often a blocked connection is checked for a client that has left.
const hangUpInterval = time.Second

var errLeftBlocked = errors.New("the client left while it was blocked")

// mustWait reports whether an alarm, if there is one, blocks this connection.
// Acknowledgements would wait behind a blocked publish, and they may be what frees
// the disk. So a client that holds deliveries may use most of the reserve.
func (c *connection) mustWait(alarm *diskguard.Alarm) bool {
	if alarm == nil {
		return false
	}
	if alarm.ReserveOpen && c.exemptUntil != alarm.Cleared && c.holdsDeliveries() {
		c.exemptUntil = alarm.Cleared
	}
	return !alarm.ReserveOpen || c.exemptUntil != alarm.Cleared
}

func (c *connection) holdsDeliveries() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range c.channels {
		if ch.unacked.count > 0 {
			return true
		}
	}
	return false
}

// block stops reading from a publisher until the alarm clears. Its deliveries go on.
func (c *connection) block(alarm *diskguard.Alarm) error {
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
	for ; c.mustWait(alarm); alarm = c.server.broker.Alarm() {
		select {
		case <-alarm.Cleared:
		case <-c.abortedSignal:
			return c.aborted.Load()
		case <-c.writeFailed:
			return errLeftBlocked
		case <-ticker.C:
			// Publishers that give up must not fill the connection limit.
			if c.hasLeft() {
				return errLeftBlocked
			}
		}
	}
	if c.takesBlocked {
		return c.send(&amqp.ConnectionUnblocked{}, 0)
	}
	return nil
}
