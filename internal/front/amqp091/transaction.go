package amqp091

import (
	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
)

// heldOverheadBytes is what a held message costs besides its own bytes.
const heldOverheadBytes = 192

// transaction is what a channel has done since its last commit or rollback.
type transaction struct {
	// These belong to the reader. The messages count as half-received.
	messages []broker.Publication
	charged  int64
	incoming *budget
	// confirms outlive a commit, since they keep a producer's messages in order after a return.
	confirms *queue.Confirms

	// settlements are out of the ledger, but count against prefetch until the
	// commit. connection.mu guards them.
	settlements []settlement
	deliveries  int64
}

type settlement struct {
	run
	outcome queue.Outcome
}

var errNotTransactional = amqp.Errorf(amqp.PreconditionFailed, "channel is not transactional; send tx.select first")

func (c *connection) selectTx(ch *channel) error {
	if ch.confirms != nil {
		return amqp.Errorf(amqp.PreconditionFailed, "cannot switch from confirm to tx mode")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.tx == nil {
		ch.tx = &transaction{incoming: &c.server.incoming, confirms: queue.NewConfirms(nil)}
	}
	c.queue(&amqp.TxSelectOk{}, ch.id)
	return c.flushReplies()
}

// addMessage keeps a copy of a prepared message.
func (tx *transaction) addMessage(message *broker.Publication) error {
	size := int64(heldOverheadBytes + len(message.Exchange) + len(message.Key) + len(message.Header) + len(message.Body) + 8*len(message.Queues))
	if !tx.incoming.take(size) {
		return tx.incoming.exhausted(amqp.ContentTooLarge)
	}
	tx.charged += size
	tx.messages = append(tx.messages, message.Clone())
	return nil
}

func (tx *transaction) dropMessages() {
	tx.incoming.giveBack(tx.charged)
	tx.messages, tx.charged = nil, 0
}

// commit stores the messages, as safely as a confirm would say, and only then
// applies the settlements. As in RabbitMQ, a crash may leave a part of it done.
func (c *connection) commit(ch *channel) error {
	tx := ch.tx
	if tx == nil {
		return errNotTransactional
	}
	defer tx.dropMessages()
	for i := range tx.messages {
		if err := c.post(ch, &tx.messages[i], tx.confirms); err != nil {
			return err
		}
	}
	if err := c.storeMessages(); err != nil {
		return err
	}
	if err := c.awaitConfirms(tx.confirms); err != nil {
		return err
	}
	switch stored := tx.confirms.AllStored(); {
	case tx.confirms.LeadLost():
		return amqp.Errorf(amqp.ConnectionForced, "%v; the transaction may or may not be committed", errs.ErrNotLeading)
	case !stored:
		return amqp.Errorf(amqp.PreconditionFailed, "partial tx completion: a queue was full or could not store a message, or its producer has yet to resend a returned one")
	}
	c.mu.Lock()
	for _, s := range tx.settlements {
		c.applySettlement(s)
	}
	tx.settlements, tx.deliveries = nil, 0
	c.mu.Unlock()
	c.saveSettled()
	return c.send(&amqp.TxCommitOk{}, ch.id)
}

// rollBack drops the messages, and leaves the settled deliveries unacknowledged again.
func (c *connection) rollBack(ch *channel) error {
	tx := ch.tx
	if tx == nil {
		return errNotTransactional
	}
	tx.dropMessages()
	c.mu.Lock()
	defer c.mu.Unlock()
	var runs []run
	for _, s := range tx.settlements {
		runs = append(runs, s.run)
	}
	ch.unacked.restore(runs)
	tx.settlements, tx.deliveries = nil, 0
	c.queue(&amqp.TxRollbackOk{}, ch.id)
	return c.flushReplies()
}
