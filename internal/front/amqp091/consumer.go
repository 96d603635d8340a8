package amqp091

import (
	"crypto/rand"
	"math"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
)

// getter names the consumer that serves a channel's gets from a queue.
type getter struct {
	queue *broker.Queue
	noAck bool
}

// consumer joins a broker's consumer to a channel. connection.mu guards it.
type consumer struct {
	task
	tag    []byte
	noAck  bool
	source queue.Consumer
	// reads is the queue that it needs the permission for. Direct replies need none.
	reads string

	unacked int64
	// prefetch is its limit, or zero for none. It is ownPrefetch but for the channel's prefetchChange.
	prefetch, ownPrefetch int64
	// getsFrom is set if it serves basic.get, and getting while it has one to answer.
	getsFrom *broker.Queue
	getting  bool
	// full says that it waits for credit, and starved that the channel has none.
	full, starved bool
	// unwritten says that the write under way has to be reported to source, and
	// unsaved that the reader's batch has.
	unwritten, unsaved bool
	cancelled, closed  bool
}

func (c *connection) newConsumer(ch *channel, tag string, noAck bool) (*consumer, *queue.ConsumeOptions) {
	added := &consumer{tag: []byte(tag), noAck: noAck}
	added.list, added.channel, added.consumer = &c.ready, ch, added
	return added, &queue.ConsumeOptions{Tag: tag, NoAck: noAck, FileBodyBytes: c.fileBodyBytes(), Waker: &added.task, Peer: consumerPeer{c, added}}
}

// adopt gives a consumer its source and its place in the channel. The caller holds mu.
func (ch *channel) adopt(added *consumer, source queue.Consumer) {
	if ch.all == nil {
		ch.consumers, ch.all, ch.getters = make(map[string]*consumer), make(map[*consumer]struct{}), make(map[getter]*consumer)
	}
	added.source, ch.all[added] = source, struct{}{}
	added.Wake()
}

func (c *connection) consume(ch *channel, m *amqp.BasicConsume) error {
	tag := m.ConsumerTag
	if tag == "" {
		tag = "amq.ctag-" + rand.Text()
	}
	c.mu.Lock()
	taken := ch.consumers[tag] != nil
	c.reservePrefetch(ch)
	c.mu.Unlock()
	if taken {
		return amqp.Errorf(amqp.NotAllowed, "consumer tag %.80q is in use on channel %d", tag, ch.id)
	}
	q, err := c.queueToConsume(ch, m)
	if err != nil {
		return err
	}
	added, options := c.newConsumer(ch, tag, m.NoAck)
	source, err := c.startConsumer(q, m, options)
	if err != nil {
		if m.Queue == replyQueue {
			_ = q.Delete(false, false) // it is not stored, so nothing can fail
		}
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	added.prefetch, added.ownPrefetch = ch.prefetch, ch.prefetch
	ch.adopt(added, source)
	ch.consumers[tag], c.consumes = added, true
	if m.Queue == replyQueue {
		ch.replies, ch.replyAddress = added, q.Name()
	} else {
		added.reads = q.Name()
		// A change of permission since the queue was looked up has not seen this consumer.
		if fault := c.session.CheckRead(added.reads); fault != nil {
			return fault
		}
	}
	if !m.NoWait {
		c.queue(&amqp.BasicConsumeOk{ConsumerTag: tag}, ch.id)
	}
	added.offer()
	return c.flushReplies()
}

func (c *connection) startConsumer(q *broker.Queue, m *amqp.BasicConsume, options *queue.ConsumeOptions) (queue.Consumer, error) {
	if err := q.ParseConsumeOptions(m.Arguments, options); err != nil {
		return nil, err
	}
	options.Exclusive, options.HandlesAsItReads = m.Exclusive, c.library.handlesAsItReads
	// A tag of the client's own choice names a bookmark, unless the client says where to start.
	implied := options.Start.Kind == queue.Unspecified && !isLibraryTag(m.ConsumerTag)
	options.Tracked = m.ConsumerTag != "" && (options.Pinned || implied)
	return q.Consume(options)
}

// isLibraryTag reports whether a client library made the tag up. Unrelated
// processes share some of those, and must not share a bookmark.
func isLibraryTag(tag string) bool {
	const digits = "0123456789"
	for _, prefix := range [...]string{"amq.ctag-", "ctag-", "bunny-"} {
		if strings.HasPrefix(tag, prefix) {
			return true
		}
	}
	// pika puts the channel's number in: ctag1.5e2c.
	if rest, ok := strings.CutPrefix(tag, "ctag"); ok {
		after := strings.TrimLeft(rest, digits)
		return len(after) < len(rest) && strings.HasPrefix(after, ".")
	}
	// kombu counts: None1.
	rest, ok := strings.CutPrefix(tag, "None")
	return ok && rest != "" && strings.TrimLeft(rest, digits) == ""
}

// get has the writer answer basic.get, since a large body goes out as any
// delivery's does, and waits for that to keep the answers in order.
func (c *connection) get(ch *channel, m *amqp.BasicGet) error {
	q, err := c.queueNamed(ch, m.Queue)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.ledgerRoom() <= 0 {
		return amqp.Errorf(amqp.PreconditionFailed, "channel %d has %d unacknowledged deliveries; acknowledge some first", ch.id, ch.unacked.count)
	}
	serving := ch.getters[getter{q, m.NoAck}]
	if serving == nil {
		added, options := c.newConsumer(ch, "", m.NoAck)
		source, err := q.Get(options)
		if err != nil {
			return err
		}
		ch.adopt(added, source)
		added.getsFrom, added.cancelled = q, true
		serving, ch.getters[getter{q, m.NoAck}] = added, added
	}
	serving.getting = true
	serving.Wake()
	c.awaitWriter(func() bool { return !serving.getting || ch.stopped })
	return nil
}

// fileBodyBytes returns the size from which a body goes straight from its file.
func (c *connection) fileBodyBytes() int {
	if !canSendFile || c.in.raw == nil || c.frameMax < minSendFileFrame {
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

// cancel ends the deliveries. The consumer lives on until those made are settled.
func (c *consumer) cancel() {
	c.cancelled = true
	delete(c.channel.consumers, string(c.tag))
	c.source.Cancel()
	c.closeIfDone()
}

func (c *consumer) closeIfDone() {
	if c.cancelled && !c.getting && c.unacked == 0 && !c.unwritten && !c.unsaved {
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
	delete(c.channel.getters, getter{c.getsFrom, c.noAck})
	c.source.Close(clean)
}
