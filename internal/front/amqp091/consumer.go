package amqp091

import (
	"cmp"
	"crypto/rand"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/feed"
	"runnel/internal/broker/queue"
	"runnel/internal/front/wire"
)

// getter names the consumer that serves a channel's gets from a queue.
type getter struct {
	queue *broker.Queue
	noAck bool
}

// consumer is a consumer as its channel knows it. outbox.mu guards it.
type consumer struct {
	waker
	tag   []byte
	noAck bool
	// queueSide is the same consumer as its queue knows it.
	queueSide queue.Consumer
	// reads is the queue that it needs the permission for. Direct replies need none.
	reads string
	// from is that queue, whose timeout applies unless it has its own. watch is nil while none runs.
	from             *broker.Queue
	ownTimeoutMillis int64
	hasOwnTimeout    bool
	watch            *ackWatch
	// charged is what it counts for in state.
	charged int64
	state   *wire.Budget

	unacked int64
	// prefetch is its limit, or zero for none. It is ownPrefetch but for the channel's prefetchChange.
	prefetch, ownPrefetch int64
	// getsFrom is set if it serves basic.get, and getting while it has one to answer.
	getsFrom *broker.Queue
	getting  bool
	// full says that it waits for credit, and starved that the channel has none.
	full, starved bool
	// unwritten says that the write under way has to be reported to queueSide, and
	// unsaved that the reader's batch has.
	unwritten, unsaved bool
	cancelled, closed  bool
}

// consuming starts a connection's consumers, sets their prefetch and settles their
// deliveries. It belongs to the reader.
type consuming struct {
	conn    *connection
	out     *outbox
	session *broker.Session
	// started says that the client has had a consumer at some time.
	started bool
	// settled holds the consumers that have outcomes to save.
	settled []*consumer
}

func (c *consuming) newConsumer(ch *channel, tag string, noAck bool) (*consumer, *queue.ConsumeOptions) {
	added := &consumer{tag: []byte(tag), noAck: noAck, state: &c.conn.server.limits.State}
	added.list, added.channel, added.consumer = &c.out.ready, ch, added
	return added, &queue.ConsumeOptions{Tag: tag, NoAck: noAck, FileBodyBytesAt: &c.out.fileBodyBytes, Waker: &added.waker, Peer: consumerPeer{c.conn, added}}
}

// addConsumer gives a consumer its queueSide and its place in the channel. The caller holds outbox.mu.
func (ch *channel) addConsumer(added *consumer, queueSide queue.Consumer) {
	if ch.all == nil {
		ch.consumers, ch.all, ch.getters = make(map[string]*consumer), make(map[*consumer]struct{}), make(map[getter]*consumer)
	}
	added.queueSide, ch.all[added] = queueSide, struct{}{}
	added.Wake()
}

func (c *consuming) consume(ch *channel, m *amqp.BasicConsume) error {
	tag := m.ConsumerTag
	if tag == "" {
		tag = "amq.ctag-" + rand.Text()
	}
	c.out.mu.Lock()
	taken := ch.consumers[tag] != nil
	c.reservePrefetch(ch)
	c.out.mu.Unlock()
	if taken {
		return amqp.Errorf(amqp.NotAllowed, "consumer tag %.80q is in use on channel %d", tag, ch.id)
	}
	q, err := c.queueToConsume(ch, m)
	if err != nil {
		return err
	}
	added, options := c.newConsumer(ch, tag, m.NoAck)
	queueSide, err := c.startConsumer(q, m, added, options)
	if err != nil {
		if m.Queue == replyQueue {
			_ = q.Delete(false, false) // it is not stored, so nothing can fail
		}
		return err
	}

	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	added.prefetch, added.ownPrefetch = ch.prefetch, ch.prefetch
	ch.addConsumer(added, queueSide)
	ch.consumers[tag], c.started = added, true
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
		c.out.queue(&amqp.BasicConsumeOk{ConsumerTag: tag}, ch.id)
	}
	added.updateCredit()
	return c.out.flushReplies()
}

func (c *consuming) startConsumer(q *broker.Queue, m *amqp.BasicConsume, added *consumer, options *queue.ConsumeOptions) (queue.Consumer, error) {
	if feed.Asked(m.Arguments) && m.Queue != replyQueue {
		added.from, added.hasOwnTimeout = q, true // none, since a site keeps what it has pulled through its own alarms
		return c.startCharged(added, feed.StateBytes+argumentsCost(m.Arguments), func() (queue.Consumer, error) { return q.Feed(m.Arguments, options) })
	}
	if err := q.ParseConsumeOptions(m.Arguments, options); err != nil {
		return nil, err
	}
	added.from, added.ownTimeoutMillis, added.hasOwnTimeout = q, options.TimeoutMillis, options.HasTimeout
	options.Exclusive, options.HandlesAsItReads = m.Exclusive, c.conn.client.library.handlesAsItReads
	// A tag of the client's own choice names a bookmark, unless the client says where to start.
	implied := options.Start.Kind == queue.Unspecified && !isLibraryTag(m.ConsumerTag)
	options.Tracked = m.ConsumerTag != "" && (options.Pinned || implied)
	if m.ConsumerTag == "" || isLibraryTag(m.ConsumerTag) {
		q.UseDefaultBookmark(options)
	}
	return c.startCharged(added, argumentsCost(m.Arguments), func() (queue.Consumer, error) { return q.Consume(options) })
}

// startCharged starts a consumer if there is room for so many bytes of its state.
func (c *consuming) startCharged(added *consumer, bytes int64, start func() (queue.Consumer, error)) (queue.Consumer, error) {
	added.charged = bytes
	if err := c.conn.takeState(added.charged, amqp.PreconditionFailed, "consume with these arguments"); err != nil {
		return nil, err
	}
	queueSide, err := start()
	if err != nil {
		added.state.Release(added.charged)
	}
	return queueSide, err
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
func (c *consuming) get(ch *channel, m *amqp.BasicGet) error {
	q, err := c.session.Queue(cmp.Or(m.Queue, ch.lastQueue))
	if err != nil {
		return err
	}
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	if ch.unackedRoom() <= 0 {
		return amqp.Errorf(amqp.PreconditionFailed, "channel %d has %d unacknowledged deliveries; acknowledge some first", ch.id, ch.unacked.len())
	}
	serving := ch.getters[getter{q, m.NoAck}]
	if serving == nil {
		added, options := c.newConsumer(ch, "", m.NoAck)
		queueSide, err := q.Get(options)
		if err != nil {
			return err
		}
		ch.addConsumer(added, queueSide)
		added.from, added.getsFrom, added.cancelled = q, q, true
		serving, ch.getters[getter{q, m.NoAck}] = added, added
	}
	serving.getting = true
	serving.Wake()
	c.out.awaitWriter(func() bool { return !serving.getting || ch.stopped })
	return nil
}

// cancel succeeds for an unknown tag, as the specification asks.
func (ch *channel) cancel(m *amqp.BasicCancel) error {
	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	if consumer := ch.consumers[m.ConsumerTag]; consumer != nil {
		consumer.cancel()
	}
	if !m.NoWait {
		ch.out.queue(&amqp.BasicCancelOk{ConsumerTag: m.ConsumerTag}, ch.id)
	}
	return ch.out.flushReplies()
}

// cancel ends the deliveries. The consumer lives on until those made are settled.
func (c *consumer) cancel() {
	c.cancelled = true
	delete(c.channel.consumers, string(c.tag))
	c.queueSide.Cancel()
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
	c.endWatch()
	c.queueSide.Close(clean)
	c.state.Release(c.charged)
}
