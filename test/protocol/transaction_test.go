package protocol

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestPublishesTakeEffectAtCommit(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	tx, other := q.InTransaction(), q.NewQueue(nil)
	tx.Stage("a b")
	other.On(tx.Client).Stage("x")
	must(t, tx.Tx()) // selecting again changes nothing
	tx.Drain("")
	q.Put("first")
	must(t, tx.TxCommit())
	q.Drain("first a b")
	other.Drain("x")

	must(t, tx.TxCommit())
	tx.Stage("c")
	tx.Drain("")
	must(t, tx.TxCommit())
	q.Drain("c")
}

func TestRollbackDiscardsPublishes(t *testing.T) {
	t.Parallel()
	tx := harness.AnyClient(t).NewQueue(nil).InTransaction()
	tx.Stage("a b")
	must(t, tx.TxRollback())
	tx.Stage("c")
	must(t, tx.TxCommit())
	tx.Drain("c")
}

func TestSettlementsTakeEffectAtCommit(t *testing.T) {
	t.Parallel()
	q, dead := harness.AnyClient(t).NewDeadLettering(nil)
	tx := q.Put("a b c").InTransaction()
	held := tx.Take("a b c")
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	must(t, held[2].Nack(false, false))
	tx.Drain("")
	dead.Drain("")
	must(t, tx.TxCommit())
	must(t, tx.Close())
	q.AwaitAndDrain("b*")
	dead.AwaitAndDrain("c")
}

func TestRollbackLeavesDeliveriesUnacknowledged(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b c")
	tx := q.InTransaction()
	held := tx.Take("a b c")
	must(t, held[1].Ack(true))
	must(t, held[2].Reject(true))
	must(t, tx.TxRollback())
	tx.Drain("")
	must(t, held[1].Ack(false))
	must(t, tx.TxCommit())
	must(t, tx.Close())
	q.AwaitAndDrain("a* c*")
}

func TestClosingAChannelRollsBack(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a")
	tx := q.InTransaction()
	must(t, tx.Take("a")[0].Ack(false))
	tx.Stage("b")
	must(t, tx.Close())
	q.AwaitAndDrain("a*")
}

func TestUncommittedAckFreesNoPrefetch(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b c")
	s := q.InTransaction().Prefetch(1).Subscribe(q)
	must(t, s.Expect("a")[0].Ack(false))
	q.On(s.Client).Take("b")
	must(t, s.TxCommit())
	s.Expect("c")
}

func TestAckingTwiceInATransactionFailsAtOnce(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a")
	tx := q.InTransaction()
	d := tx.Take("a")[0]
	must(t, d.Ack(false))
	must(t, d.Ack(false))
	tx.ExpectClosed(amqp091.PreconditionFailed, "delivery tag 1")
	q.AwaitAndDrain("a*")
}

func TestMandatoryMessageIsReturnedAtCommit(t *testing.T) {
	t.Parallel()
	tx := harness.AnyClient(t).NewQueue(nil).InTransaction()
	returns := tx.NotifyReturn(make(chan amqp091.Return, 2))
	must(t, tx.Publish("", harness.UniqueName("missing"), true, false, harness.Persistent("undone")))
	must(t, tx.TxRollback())
	must(t, tx.Publish("", harness.UniqueName("missing"), true, false, harness.Persistent("committed")))
	must(t, tx.TxCommit())
	harness.ExpectEqual(t, "returns before commit-ok", len(returns), 1)
	harness.ExpectEqual(t, "returned", string(testenv.Receive(t, "a return", returns).Body), "committed")
}

func TestCommitFailsWhenAQueueRefusesAMessage(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"})
	tx := q.InTransaction()
	tx.Stage("a b")
	q.ExpectRefusal(tx.TxCommit())
	q.Drain("a")
}

func TestTransactionMethodsNeedTheRightMode(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	c.ExpectRefusal(c.NewChannel().TxCommit(), "transaction")
	c.ExpectRefusal(c.NewChannel().TxRollback(), "transaction")
	c.ExpectRefusal(c.NewQueue(nil).InTransaction().Confirm(false), "confirm")
	c.ExpectRefusal(c.Tx(), "confirm")
}
