package broker

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// headCheckDelay gathers the changes of a busy queue into one look at its head.
	headCheckDelay = 5 * time.Millisecond
	never          = time.Duration(math.MaxInt64)
)

// reaper expires a classic queue's messages and dead-letters them. It has a
// goroutine only while there is such work. classic.mu guards it.
type reaper struct {
	deadLetters
	holdLog, loopLog, unroutableLog throttle
	// retired says that the queue is deleted, and lasts only for its dead letters.
	retired atomic.Bool
	// abandoned is closed when even those are to go.
	abandoned chan struct{}

	// expiring says that some message may have a time to live.
	expiring bool
	// checkedHead is the first ready message, as of the timer's last setting.
	checkedHead int64
	timer       *time.Timer
	timerDue    time.Time // zero while the timer is not set

	wanted, working, stopped bool
	worker                   sync.WaitGroup
}

// kill ends messages that are not ready: by way of the dead-letter exchange if
// there is one. The caller holds mu.
func (c *classic) kill(ids ranges.Range, reason deathReason) {
	if !c.settings.deadExchange.given || c.retired.Load() {
		c.finish(ids)
		return
	}
	c.add(ids, reason)
	if c.acks != nil {
		c.unlogged.dying[reason].Add(ids)
	}
	c.wakeReaper()
}

// discard ends messages that a consumer found to be expired, or else gone.
func (c *classic) discard(ids ranges.Range, expired bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if expired {
		c.kill(ids, reasonExpired)
	} else {
		c.finish(ids)
	}
}

// timeLeft returns how long a message has to live. Like age, it goes by the run clock.
func (c *classic) timeLeft(entry *seglog.Entry) time.Duration {
	ttl := c.settings.messageTTLMillis
	if own := expirationMillis(amqp.Properties(entry.Header).Envelope().Expiration); own != unset && (ttl == unset || own < ttl) {
		ttl = own
	}
	switch ttl {
	case unset:
		return never
	case 0:
		return 0
	}
	return time.Duration(min(entry.Stamp-c.broker.clock.Cutoff(time.Duration(ttl)*time.Millisecond), maxTTLMillis)) * time.Millisecond
}

// watchHead has a new first message looked at. As in RabbitMQ, a message
// expires only once it is first. The caller holds mu.
func (c *classic) watchHead() {
	switch {
	case !c.expiring || c.ready.Len() == 0:
	case c.settings.messageTTLMillis == 0:
		for c.ready.Len() > 0 {
			ids := c.head(math.MaxInt64)
			c.unready(ids)
			c.kill(ids, reasonExpired)
		}
	case c.head(1).From != c.checkedHead:
		c.reapAfter(headCheckDelay)
	}
}

// reapAfter sets the timer, unless it is due sooner. The caller holds mu.
func (c *classic) reapAfter(wait time.Duration) {
	if c.broker.manualTicks {
		c.wakeReaper()
		return
	}
	due := time.Now().Add(wait)
	if c.stopped || !c.timerDue.IsZero() && c.timerDue.Before(due) {
		return
	}
	if c.timerDue = due; c.timer != nil {
		c.timer.Reset(wait)
		return
	}
	c.timer = time.AfterFunc(wait, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.timerDue = time.Time{}
		c.wakeReaper()
	})
}

// wakeReaper starts the goroutine that stop waits for. The caller holds mu.
func (c *classic) wakeReaper() {
	c.wanted = true
	switch {
	case c.working || c.stopped:
	case c.broker.manualTicks:
		c.tickSoon()
	default:
		c.working = true
		c.worker.Go(func() {
			for c.takeWork() {
				c.reap()
			}
		})
	}
}

func (c *classic) takeWork() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.working, c.wanted = c.wanted && !c.stopped, false
	return c.working
}

// resumeReaping is the tick's part: it retries dead letters that were held up.
func (c *classic) resumeReaping() {
	c.mu.Lock()
	if c.dying.count() > 0 {
		c.retryAll()
		c.wakeReaper()
	}
	due := c.broker.manualTicks && c.wanted && !c.stopped
	c.wanted = c.wanted && !due
	c.mu.Unlock()
	if due {
		c.reap()
	}
}

func (c *classic) reap() {
	reader := cursor{lanes: c.lanes}
	defer reader.close()
	for c.expireHead(&reader) {
	}
	for !c.isStopped() && c.deadLetterSome(&reader) {
	}
	c.logFinished()
}

// expireHead ends the expired messages at the front, and reports whether to look again.
func (c *classic) expireHead(reader *cursor) bool {
	c.mu.Lock()
	if !c.expiring || c.stopped || c.ready.Len() == 0 {
		c.checkedHead = 0
		c.mu.Unlock()
		return false
	}
	front := c.head(maxScanned)
	c.mu.Unlock()

	// A message that is gone counts as expired, and dead-lettering finds it so.
	id, wait := front.From, time.Duration(0)
	for id < front.To && wait <= 0 {
		entry, next, err := reader.fetch(id)
		if err != nil {
			c.reportFailure("read messages", err)
			wait = retryDelay
		} else if entry != nil {
			wait = c.timeLeft(entry)
		}
		if wait <= 0 {
			id = min(next, front.To)
		}
	}
	reader.release()

	c.mu.Lock()
	defer c.mu.Unlock()
	// Consumers may have taken some of them meanwhile.
	for runs := c.ready.From(front.From); len(runs) > 0 && max(runs[0].From, front.From) < id; runs = c.ready.From(front.From) {
		ids := ranges.Range{From: max(runs[0].From, front.From), To: min(runs[0].To, id)}
		c.unready(ids)
		c.kill(ids, reasonExpired)
	}
	if wait <= 0 {
		return true
	}
	if c.checkedHead = id; wait != never {
		c.reapAfter(wait)
	}
	c.watchHead()
	return false
}

func (c *classic) stop() {
	c.mu.Lock()
	if c.stopped = true; c.timer != nil {
		c.timer.Stop()
	}
	c.mu.Unlock()
	c.worker.Wait()
	if !c.stored() {
		c.flushDeadLetters()
	}
}

func (c *classic) isStopped() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stopped
}

// flushDeadLetters gives one last try to those that no later start would find.
func (c *classic) flushDeadLetters() {
	select {
	case <-c.abandoned:
		return
	default:
	}
	c.mu.Lock()
	c.retryAll()
	c.mu.Unlock()
	reader := cursor{lanes: c.lanes}
	defer reader.close()
	for c.deadLetterSome(&reader) {
	}
}
