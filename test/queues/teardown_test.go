package queues

import (
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestDeadLettersOutliveTheirDeletedQueue(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	for range 10 {
		q, dead := c.NewDeadLettering(nil)
		held := q.Put("a b c d").Take("a b c d")
		must(t, held[3].Nack(true, false))
		q.Remove()
		dead.AwaitAndDrain("a b c d")
	}
}

func TestClosingAChannelRequeuesInOrderForAWaitingConsumer(t *testing.T) {
	t.Parallel()
	const bodies = "a b c d e f g h"
	q := harness.AnyClient(t).NewQueue(nil)
	leaving := q.NewConnection()
	subscriptions := []*harness.Subscription{leaving.Subscribe(q), leaving.Subscribe(q), leaving.Subscribe(q), leaving.Subscribe(q)}
	q.Put(bodies)
	for _, s := range subscriptions {
		s.Next()
		s.Next()
	}
	waiting := q.Subscribe(q)
	must(t, leaving.Close())
	for _, body := range strings.Fields(bodies) {
		harness.ExpectEqual(t, "the next body", string(waiting.Next().Body), body)
	}
}

func TestGetsLeaveTheGlobalPrefetchToConsumers(t *testing.T) {
	t.Parallel()
	q := harness.StartBroker(t).Confirming(t).NewQueue(nil)
	must(t, q.Qos(1, 0, true))
	q.Put("a b").Take("a")
	q.Subscribe(q).Expect("b")
}

func TestDeleteIfEmptyNeverTakesAConfirmedMessage(t *testing.T) {
	t.Parallel()
	publisher := harness.StartBroker(t).Confirming(t)
	deleter := publisher.NewConnection()
	returns := publisher.NotifyReturn(make(chan amqp091.Return, 1))
	for range 50 {
		q := publisher.NewQueue(nil)
		side, err := deleter.Conn.Channel()
		must(t, err)
		deleted := make(chan error)
		go func() {
			_, err := side.QueueDelete(q.Name, false, true, false)
			deleted <- err
		}()
		confirm, err := publisher.PublishWithDeferredConfirm("", q.Name, true, false, harness.Persistent("a"))
		must(t, err)
		taken := publisher.AwaitConfirm(confirm)
		if len(returns) > 0 {
			<-returns
			taken = false
		}
		if testenv.Receive(t, "the delete", deleted) == nil && taken {
			t.Fatal("the queue took a message, and was deleted as empty")
		}
	}
}

func TestDeadLetterTooLargeForItsHistoryDoesNotCircle(t *testing.T) {
	t.Parallel()
	c := harness.StartBroker(t).Confirming(t)
	e := c.NewExchange("fanout")
	witness := e.BoundQueue("")
	circling := table{"x-message-ttl": 0, "x-dead-letter-exchange": e.Name}
	first := e.Bind(c.NewQueue(circling), "", nil)
	e.Bind(c.NewQueue(circling), "", nil)
	first.PutMessages(harness.WithHeaders("a", table{"filler": strings.Repeat("x", 127*harness.KiB-64)}))
	witness.AwaitReady(2)
	// A message that circled would reach the witness again before this one's second death.
	first.Put("b")
	witness.AwaitAndDrain("a a b b")
}

func TestTheLargestMessageFitsInATransaction(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=2MiB", "RUNNEL_LIMITS_MAX_INCOMING_BYTES=2MiB")
	q := b.Connect(t).NewQueue(nil)
	must(t, q.Tx())
	must(t, q.Publish("", q.Name, false, false, message{Body: make([]byte, 2<<20)}))
	must(t, q.TxCommit())
	q.AwaitReady(1)
}
