package amqp091

import (
	"errors"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/diskguard"
)

// hangUpInterval is how often a blocked connection is checked for a client that has left.
const hangUpInterval = time.Second

var errLeftBlocked = errors.New("the client left while it was blocked")

// mustWait reports whether an alarm, if there is one, blocks this connection.
// Acknowledgements would wait behind a blocked publish, and they may be what frees
// the disk. So a client that holds deliveries may use most of the reserve.
func (r *reader) mustWait(alarm *diskguard.Alarm) bool {
	if alarm == nil {
		return false
	}
	if alarm.ReserveOpen && r.exemptUntil != alarm.Cleared && r.conn.holdsDeliveries() {
		r.exemptUntil = alarm.Cleared
	}
	return !alarm.ReserveOpen || r.exemptUntil != alarm.Cleared
}

func (c *connection) holdsDeliveries() bool {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	for _, ch := range c.channels {
		if ch.unacked.len() > 0 {
			return true
		}
	}
	return false
}

// block stops reading from a publisher until the alarm clears. Its deliveries go on.
func (r *reader) block(alarm *diskguard.Alarm) error {
	if err := r.finishBatch(); err != nil {
		return err
	}
	r.conn.stats.blocked.Store(true)
	defer r.conn.stats.blocked.Store(false)
	if r.conn.client.takesBlocked {
		if err := r.out.send(&amqp.ConnectionBlocked{Reason: alarm.Reason}, 0); err != nil {
			return err
		}
	}
	ticker := time.NewTicker(hangUpInterval)
	defer ticker.Stop()
	for ; r.mustWait(alarm); alarm = r.publishing.broker.Alarm() {
		select {
		case <-alarm.Cleared:
		case <-r.conn.abortedSignal:
			return r.conn.aborted.Load()
		case <-r.out.failed:
			return errLeftBlocked
		case <-ticker.C:
			// Publishers that give up must not fill the connection limit.
			if r.conn.hasLeft() {
				return errLeftBlocked
			}
		}
	}
	if r.conn.client.takesBlocked {
		return r.out.send(&amqp.ConnectionUnblocked{}, 0)
	}
	return nil
}

// hasLeft reports whether the client is gone. The reader calls it now and then while it
// waits for something else than input.
func (c *connection) hasLeft() bool {
	if c.socket.HasHungUp() {
		return true
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	// A dead client's goodbye may be stuck behind what we do not read, but it resets whoever writes to it.
	// A link may pay for each byte, so its usual heartbeats have to do.
	if c.client.heartbeat > 0 && !c.client.batches && c.out.frames.Len() == 0 && !c.out.broken {
		c.out.queueHeartbeat()
		c.out.ready.signal()
	}
	return c.out.broken
}

// awaitConfirms returns nil once every outcome is known, or why nobody waits to hear
// them. They may take as long as a follower is away, and the client's deliveries and
// exclusive queues must not be held meanwhile.
func (r *reader) awaitConfirms(confirms *queue.Confirms) error {
	var ticks <-chan time.Time
	for progress := confirms.Progress(); progress != nil; {
		if r.clientGone {
			return errLeftBlocked
		}
		if ticks == nil {
			ticks = time.Tick(hangUpInterval)
		}
		select {
		case <-progress:
			progress = confirms.Progress()
		case <-ticks:
			// A shutdown answers what it has read, and ends the wait for copies by itself.
			if fault := r.conn.aborted.Load(); fault != nil && fault != errShutdown {
				r.clientGone = true
				return fault
			}
			r.clientGone = r.conn.hasLeft()
		}
	}
	return nil
}
