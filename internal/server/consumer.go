package server

import (
	"crypto/rand"
	"math"

	"runnel/amqp"
	"runnel/internal/broker"
)

// consumer joins a broker's consumer to a channel. connection.mu guards it.
type consumer struct {
	task
	tag    []byte
	noAck  bool
	source broker.Consumer

	unacked int64
	// full says that it waits for its own prefetch limit, and starved for the channel's.
	full, starved bool
	// unwritten says that the write under way has to be reported to source, and
	// unsaved that the reader's batch has.
	unwritten, unsaved bool
	cancelled, closed  bool
}

func (c *connection) consume(ch *channel, m *amqp.BasicConsume) error {
	q, err := c.queueNamed(ch, m.Queue)
	if err != nil {
		return err
	}
	tag := m.ConsumerTag
	if tag == "" {
		tag = "amq.ctag-" + rand.Text()
	}
	c.mu.Lock()
	taken := ch.consumers[tag] != nil
	c.mu.Unlock()
	if taken {
		return amqp.Errorf(amqp.NotAllowed, "consumer tag %.80q is in use on channel %d", tag, ch.id)
	}
	added := &consumer{tag: []byte(tag), noAck: m.NoAck}
	added.list, added.channel, added.consumer = &c.ready, ch, added
	source, err := q.Consume(&broker.ConsumeOptions{
		Tag: tag, TagChosen: m.ConsumerTag != "", NoAck: m.NoAck, Exclusive: m.Exclusive, Arguments: m.Arguments,
		FileBodyBytes: c.fileBodyBytes(), Waker: &added.task,
	})
	if err != nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.consumers == nil {
		ch.consumers, ch.all = make(map[string]*consumer), make(map[*consumer]struct{})
	}
	added.source, ch.consumers[tag], ch.all[added] = source, added, struct{}{}
	if !m.NoWait {
		c.queue(&amqp.BasicConsumeOk{ConsumerTag: tag}, ch.id)
	}
	added.Wake()
	return c.flushReplies()
}

// fileBodyBytes returns the size from which a body goes straight from its file.
// With small frames that would take too many system calls.
func (c *connection) fileBodyBytes() int {
	if !canSendFile || c.in.raw == nil || c.frameMax < sendFileBytes {
		return math.MaxInt
	}
	return sendFileBytes
}

// cancel succeeds for an unknown tag, as the specification asks.
func (c *connection) cancel(ch *channel, m *amqp.BasicCancel) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if consumer := ch.consumers[m.ConsumerTag]; consumer != nil {
		consumer.cancel()
	}
	if !m.NoWait {
		c.queue(&amqp.BasicCancelOk{ConsumerTag: m.ConsumerTag}, ch.id)
	}
	return c.flushReplies()
}

func (c *connection) setPrefetch(ch *channel, m *amqp.BasicQos) error {
	if m.PrefetchSize != 0 {
		return amqp.Errorf(amqp.NotImplemented, "basic.qos with prefetch_size=%d is not supported; use prefetch_count", m.PrefetchSize)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.Global {
		ch.globalPrefetch = int64(m.PrefetchCount)
	} else {
		ch.prefetch = int64(m.PrefetchCount)
	}
	for _, consumer := range ch.consumers {
		consumer.resume()
	}
	ch.resumeStarved()
	c.queue(&amqp.BasicQosOk{}, ch.id)
	return c.flushReplies()
}

// hasCredit reports whether the limits allow another delivery. If not, it
// arranges for the consumer to be woken when they might.
func (c *consumer) hasCredit() bool {
	ch := c.channel
	switch {
	case c.noAck:
		return true
	case ch.prefetch > 0 && c.unacked >= ch.prefetch:
		c.full = true
		return false
	case ch.isFull():
		if !c.starved {
			c.starved = true
			ch.starved = append(ch.starved, c)
		}
		return false
	}
	return true
}

func (ch *channel) isFull() bool {
	return ch.globalPrefetch > 0 && ch.unacked.count >= ch.globalPrefetch || len(ch.unacked.runs) >= maxLedgerRuns
}

func (c *consumer) resume() {
	if c.full {
		c.full = false
		c.Wake()
	}
}

// resumeStarved wakes the consumers that wait for the channel's limits. The
// first gets the credit, so it goes last the next time.
func (ch *channel) resumeStarved() {
	if len(ch.starved) == 0 || ch.isFull() {
		return
	}
	for i := range ch.starved {
		consumer := ch.starved[(i+1)%len(ch.starved)]
		consumer.starved = false
		consumer.Wake()
	}
	clear(ch.starved)
	ch.starved = ch.starved[:0]
}

// cancel ends the deliveries. The consumer lives on until those made are settled.
func (c *consumer) cancel() {
	c.cancelled = true
	delete(c.channel.consumers, string(c.tag))
	c.source.Cancel()
	c.closeIfDone()
}

func (c *consumer) closeIfDone() {
	if c.cancelled && c.unacked == 0 && !c.unwritten && !c.unsaved {
		c.close(false)
	}
}

func (c *consumer) close(clean bool) {
	if c.closed {
		return
	}
	if !c.cancelled {
		delete(c.channel.consumers, string(c.tag))
	}
	c.cancelled, c.closed = true, true
	delete(c.channel.all, c)
	c.source.Close(clean)
}
