package queues

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func subscribeAt(c *harness.Client, q *harness.Queue, priority int) *harness.Subscription {
	c.T.Helper()
	return c.SubscribeWith(q.Name, harness.ConsumeFlags{}, table{"x-priority": priority})
}

func TestHigherPriorityConsumerIsServedUntilItIsFull(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	low := subscribeAt(q.NewChannel(), q, -1)
	usual := q.NewChannel().Prefetch(1).Subscribe(q)
	high := subscribeAt(q.NewConnection().Prefetch(2), q, 5)
	q.Put("a b c d e")
	held := high.Expect("a b")
	usual.Expect("c")
	low.Expect("d e")

	must(t, held[0].Ack(false))
	q.On(high.Client).Drain("") // the queue has then seen the ack
	q.Put("f g")
	high.Expect("f")
	low.Expect("g")
}

func TestConsumersOfEqualPriorityTakeTurns(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	q.Subscribe(q)
	first, second := subscribeAt(q.Client, q, 5), subscribeAt(q.Client, q, 5)
	q.Put("a b c d")
	first.Expect("a c")
	second.Expect("b d")
}

func TestConsumerPriorityMustBeAnInteger(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	_, err := q.TrySubscribe(q.Name, harness.ConsumeFlags{}, table{"x-priority": "high"})
	q.ExpectRefusal(err, "x-priority")
}

func TestExclusiveConsumerIsAlone(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	exclusive := harness.ConsumeFlags{Exclusive: true}
	expectRefused := func(flags harness.ConsumeFlags) {
		t.Helper()
		_, err := q.NewChannel().TrySubscribe(q.Name, flags, nil)
		harness.ExpectError(t, err, amqp091.AccessRefused, q.Name, "exclusive")
	}
	shared := q.Subscribe(q)
	expectRefused(exclusive)
	shared.Unsubscribe()

	alone := q.SubscribeWith(q.Name, exclusive, nil)
	expectRefused(harness.ConsumeFlags{})
	expectRefused(exclusive)
	q.Put("a")
	alone.Expect("a")
	alone.Unsubscribe()
	q.Put("b").Subscribe(q).Expect("b")
}

func TestSingleActiveConsumerGetsEverythingEvenWhenFull(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(harness.SingleActive)
	active := q.NewChannel().Prefetch(2).Subscribe(q)
	q.Subscribe(q)
	subscribeAt(q.Client, q, 9)
	q.Put("a b c d")
	held := active.Expect("a b")
	harness.ExpectEqual(t, "counts", q.Counts(), amqp091.Queue{Name: q.Name, Messages: 2, Consumers: 3})
	must(t, held[1].Ack(true))
	active.Expect("c d")
}

func TestNextSingleActiveConsumerTakesOverInOrder(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, leave := range harness.WaysToLeave {
		harness.Parallel(t, name, func(t *testing.T) {
			q := b.Confirming(t).NewQueue(harness.SingleActive)
			first := q.NewConnection().Prefetch(1).Subscribe(q)
			second, third := q.Subscribe(q), q.Subscribe(q)
			q.Put("a b")
			first.Expect("a")
			leave(first)
			second.Expect("a* b")
			second.Unsubscribe()
			q.Put("c")
			third.Expect("c")
		})
	}
}

func TestSingleActiveQueueRefusesAnExclusiveConsumer(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(harness.SingleActive)
	_, err := q.TrySubscribe(q.Name, harness.ConsumeFlags{Exclusive: true}, nil)
	harness.ExpectError(t, err, amqp091.AccessRefused, q.Name, "exclusive")
}

func TestQueueDeleteNotifiesItsConsumers(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, args := range map[string]table{"competing": nil, "single active": harness.SingleActive} {
		harness.Parallel(t, name, func(t *testing.T) {
			q := b.Confirming(t).NewQueue(args)
			c := q.NewConnection()
			cancels := c.NotifyCancel(make(chan string, 2))
			first, second := c.Subscribe(q), c.Subscribe(q)
			q.Put("a")
			held := first.Expect("a")
			q.Remove()
			got := table{testenv.Receive(t, "a cancel", cancels): true, testenv.Receive(t, "another cancel", cancels): true}
			harness.ExpectEqual(t, "cancelled", got, table{first.Tag: true, second.Tag: true})

			must(t, held[0].Ack(false))
			first.Unsubscribe()
			must(t, q.DeclareQueue(q.Name, harness.QueueFlags{}, nil))
			deliveries, err := c.Consume(q.Name, second.Tag, false, false, false, false, nil)
			must(t, err)
			q.Put("b")
			(&harness.Subscription{Client: c, Tag: second.Tag, Deliveries: deliveries}).Expect("b")
		})
	}
}
