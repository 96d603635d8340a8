package test

import (
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

func TestDeadLettersOutliveTheirDeletedQueue(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	for range 10 {
		q, dead := c.newDeadLettering(nil)
		held := q.put("a b c d").take("a b c d")
		must(t, held[3].Nack(true, false))
		q.remove()
		dead.awaitAndDrain("a b c d")
	}
}

func TestClosingAChannelRequeuesInOrderForAWaitingConsumer(t *testing.T) {
	t.Parallel()
	const bodies = "a b c d e f g h"
	q := anyClient(t).newQueue(nil)
	leaving := q.newConnection()
	subscriptions := []*subscription{leaving.subscribe(q), leaving.subscribe(q), leaving.subscribe(q), leaving.subscribe(q)}
	q.put(bodies)
	for _, s := range subscriptions {
		s.next()
		s.next()
	}
	waiting := q.subscribe(q)
	must(t, leaving.Close())
	for _, body := range strings.Fields(bodies) {
		expectEqual(t, "the next body", string(waiting.next().Body), body)
	}
}

func TestGetsLeaveTheGlobalPrefetchToConsumers(t *testing.T) {
	t.Parallel()
	q := startBroker(t).confirming(t).newQueue(nil)
	must(t, q.Qos(1, 0, true))
	q.put("a b").take("a")
	q.subscribe(q).expect("b")
}

func TestDeleteIfEmptyNeverTakesAConfirmedMessage(t *testing.T) {
	t.Parallel()
	publisher := startBroker(t).confirming(t)
	deleter := publisher.newConnection()
	returns := publisher.NotifyReturn(make(chan amqp091.Return, 1))
	for range 50 {
		q := publisher.newQueue(nil)
		side, err := deleter.conn.Channel()
		must(t, err)
		deleted := make(chan error)
		go func() {
			_, err := side.QueueDelete(q.name, false, true, false)
			deleted <- err
		}()
		confirm, err := publisher.PublishWithDeferredConfirm("", q.name, true, false, persistent("a"))
		must(t, err)
		taken := publisher.awaitConfirm(confirm)
		if len(returns) > 0 {
			<-returns
			taken = false
		}
		if receive(t, "the delete", deleted) == nil && taken {
			t.Fatal("the queue took a message, and was deleted as empty")
		}
	}
}

func TestDeadLetterTooLargeForItsHistoryDoesNotCircle(t *testing.T) {
	t.Parallel()
	c := startBroker(t).confirming(t)
	e := c.newExchange("fanout")
	witness := e.boundQueue("")
	circling := table{"x-message-ttl": 0, "x-dead-letter-exchange": e.name}
	first := e.bind(c.newQueue(circling), "", nil)
	e.bind(c.newQueue(circling), "", nil)
	first.putMessages(withHeaders("a", table{"filler": strings.Repeat("x", 127*kib-64)}))
	witness.awaitReady(2)
	// A message that circled would reach the witness again before this one's second death.
	first.put("b")
	witness.awaitAndDrain("a a b b")
}

func TestTheLargestMessageFitsInATransaction(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=2MiB", "RUNNEL_LIMITS_MAX_INCOMING_BYTES=2MiB")
	q := b.connect(t).newQueue(nil)
	must(t, q.Tx())
	must(t, q.Publish("", q.name, false, false, message{Body: make([]byte, 2<<20)}))
	must(t, q.TxCommit())
	q.awaitReady(1)
}
