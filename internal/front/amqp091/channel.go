package amqp091

import (
	"math"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/broker/queue"
)

// channel is one channel of a connection.
type channel struct {
	id        uint16
	published atomic.Int64

	// These belong to the reader.
	closing  bool      // we have sent channel.close, and wait for the answer
	assembly *assembly // the message whose content is arriving
	// lastQueue is what an empty queue name stands for.
	lastQueue string
	// replies is the last consumer of direct replies, if any, and replyAddress their reply-to.
	replies      *consumer
	replyAddress string
	// confirms is nil until confirm.select. Setting it takes connection.mu too.
	confirms    *queue.Confirms
	confirmTask task

	// connection.mu guards the rest.
	stopped bool // nothing more is delivered
	// consumers holds the live ones by tag, and all those too that are cancelled
	// but have deliveries outstanding.
	consumers map[string]*consumer
	all       map[*consumer]struct{}
	// getters holds those of them that serve basic.get, and gotten counts their
	// unacknowledged deliveries, to which prefetch does not apply.
	getters map[getter]*consumer
	gotten  int64
	// starved holds the consumers that wait for the channel's own limits.
	starved []*consumer
	// prefetch is for the next consumer, and globalPrefetch for all together. Zero is no limit.
	prefetch, globalPrefetch int64
	prefetchChange           *prefetchChange
	lastTag                  int64
	unacked                  ledger
	// tx is nil until tx.select. Only the reader changes it, so it may read it unlocked.
	tx *transaction
}

func (ch *channel) takesMethods() bool { return !ch.closing && ch.assembly == nil }

func (c *connection) handleOnUnopened(id uint16) error {
	switch {
	case c.method == amqp.IDChannelCloseOk:
		return nil // both sides closed at once
	case c.method != amqp.IDChannelOpen:
		return amqp.Errorf(amqp.ChannelError, "expected channel.open on channel %d, got %s", id, c.method)
	case len(c.channels) >= int(c.channelMax):
		// Any number will do, since some libraries count upwards and reuse none.
		return amqp.Errorf(amqp.NotAllowed, "cannot open channel %d: the open ones have reached the channel_max of %d (limits.max_channels)", id, c.channelMax)
	}
	c.mu.Lock()
	c.channels[id] = &channel{id: id}
	c.mu.Unlock()
	return c.send(&amqp.ChannelOpenOk{}, id)
}

// handleWhileClosing discards all that the client sent before it saw our close.
func (c *connection) handleWhileClosing(ch *channel) error {
	switch c.method {
	case amqp.IDChannelClose:
		// Its close-ok to our close may follow, or may not.
		c.forget(ch)
		return c.send(&amqp.ChannelCloseOk{}, ch.id)
	case amqp.IDChannelCloseOk:
		c.forget(ch)
	}
	return nil
}

func (c *connection) forget(ch *channel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.channels, ch.id)
	c.recent = nil
}

func (c *connection) handleChannelMethod(ch *channel, method amqp.Method) error {
	switch m := method.(type) {
	case *amqp.ChannelOpen:
		return amqp.Errorf(amqp.ChannelError, "channel %d is open already", ch.id)
	case *amqp.ChannelClose:
		c.shutChannel(ch, m.Code == amqp.ReplySuccess)
		c.forget(ch)
		return c.send(&amqp.ChannelCloseOk{}, ch.id)
	case *amqp.ChannelFlow:
		if !m.Active {
			return amqp.Errorf(amqp.NotImplemented, "channel.flow with active=false is not supported; use basic.qos")
		}
		return c.send(&amqp.ChannelFlowOk{Active: true}, ch.id)
	case *amqp.AccessRequest:
		return c.send(&amqp.AccessRequestOk{Ticket: 1}, ch.id) // it grants nothing: permissions decide
	case *amqp.ConfirmSelect:
		if ch.tx != nil {
			return amqp.Errorf(amqp.PreconditionFailed, "cannot switch from tx to confirm mode")
		}
		c.selectConfirms(ch)
		return c.reply(ch, m.NoWait, &amqp.ConfirmSelectOk{})
	case *amqp.BasicQos:
		return c.setPrefetch(ch, m)
	case *amqp.BasicConsume:
		return c.consume(ch, m)
	case *amqp.BasicCancel:
		return c.cancel(ch, m)
	case *amqp.BasicCancelOk:
		return nil // some clients answer our basic.cancel
	case *amqp.BasicGet:
		return c.get(ch, m)
	case *amqp.BasicRecover:
		return c.recover(ch, m.Requeue, false)
	case *amqp.BasicRecoverAsync:
		return c.recover(ch, m.Requeue, true)
	case *amqp.TxSelect:
		return c.selectTx(ch)
	case *amqp.TxCommit:
		return c.commit(ch)
	case *amqp.TxRollback:
		return c.rollBack(ch)
	default:
		c.noteDeclaring(ch)
		return c.handleTopology(ch, method)
	}
}

func (c *connection) reply(ch *channel, noWait bool, method amqp.Method) error {
	if noWait {
		return nil
	}
	return c.send(method, ch.id)
}

func (c *connection) selectConfirms(ch *channel) {
	if ch.confirms != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.confirmTask.list, ch.confirmTask.channel = &c.ready, ch
	ch.confirms = queue.NewConfirms(&ch.confirmTask)
}

// queueConfirms adds the answers that are due to the output. The caller holds mu.
func (c *connection) queueConfirms(ch *channel) {
	ch.confirms.Answer(func(tag uint64, multiple, stored bool) {
		out := c.output(amqp.FrameOverhead + 16)
		if stored {
			out.B = (&amqp.BasicAck{DeliveryTag: tag, Multiple: multiple}).Append(out.B, ch.id)
		} else {
			out.B = (&amqp.BasicNack{DeliveryTag: tag, Multiple: multiple}).Append(out.B, ch.id)
		}
	})
}

// stopDeliveries also keeps the consumers from being given what others give back as they go.
func (c *connection) stopDeliveries(ch *channel) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.stopped = true
	ch.dropPrefetchChange()
	for consumer := range ch.all {
		consumer.offer()
	}
}

// shutChannel ends all that a channel is doing. Afterwards nothing is sent on it
// unasked. With clean set, the client closed it with code 200.
func (c *connection) shutChannel(ch *channel, clean bool) {
	if ch.assembly != nil {
		ch.assembly.release()
		ch.assembly = nil
	}
	if ch.tx != nil {
		ch.tx.dropMessages()
	}
	c.stopDeliveries(ch)
	if ch.confirms != nil {
		_ = c.awaitConfirms(ch.confirms) // the reader meets the same end
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.confirms != nil {
		c.queueConfirms(ch)
	}
	for consumer := range ch.all {
		// What counts as settled at a close depends on how the last write went.
		c.awaitWriter(func() bool { return !consumer.unwritten })
	}
	for consumer := range ch.all {
		consumer.source.Abandon()
	}
	for consumer := range ch.all {
		consumer.close(clean)
	}
	ch.starved, ch.unacked = nil, ledger{}
}

// count32 fits a count to the protocol's fields.
func count32(n int64) uint32 {
	return uint32(min(n, math.MaxUint32))
}
