package amqp091

import (
	"net"
	"syscall"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/queue"
)

// hasLeft reports whether the client is gone. The reader calls it now and then while it
// waits for something else than input.
func (c *connection) hasLeft() bool {
	descriptor := c.descriptor
	// A client that a follower passes on has only the link between the nodes.
	if wrapper, ok := c.wire.(interface{ NetConn() net.Conn }); ok {
		if link, ok := wrapper.NetConn().(syscall.Conn); ok {
			descriptor, _ = link.SyscallConn() // without it, only a failed write tells
		}
	}
	if descriptor != nil && hasHungUp(descriptor) {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A dead client's goodbye may be stuck behind what we do not read, but it resets whoever writes to it.
	if c.heartbeat > 0 && c.out == nil && !c.broken {
		out := c.output(amqp.FrameOverhead)
		out.B = amqp.AppendHeartbeat(out.B)
		c.ready.signal()
	}
	return c.broken
}

// awaitConfirms returns nil once every outcome is known, or why nobody waits to hear
// them. They may take as long as a follower is away, and the client's deliveries and
// exclusive queues must not be held meanwhile.
func (c *connection) awaitConfirms(confirms *queue.Confirms) error {
	var ticks <-chan time.Time
	for progress := confirms.Progress(); progress != nil; {
		if c.deserted {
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
			if fault := c.aborted.Load(); fault != nil && fault != errShutdown {
				c.deserted = true
				return fault
			}
			c.deserted = c.hasLeft()
		}
	}
	return nil
}
