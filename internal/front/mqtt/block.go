package mqtt

import (
	"cmp"
	"time"

	"runnel/internal/mqtt/packet"
)

// maxHeldBytes bounds the publishes that are set aside during an alarm.
const maxHeldBytes = 32 << 10

// blocking is a connection's state while publishers are blocked. MQTT cannot tell a client of that, and
// its acknowledgements may be what frees the disk. So its first publishes are set aside and the packets behind
// them handled. When there are too many, it is not read any more.
type blocking struct {
	held []byte
	// stalled says that a publish waits at the front of the input.
	stalled bool
	// admitted lets the present packet pass, and exemptUntil all until the end of that alarm.
	admitted    bool
	exemptUntil chan struct{}
}

func (b *blocking) active() bool { return b.stalled || len(b.held) > 0 }

func (b *blocking) hold(whole []byte) {
	if len(b.held)+len(whole) > maxHeldBytes {
		b.stalled = true
	} else {
		b.held = append(b.held, whole...)
	}
}

// mustWait reports whether an alarm, if there is one, blocks this connection.
func (r *reader) mustWait() bool {
	alarm := r.conn.server.broker.Alarm()
	return alarm != nil && !r.blocking.admitted && (!alarm.ReserveOpen || r.blocking.exemptUntil != alarm.Cleared)
}

// fillBlocked returns when there is more input, or what is there can be handled.
func (r *reader) fillBlocked() error {
	c := r.conn
	c.blocked.Store(true)
	var filled chan error
	if !r.blocking.stalled {
		filled = make(chan error, 1)
		go func() { filled <- c.fillInTime() }()
	}
	ended, err := r.awaitAlarm(filled)
	if ended {
		return err
	}
	if err == nil {
		c.blocked.Store(false)
		err = r.handleHeld()
	}
	if filled == nil {
		return err
	}
	if err != nil {
		c.Evict(err)
	}
	return cmp.Or(err, <-filled)
}

// awaitAlarm returns when the connection may publish, unless the read has ended first.
func (r *reader) awaitAlarm(filled <-chan error) (readEnded bool, err error) {
	c := r.conn
	ticker := time.NewTicker(hangUpInterval / 2)
	defer ticker.Stop()
	for pinged := time.Now(); ; {
		alarm := c.server.broker.Alarm()
		// As in AMQP, a client whose acknowledgements cannot be reached may use most of the reserve.
		if alarm != nil && alarm.ReserveOpen && r.blocking.stalled && c.client.Busy() {
			r.blocking.exemptUntil = alarm.Cleared
		}
		if alarm == nil || !r.mustWait() {
			return false, nil
		}
		select {
		case err := <-filled:
			return true, err
		case <-alarm.Cleared:
		case <-c.evictedSignal:
			return false, c.whyEvicted()
		case <-ticker.C:
		}
		if filled != nil {
			continue
		}
		if c.socket.HasHungUp() || c.out.isBroken() {
			return false, errLeft
		}
		// Its pings are stuck behind the publishes, and it would give up on us. A dead client resets the connection.
		if c.keepAlive > 0 && time.Since(pinged) >= c.keepAlive/3 {
			pinged = time.Now()
			c.out.ping()
		}
	}
}

// handleHeld does not touch the input, which another goroutine may be filling.
func (r *reader) handleHeld() (err error) {
	held := r.blocking.held
	r.blocking.held, r.blocking.stalled, r.blocking.admitted = nil, false, true
	for len(held) > 0 && err == nil {
		p, size, _ := packet.Parse(held, packet.MaxBytes)
		err, held = r.handle(p, held[:size]), held[size:]
	}
	r.blocking.admitted = false
	return cmp.Or(r.finishRead(), err)
}
