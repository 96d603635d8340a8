package amqp091

import (
	"time"

	"runnel/amqp"
)

const (
	// prefetchDelay is how long a raised prefetch waits for a consume that shows it
	// to be meant for a new consumer. It covers a round trip over a satellite.
	prefetchDelay = time.Second
	// maxPrefetchDelays bounds that wait while the channel goes on declaring.
	maxPrefetchDelays = 10
)

// prefetchChange is a basic.qos that no consume has followed. Most programs mean
// one for their next consumer, as RabbitMQ takes it, and Celery for those that are
// running. So it holds for the running ones only until a consume shows otherwise,
// and a higher limit waits a little first, since deliveries cannot be taken back.
// outbox.mu guards it.
type prefetchChange struct {
	// timer is nil once the wait is over.
	timer  *time.Timer
	delays int
	// declaring says that the client has prepared a queue since the timer was set.
	declaring bool
}

func (c *consuming) setPrefetch(ch *channel, m *amqp.BasicQos) error {
	if m.PrefetchSize != 0 {
		return amqp.Errorf(amqp.NotImplemented, "basic.qos with prefetch_size=%d is not supported; use prefetch_count", m.PrefetchSize)
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	// Libraries repeat the limit before each consume, which must not cost a look at every consumer.
	switch count := int64(m.PrefetchCount); {
	case m.Global && count != ch.globalPrefetch:
		ch.globalPrefetch = count
		ch.resumeStarved()
		ch.applyPrefetch()
	case !m.Global && count != ch.prefetch:
		c.changePrefetch(ch, count)
		ch.applyPrefetch()
	}
	c.out.queue(&amqp.BasicQosOk{}, ch.id)
	return c.out.flushReplies()
}

func (c *consuming) changePrefetch(ch *channel, count int64) {
	again := ch.prefetchChange != nil
	if again {
		ch.keepPrefetchChange()
	}
	ch.prefetch = count
	if len(ch.consumers) == 0 {
		return
	}
	change := &prefetchChange{}
	ch.prefetchChange = change
	// Celery takes no task while it waits, and may have thousands to hold.
	if !again || !c.conn.client.library.adjustsPrefetch {
		change.timer = time.AfterFunc(c.conn.server.prefetchDelay, func() { c.endPrefetchDelay(ch, change) })
	}
}

func (c *consuming) endPrefetchDelay(ch *channel, change *prefetchChange) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	change.delays++
	switch {
	case ch.prefetchChange != change:
	case change.declaring && change.delays < maxPrefetchDelays:
		change.declaring = false
		change.timer.Reset(c.conn.server.prefetchDelay)
	default:
		change.timer = nil
		ch.applyPrefetch()
	}
}

// noteDeclaring keeps a change waiting, since a consume may be on its way.
func (ch *channel) noteDeclaring() {
	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	if ch.prefetchChange != nil {
		ch.prefetchChange.declaring = true
	}
}

// reservePrefetch leaves the last change to a consumer that is about to start. The caller holds outbox.mu.
func (c *consuming) reservePrefetch(ch *channel) {
	switch change := ch.prefetchChange; {
	case change == nil:
	case change.timer == nil && c.conn.client.library.adjustsPrefetch:
		ch.keepPrefetchChange()
	default:
		ch.dropPrefetchChange()
		ch.applyPrefetch()
	}
}

// keepPrefetchChange makes the last change the running consumers' own.
func (ch *channel) keepPrefetchChange() {
	for _, consumer := range ch.consumers {
		consumer.ownPrefetch = ch.prefetch
	}
	ch.dropPrefetchChange()
}

func (ch *channel) dropPrefetchChange() {
	if change := ch.prefetchChange; change != nil && change.timer != nil {
		change.timer.Stop()
	}
	ch.prefetchChange = nil
}

// applyPrefetch works out the limit of each consumer.
func (ch *channel) applyPrefetch() {
	change := ch.prefetchChange
	for _, consumer := range ch.consumers {
		own := consumer.ownPrefetch
		lower := ch.prefetch > 0 && (own == 0 || ch.prefetch < own)
		consumer.prefetch = own
		if change != nil && (change.timer == nil || lower) {
			consumer.prefetch = ch.prefetch
		}
		consumer.updateCredit()
	}
}
