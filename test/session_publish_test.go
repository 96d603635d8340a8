package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

func TestReturnCarriesTheWholeMessage(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("direct")
	returns := e.NotifyReturn(make(chan amqp091.Return, 2))
	e.put("key", "dropped")
	sent := fullMessage()
	sent.Body = noise(200 * kib)
	must(t, e.Publish(e.name, "key", true, false, sent))
	r := receive(t, "a return", returns)
	expectEqual(t, "return", []any{r.ReplyCode, r.ReplyText, r.Exchange, r.RoutingKey, r.Headers, r.MessageId},
		[]any{uint16(amqp091.NoRoute), "NO_ROUTE", e.name, "key", sent.Headers, sent.MessageId})
	expectEqual(t, "body intact", string(r.Body) == string(sent.Body), true)
}

func TestEveryReturnComesBeforeItsConfirm(t *testing.T) {
	t.Parallel()
	const pairs = 200
	e := anyClient(t).newExchange("direct")
	q := e.boundQueue("bound")
	returns := e.NotifyReturn(make(chan amqp091.Return, 2*pairs))
	confirms := e.NotifyPublish(make(chan amqp091.Confirmation, 2*pairs))
	go func() {
		for range pairs { // a failed publish shows as a missing confirm
			_ = e.Publish(e.name, "bound", true, false, persistent("kept"))
			_ = e.Publish(e.name, "unbound", true, false, persistent("returned"))
		}
	}()
	for confirmed := 1; confirmed <= 2*pairs; confirmed++ {
		if confirm := receive(t, "a confirm", confirms); !confirm.Ack || len(returns) < confirmed/2 {
			t.Fatalf("got %+v after %d returns", confirm, len(returns))
		}
	}
	expectEqual(t, "returned and kept", []any{len(returns), q.counts().Messages}, []any{pairs, pairs})
}

func TestUserIDMustBeThePublishersOwn(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	q.putMessages(message{UserId: "guest", Body: []byte("honest")})
	c := q.newChannel()
	must(t, c.Publish("", q.name, false, false, message{UserId: "somebody", Body: []byte("forged")}))
	c.expectClosed(amqp091.PreconditionFailed, "user.id", "somebody", "guest")
	expectEqual(t, "user-id", q.drain("honest")[0].UserId, "guest")
}

func TestCapabilitiesAreThoseOfRabbitMQ(t *testing.T) {
	t.Parallel()
	expectEqual(t, "capabilities", anyClient(t).conn.Properties["capabilities"], table{
		"publisher_confirms": true, "exchange_exchange_bindings": true, "basic.nack": true,
		"consumer_cancel_notify": true, "connection.blocked": true, "consumer_priorities": true,
		"authentication_failure_close": true, "per_consumer_qos": true, "direct_reply_to": true,
	})
}

func TestCancelIsNotSentToAClientThatDidNotAskForIt(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	c := q.broker.connectRaw(t)
	c.call(1, &amqp.BasicConsume{Queue: q.name}, &amqp.BasicConsumeOk{})
	q.remove()
	c.roundTrip() // fails on any other method
}

func TestNoWaitDefinitionsTakeEffectWithoutAReply(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	outer, inner, q := &exchange{c, c.exchangeName()}, c.exchangeName(), &queue{c, c.queueName()}
	_, err := c.QueueDeclare(q.name, true, false, false, true, nil)
	must(t, err)
	must(t, c.ExchangeDeclare(outer.name, "fanout", true, false, false, true, nil))
	must(t, c.ExchangeDeclare(inner, "fanout", true, false, false, true, nil))
	must(t, c.ExchangeBind(inner, "", outer.name, true, nil))
	must(t, c.QueueBind(q.name, "", inner, true, nil))
	outer.put("", "a")
	must(t, c.ExchangeUnbind(inner, "", outer.name, true, nil))
	outer.put("", "b")
	must(t, c.ExchangeDelete(outer.name, false, true))
	q.drain("a") // a stray reply would be taken for the answer to a get
	outer.awaitDeleted()
}
