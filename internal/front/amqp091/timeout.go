package amqp091

import (
	"time"

	"runnel/amqp"
	"runnel/internal/ranges"
)

const (
	// A timeout is checked checksPerTimeout times, within these bounds.
	checksPerTimeout                 = 8
	minTimeoutCheck, maxTimeoutCheck = 10 * time.Millisecond, time.Minute
)

// ackWatch enforces a consumer's x-consumer-timeout. It notes no time for each delivery, only
// the channel's latest tag at each check. outbox.mu guards it.
type ackWatch struct {
	timer *time.Timer
	// marks are oldest first.
	marks []tagMark
}

// tagMark says that all deliveries up to a tag had been made by some time.
type tagMark struct {
	tag int64
	at  time.Time
}

// timeout is zero if there is none. A policy may change the queue's at any time.
func (c *consumer) timeout() time.Duration {
	millis := c.ownTimeoutMillis
	if !c.hasOwnTimeout {
		millis = c.from.Settings().ConsumerTimeoutMillis
	}
	return time.Duration(max(millis, 0)) * time.Millisecond
}

func checkInterval(timeout time.Duration) time.Duration {
	return min(max(timeout/checksPerTimeout, minTimeoutCheck), maxTimeoutCheck)
}

// watchAcks follows a run of deliveries. The caller holds outbox.mu.
func (c *connection) watchAcks(watched *consumer) {
	if watched.watch != nil || watched.unacked == 0 {
		return
	}
	if timeout := watched.timeout(); timeout > 0 {
		watched.watch = &ackWatch{
			marks: []tagMark{{watched.channel.lastTag, time.Now()}},
			timer: time.AfterFunc(checkInterval(timeout), func() { c.checkAcks(watched) }),
		}
	}
}

func (c *consumer) endWatch() {
	if c.watch != nil {
		c.watch.timer.Stop()
		c.watch = nil
	}
}

func (c *connection) checkAcks(watched *consumer) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	w, ch, timeout, now := watched.watch, watched.channel, watched.timeout(), time.Now()
	if w == nil || ch.stopped || watched.unacked == 0 || timeout == 0 {
		watched.endWatch()
		return
	}
	// The acknowledgements of a blocked publisher are not read, so its time starts again.
	if c.stats.blocked.Load() {
		w.marks = nil
	}
	if watched.isOverdue(now) {
		c.reminded.Store(true)
		_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // a closed socket needs no telling
	}
	if n := len(w.marks); n == 0 || w.marks[n-1].tag < ch.lastTag && now.Sub(w.marks[n-1].at) >= timeout/checksPerTimeout {
		w.marks = append(w.marks, tagMark{ch.lastTag, now})
	}
	w.timer.Reset(checkInterval(timeout))
}

// isOverdue reports whether some delivery has been outstanding for too long. It drops the marks that are dealt with.
func (c *consumer) isOverdue(now time.Time) bool {
	w, timeout := c.watch, c.timeout()
	for ; w != nil && timeout > 0 && len(w.marks) > 0 && now.Sub(w.marks[0].at) >= timeout; w.marks = w.marks[1:] {
		for r := range c.channel.unacked.byTag.Within(ranges.Range{To: w.marks[0].tag + 1}) {
			if r.Value.consumer == c {
				return true
			}
		}
	}
	return false
}

// closeOverdue closes the channels whose consumers have timed out, which only the reader can do.
func (r *reader) closeOverdue() error {
	faults := make(map[*channel]error)
	r.out.mu.Lock()
	r.conn.reminded.Store(false)
	for _, ch := range r.conn.channels {
		for c := range ch.all {
			if c.isOverdue(time.Now()) {
				faults[ch] = amqp.Errorf(amqp.PreconditionFailed, "consumer timeout: a delivery from queue %.80q was not acknowledged within %d ms (x-consumer-timeout)",
					c.from.Name(), c.timeout().Milliseconds())
			}
		}
	}
	r.out.mu.Unlock()
	for ch, fault := range faults {
		r.method = amqp.IDBasicConsume
		if err := r.fail(ch, fault); err != nil {
			return err
		}
	}
	return nil
}
