package stream

import (
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/seglog"
)

// maxDeadlineWaitMillis bounds how late a consumer notices that the clock was set past its end.
const maxDeadlineWaitMillis = 10_000

// deadline ends a consumer at a time that has yet to come. Meanwhile the consumer's end is
// where its reader is, so that each message is judged without a cost to other consumers.
type deadline struct {
	millis int64
	// end is the offset at which the consumer stops anyway.
	end   int64
	timer *time.Timer
}

// stopAt makes a new consumer end where one that was given this position would start.
func (c *consumer) stopAt(until queue.Position) error {
	s, end := c.store, until.Value
	now, _ := s.env.Clock.Now()
	switch {
	case until.Kind == queue.AtTimestamp && until.Value*1000 > now:
		c.deadline, c.end = &deadline{millis: until.Value * 1000, end: c.end}, min(c.end, c.reader.Offset())
		return nil
	case until.Kind != queue.AtOffset:
		var err error
		if end, err = s.Locate(until); err != nil {
			return err
		}
	case end >= earliestLikelyTime && end/2 > s.log.Stats().Next:
		return errs.Invalid.Errorf("%s is %d, which is far past the last offset; send a time as the AMQP timestamp type (a Date or datetime), in seconds", queue.ArgUntil, end)
	}
	c.end = min(c.end, end)
	return nil
}

// beforeDeadline is for a consumer that has reached its end, with an entry or with nil. It moves the end
// on, and reports true, until the time has come.
func (c *consumer) beforeDeadline(entry *seglog.Entry) bool {
	d, at := c.deadline, c.reader.Offset()
	if entry != nil {
		at = entry.Offset
		if entry.Time >= d.millis {
			d.end = min(d.end, at)
		}
	} else if now, _ := c.store.env.Clock.Now(); now >= d.millis {
		d.end = min(d.end, c.store.log.Stats().Next) // nothing that comes now can be earlier
	} else {
		d.stop()
		d.timer = time.AfterFunc(time.Duration(min(d.millis-now, maxDeadlineWaitMillis))*time.Millisecond, c.Waker.Wake)
	}
	if at >= d.end {
		d.stop()
		c.end, c.deadline = d.end, nil
		return false
	}
	c.end = c.reader.Offset()
	return true
}

// stop takes nil too.
func (d *deadline) stop() {
	if d != nil && d.timer != nil {
		d.timer.Stop()
	}
}
