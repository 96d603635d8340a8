package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// inTransaction returns the same queue on a new transactional channel.
func (q *queue) inTransaction() *queue {
	q.t.Helper()
	c := q.newChannel()
	must(q.t, c.Tx())
	return q.on(c)
}

// stage publishes without waiting for anything.
func (q *queue) stage(bodies string) {
	q.t.Helper()
	for _, m := range persistentEach(bodies) {
		must(q.t, q.Publish("", q.name, false, false, m))
	}
}

func TestPublishesTakeEffectAtCommit(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	tx, other := q.inTransaction(), q.newQueue(nil)
	tx.stage("a b")
	other.on(tx.client).stage("x")
	must(t, tx.Tx()) // selecting again changes nothing
	tx.drain("")
	q.put("first")
	must(t, tx.TxCommit())
	q.drain("first a b")
	other.drain("x")

	must(t, tx.TxCommit())
	tx.stage("c")
	tx.drain("")
	must(t, tx.TxCommit())
	q.drain("c")
}

func TestRollbackDiscardsPublishes(t *testing.T) {
	t.Parallel()
	tx := anyClient(t).newQueue(nil).inTransaction()
	tx.stage("a b")
	must(t, tx.TxRollback())
	tx.stage("c")
	must(t, tx.TxCommit())
	tx.drain("c")
}

func TestSettlementsTakeEffectAtCommit(t *testing.T) {
	t.Parallel()
	q, dead := anyClient(t).newDeadLettering(nil)
	tx := q.put("a b c").inTransaction()
	held := tx.take("a b c")
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	must(t, held[2].Nack(false, false))
	tx.drain("")
	dead.drain("")
	must(t, tx.TxCommit())
	must(t, tx.Close())
	q.awaitAndDrain("b*")
	dead.awaitAndDrain("c")
}

func TestRollbackLeavesDeliveriesUnacknowledged(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b c")
	tx := q.inTransaction()
	held := tx.take("a b c")
	must(t, held[1].Ack(true))
	must(t, held[2].Reject(true))
	must(t, tx.TxRollback())
	tx.drain("")
	must(t, held[1].Ack(false))
	must(t, tx.TxCommit())
	must(t, tx.Close())
	q.awaitAndDrain("a* c*")
}

func TestClosingAChannelRollsBack(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a")
	tx := q.inTransaction()
	must(t, tx.take("a")[0].Ack(false))
	tx.stage("b")
	must(t, tx.Close())
	q.awaitAndDrain("a*")
}

func TestUncommittedAckFreesNoPrefetch(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b c")
	s := q.inTransaction().prefetch(1).subscribe(q)
	must(t, s.expect("a")[0].Ack(false))
	q.on(s.client).take("b")
	must(t, s.TxCommit())
	s.expect("c")
}

func TestAckingTwiceInATransactionFailsAtOnce(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a")
	tx := q.inTransaction()
	d := tx.take("a")[0]
	must(t, d.Ack(false))
	must(t, d.Ack(false))
	tx.expectClosed(amqp091.PreconditionFailed, "delivery tag 1")
	q.awaitAndDrain("a*")
}

func TestMandatoryMessageIsReturnedAtCommit(t *testing.T) {
	t.Parallel()
	tx := anyClient(t).newQueue(nil).inTransaction()
	returns := tx.NotifyReturn(make(chan amqp091.Return, 2))
	must(t, tx.Publish("", uniqueName("missing"), true, false, persistent("undone")))
	must(t, tx.TxRollback())
	must(t, tx.Publish("", uniqueName("missing"), true, false, persistent("committed")))
	must(t, tx.TxCommit())
	expectEqual(t, "returns before commit-ok", len(returns), 1)
	expectEqual(t, "returned", string(receive(t, "a return", returns).Body), "committed")
}

func TestCommitFailsWhenAQueueRefusesAMessage(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"})
	tx := q.inTransaction()
	tx.stage("a b")
	q.expectRefusal(tx.TxCommit())
	q.drain("a")
}

func TestTransactionMethodsNeedTheRightMode(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	c.expectRefusal(c.newChannel().TxCommit(), "transaction")
	c.expectRefusal(c.newChannel().TxRollback(), "transaction")
	c.expectRefusal(c.newQueue(nil).inTransaction().Confirm(false), "confirm")
	c.expectRefusal(c.Tx(), "confirm")
}
