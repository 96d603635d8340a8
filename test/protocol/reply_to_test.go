package protocol

import (
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const directReplyTo = "amq.rabbitmq.reply-to"

// ask sends a request from a new connection. It returns the consumer of
// replies, and the address that the server is told to reply to.
func ask(q *harness.Queue) (replies *harness.Subscription, address *harness.Queue) {
	q.T.Helper()
	caller := q.Reconnected()
	replies = caller.SubscribeWith(directReplyTo, harness.ConsumeFlags{NoAck: true}, nil)
	caller.PutMessages(message{ReplyTo: directReplyTo, Body: []byte("request")})
	address = &harness.Queue{Client: q.Client, Name: q.Drain("request")[0].ReplyTo}
	if !strings.HasPrefix(address.Name, directReplyTo+".") {
		q.T.Fatalf("got reply-to %q, want %s.…", address.Name, directReplyTo)
	}
	return replies, address
}

func TestDirectRepliesReachTheirOwnCaller(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	first, firstAddress := ask(q)
	second, secondAddress := ask(q)
	secondAddress.Put("x y")
	firstAddress.PutMessages(harness.FullMessage())
	second.Expect("x y")
	d := first.Expect("full")[0]
	harness.ExpectEqual(t, "reply", harness.AsPublished(d), harness.FullMessage())
	harness.ExpectOrigin(t, d, "", firstAddress.Name)
}

func TestMandatoryDirectReplyToALiveCallerIsNotReturned(t *testing.T) {
	t.Parallel()
	replies, address := ask(harness.AnyClient(t).NewQueue(nil))
	harness.ExpectEqual(t, "returned", address.IsReturned("", address.Name, harness.Persistent("a")), false)
	replies.Expect("a")
}

func TestReplyAddressExistsWhileItsConsumerDoes(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, leave := range map[string]func(s *harness.Subscription){
		"cancel": (*harness.Subscription).Unsubscribe, "dropped socket": harness.WaysToLeave["dropped socket"],
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			replies, address := ask(b.Confirming(t).NewQueue(nil))
			harness.ExpectEqual(t, "counts", address.Counts(), amqp091.Queue{Name: address.Name, Consumers: 1})
			leave(replies)
			address.AwaitDeleted()
			address.Put("dropped")
		})
	}
}

func TestRequestWithBCCToAQueueThatDeadLettersCanBeAnswered(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(table{"x-dead-letter-exchange": "amq.fanout"})
	replies := q.SubscribeWith(directReplyTo, harness.ConsumeFlags{NoAck: true}, nil)
	q.PutMessages(message{Body: []byte("request"), ReplyTo: directReplyTo, Headers: table{"BCC": []any{"nobody"}}})
	must(t, q.Publish("", q.AwaitAndDrain("request")[0].ReplyTo, false, false, message{Body: []byte("reply")}))
	replies.Expect("reply")
}

func TestDirectReplyToCanBeDeclaredLikeAQueue(t *testing.T) {
	t.Parallel()
	got, err := harness.AnyClient(t).QueueDeclare(directReplyTo, false, false, false, false, nil)
	must(t, err)
	harness.ExpectEqual(t, "declare-ok", got, amqp091.Queue{Name: directReplyTo, Consumers: 1})
}

func TestDirectReplyToNeedsOneNoAckConsumerOnTheChannel(t *testing.T) {
	t.Parallel()
	q, noAck := harness.AnyClient(t).NewQueue(nil), harness.ConsumeFlags{NoAck: true}
	_, err := q.NewChannel().TrySubscribe(directReplyTo, harness.ConsumeFlags{}, nil)
	q.ExpectRefusal(err, "ack")

	q.SubscribeWith(directReplyTo, noAck, nil).Unsubscribe()
	q.SubscribeWith(directReplyTo, noAck, nil)
	sibling := q.NewChannel()
	must(t, sibling.Publish("", q.Name, false, false, message{ReplyTo: directReplyTo}))
	sibling.ExpectClosed(amqp091.PreconditionFailed, "reply", "consumer")
	q.Drain("")

	_, err = q.TrySubscribe(directReplyTo, noAck, nil)
	q.ExpectRefusal(err, "already")
}

func TestRefusedConsumeLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_QUEUES=3", "RUNNEL_LIMITS_MAX_CONSUMERS=1")
	c, noAck := b.Confirming(t), harness.ConsumeFlags{NoAck: true}
	q, s := c.NewQueue(nil), b.NewStream(t, nil)
	refuse := func(name string, arguments table, reason string) {
		t.Helper()
		_, err := c.NewChannel().TrySubscribe(name, noAck, arguments)
		harness.ExpectError(t, err, amqp091.PreconditionFailed, reason)
	}
	refuse(directReplyTo, table{"x-priority": "high"}, "x-priority")
	refuse(q.Name, table{"x-priority": "high"}, "x-priority")
	refuse(s.Name, table{harness.OffsetKey: "sometime"}, harness.OffsetKey)
	only := q.Subscribe(q)
	for _, name := range []string{directReplyTo, directReplyTo, q.Name, s.Name} {
		refuse(name, nil, "max_consumers")
	}
	only.Unsubscribe()
	// This takes the last queue and the only consumer.
	c.SubscribeWith(directReplyTo, noAck, nil)
}

func TestChannelMayConsumeRepliesAgainOnceTheBrokerHasCancelled(t *testing.T) {
	t.Parallel()
	replies, address := ask(harness.StartBroker(t).Confirming(t).NewQueue(nil))
	cancelled := replies.NotifyCancel(make(chan string, 1))
	_, err := replies.QueueDelete(address.Name, false, false, false)
	must(t, err)
	testenv.Receive(t, "the cancel", cancelled)
	replies.SubscribeWith(directReplyTo, harness.ConsumeFlags{NoAck: true}, nil)
}
