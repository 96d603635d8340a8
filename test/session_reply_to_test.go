package test

import (
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

const directReplyTo = "amq.rabbitmq.reply-to"

// ask sends a request from a new connection. It returns the consumer of
// replies, and the address that the server is told to reply to.
func (q *queue) ask() (replies *subscription, address *queue) {
	q.t.Helper()
	caller := q.reconnected()
	replies = caller.subscribeWith(directReplyTo, consumeFlags{noAck: true}, nil)
	caller.putMessages(message{ReplyTo: directReplyTo, Body: []byte("request")})
	address = &queue{q.client, q.drain("request")[0].ReplyTo}
	if !strings.HasPrefix(address.name, directReplyTo+".") {
		q.t.Fatalf("got reply-to %q, want %s.…", address.name, directReplyTo)
	}
	return replies, address
}

func TestDirectRepliesReachTheirOwnCaller(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	first, firstAddress := q.ask()
	second, secondAddress := q.ask()
	secondAddress.put("x y")
	firstAddress.putMessages(fullMessage())
	second.expect("x y")
	d := first.expect("full")[0]
	expectEqual(t, "reply", asPublished(d), fullMessage())
	expectOrigin(t, d, "", firstAddress.name)
}

func TestMandatoryDirectReplyToALiveCallerIsNotReturned(t *testing.T) {
	t.Parallel()
	replies, address := anyClient(t).newQueue(nil).ask()
	expectEqual(t, "returned", address.isReturned("", address.name, persistent("a")), false)
	replies.expect("a")
}

func TestReplyAddressExistsWhileItsConsumerDoes(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, leave := range map[string]func(s *subscription){
		"cancel": (*subscription).cancel, "dropped socket": waysToLeave["dropped socket"],
	} {
		parallel(t, name, func(t *testing.T) {
			replies, address := b.confirming(t).newQueue(nil).ask()
			expectEqual(t, "counts", address.counts(), amqp091.Queue{Name: address.name, Consumers: 1})
			leave(replies)
			address.awaitDeleted()
			address.put("dropped")
		})
	}
}

func TestDirectReplyToCanBeDeclaredLikeAQueue(t *testing.T) {
	t.Parallel()
	got, err := anyClient(t).QueueDeclare(directReplyTo, false, false, false, false, nil)
	must(t, err)
	expectEqual(t, "declare-ok", got, amqp091.Queue{Name: directReplyTo, Consumers: 1})
}

func TestDirectReplyToNeedsOneNoAckConsumerOnTheChannel(t *testing.T) {
	t.Parallel()
	q, noAck := anyClient(t).newQueue(nil), consumeFlags{noAck: true}
	_, err := q.newChannel().trySubscribe(directReplyTo, consumeFlags{}, nil)
	q.expectRefusal(err, "ack")

	q.subscribeWith(directReplyTo, noAck, nil).cancel()
	q.subscribeWith(directReplyTo, noAck, nil)
	sibling := q.newChannel()
	must(t, sibling.Publish("", q.name, false, false, message{ReplyTo: directReplyTo}))
	sibling.expectClosed(amqp091.PreconditionFailed, "reply", "consumer")
	q.drain("")

	_, err = q.trySubscribe(directReplyTo, noAck, nil)
	q.expectRefusal(err, "already")
}

func TestRefusedConsumeLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_MAX_QUEUES=3", "RUNNEL_LIMITS_MAX_CONSUMERS=1")
	c, noAck := b.confirming(t), consumeFlags{noAck: true}
	q, s := c.newQueue(nil), b.newStream(t, nil)
	refuse := func(name string, arguments table, reason string) {
		t.Helper()
		_, err := c.newChannel().trySubscribe(name, noAck, arguments)
		expectError(t, err, amqp091.PreconditionFailed, reason)
	}
	refuse(directReplyTo, table{"x-priority": "high"}, "x-priority")
	refuse(q.name, table{"x-priority": "high"}, "x-priority")
	refuse(s.name, table{offsetKey: "sometime"}, offsetKey)
	only := q.subscribe(q)
	for _, name := range []string{directReplyTo, directReplyTo, q.name, s.name} {
		refuse(name, nil, "max_consumers")
	}
	only.cancel()
	// This takes the last queue and the only consumer.
	c.subscribeWith(directReplyTo, noAck, nil)
}

func TestChannelMayConsumeRepliesAgainOnceTheBrokerHasCancelled(t *testing.T) {
	t.Parallel()
	replies, address := startBroker(t).confirming(t).newQueue(nil).ask()
	cancelled := replies.NotifyCancel(make(chan string, 1))
	_, err := replies.QueueDelete(address.name, false, false, false)
	must(t, err)
	receive(t, "the cancel", cancelled)
	replies.subscribeWith(directReplyTo, consumeFlags{noAck: true}, nil)
}
