package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

var singleActive = table{"x-single-active-consumer": true}

func (c *client) subscribeAt(q *queue, priority int) *subscription {
	c.t.Helper()
	return c.subscribeWith(q.name, consumeFlags{}, table{"x-priority": priority})
}

func TestHigherPriorityConsumerIsServedUntilItIsFull(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	low := q.newChannel().subscribeAt(q, -1)
	usual := q.newChannel().prefetch(1).subscribe(q)
	high := q.newConnection().prefetch(2).subscribeAt(q, 5)
	q.put("a b c d e")
	held := high.expect("a b")
	usual.expect("c")
	low.expect("d e")

	must(t, held[0].Ack(false))
	q.on(high.client).drain("") // the queue has then seen the ack
	q.put("f g")
	high.expect("f")
	low.expect("g")
}

func TestConsumersOfEqualPriorityTakeTurns(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	q.subscribe(q)
	first, second := q.subscribeAt(q, 5), q.subscribeAt(q, 5)
	q.put("a b c d")
	first.expect("a c")
	second.expect("b d")
}

func TestConsumerPriorityMustBeAnInteger(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	_, err := q.trySubscribe(q.name, consumeFlags{}, table{"x-priority": "high"})
	q.expectRefusal(err, "x-priority")
}

func TestExclusiveConsumerIsAlone(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	exclusive := consumeFlags{exclusive: true}
	expectRefused := func(flags consumeFlags) {
		t.Helper()
		_, err := q.newChannel().trySubscribe(q.name, flags, nil)
		expectError(t, err, amqp091.AccessRefused, q.name, "exclusive")
	}
	shared := q.subscribe(q)
	expectRefused(exclusive)
	shared.cancel()

	alone := q.subscribeWith(q.name, exclusive, nil)
	expectRefused(consumeFlags{})
	expectRefused(exclusive)
	q.put("a")
	alone.expect("a")
	alone.cancel()
	q.put("b").subscribe(q).expect("b")
}

func TestSingleActiveConsumerGetsEverythingEvenWhenFull(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(singleActive)
	active := q.newChannel().prefetch(2).subscribe(q)
	q.subscribe(q)
	q.subscribeAt(q, 9)
	q.put("a b c d")
	held := active.expect("a b")
	expectEqual(t, "counts", q.counts(), amqp091.Queue{Name: q.name, Messages: 2, Consumers: 3})
	must(t, held[1].Ack(true))
	active.expect("c d")
}

func TestNextSingleActiveConsumerTakesOverInOrder(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, leave := range waysToLeave {
		parallel(t, name, func(t *testing.T) {
			q := b.confirming(t).newQueue(singleActive)
			first := q.newConnection().prefetch(1).subscribe(q)
			second, third := q.subscribe(q), q.subscribe(q)
			q.put("a b")
			first.expect("a")
			leave(first)
			second.expect("a* b")
			second.cancel()
			q.put("c")
			third.expect("c")
		})
	}
}

func TestSingleActiveQueueRefusesAnExclusiveConsumer(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(singleActive)
	_, err := q.trySubscribe(q.name, consumeFlags{exclusive: true}, nil)
	expectError(t, err, amqp091.AccessRefused, q.name, "exclusive")
}

func TestQueueDeleteNotifiesItsConsumers(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, args := range map[string]table{"competing": nil, "single active": singleActive} {
		parallel(t, name, func(t *testing.T) {
			q := b.confirming(t).newQueue(args)
			c := q.newConnection()
			cancels := c.NotifyCancel(make(chan string, 2))
			first, second := c.subscribe(q), c.subscribe(q)
			q.put("a")
			held := first.expect("a")
			q.remove()
			got := table{receive(t, "a cancel", cancels): true, receive(t, "another cancel", cancels): true}
			expectEqual(t, "cancelled", got, table{first.tag: true, second.tag: true})

			must(t, held[0].Ack(false))
			first.cancel()
			must(t, q.declareQueue(q.name, queueFlags{}, nil))
			deliveries, err := c.Consume(q.name, second.tag, false, false, false, false, nil)
			must(t, err)
			q.put("b")
			(&subscription{c, second.tag, deliveries}).expect("b")
		})
	}
}
