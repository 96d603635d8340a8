package amqp091

import (
	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/front/wire"
)

// heldOverheadBytes is what a held message costs besides its own bytes.
const heldOverheadBytes = 192

// transaction is what a channel has done since its last commit or rollback.
type transaction struct {
	// These belong to the reader. The messages count as half-received.
	messages []broker.Publication
	charged  int64
	incoming *wire.Incoming
	// confirms outlive a commit, since they keep a producer's messages in order after a return.
	confirms *queue.Confirms

	// settlements are out of channel.unacked, but count against prefetch until the
	// commit. outbox.mu guards them.
	settlements []settlement
	deliveries  int64
}

type settlement struct {
	run
	outcome queue.Outcome
}

var errNotTransactional = amqp.Errorf(amqp.PreconditionFailed, "channel is not transactional; send tx.select first")

func (ch *channel) selectTx(incoming *wire.Incoming) error {
	if ch.confirms != nil {
		return amqp.Errorf(amqp.PreconditionFailed, "cannot switch from confirm to tx mode")
	}
	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	if ch.tx == nil {
		ch.tx = &transaction{incoming: incoming, confirms: queue.NewConfirms(nil)}
	}
	ch.out.queue(&amqp.TxSelectOk{}, ch.id)
	return ch.out.flushReplies()
}

// addMessage keeps a copy of a prepared message.
func (tx *transaction) addMessage(message *broker.Publication) error {
	size := int64(heldOverheadBytes + len(message.Exchange) + len(message.Key) + len(message.Header) + len(message.Body) + 8*len(message.Queues))
	if !tx.incoming.Take(size) {
		return errNoRoom(tx.incoming)
	}
	tx.charged += size
	tx.messages = append(tx.messages, message.Clone())
	return nil
}

func (tx *transaction) dropMessages() {
	tx.incoming.Release(tx.charged)
	tx.messages, tx.charged = nil, 0
}

// commit stores the messages, as safely as a confirm would say, and only then
// applies the settlements. As in RabbitMQ, a crash may leave a part of it done.
func (r *reader) commit(ch *channel) error {
	tx := ch.tx
	if tx == nil {
		return errNotTransactional
	}
	defer tx.dropMessages()
	for i := range tx.messages {
		if err := r.publishing.post(ch, &tx.messages[i], tx.confirms); err != nil {
			return err
		}
	}
	if err := r.publishing.flush(); err != nil {
		return err
	}
	if err := r.awaitConfirms(tx.confirms); err != nil {
		return err
	}
	switch stored := tx.confirms.AllStored(); {
	case tx.confirms.LeadLost():
		return amqp.Errorf(amqp.ConnectionForced, "%v; the transaction may or may not be committed", errs.ErrNotLeading)
	case !stored:
		return amqp.Errorf(amqp.PreconditionFailed, "partial tx completion: a queue was full or could not store a message, or its producer has yet to resend a returned one")
	}
	r.out.mu.Lock()
	for _, s := range tx.settlements {
		r.consuming.applySettlement(s)
	}
	tx.settlements, tx.deliveries = nil, 0
	r.out.mu.Unlock()
	r.consuming.saveSettled()
	return r.out.send(&amqp.TxCommitOk{}, ch.id)
}

// rollBack drops the messages, and leaves the settled deliveries unacknowledged again.
func (ch *channel) rollBack() error {
	tx := ch.tx
	if tx == nil {
		return errNotTransactional
	}
	tx.dropMessages()
	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	for _, s := range tx.settlements {
		ch.unacked.restore(s.run)
	}
	tx.settlements, tx.deliveries = nil, 0
	ch.out.queue(&amqp.TxRollbackOk{}, ch.id)
	return ch.out.flushReplies()
}
