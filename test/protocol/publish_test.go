package protocol

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestReturnCarriesTheWholeMessage(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("direct")
	returns := e.NotifyReturn(make(chan amqp091.Return, 2))
	e.Put("key", "dropped")
	sent := harness.FullMessage()
	sent.Body = harness.Noise(200 * harness.KiB)
	must(t, e.Publish(e.Name, "key", true, false, sent))
	r := testenv.Receive(t, "a return", returns)
	harness.ExpectEqual(t, "return", []any{r.ReplyCode, r.ReplyText, r.Exchange, r.RoutingKey, r.Headers, r.MessageId},
		[]any{uint16(amqp091.NoRoute), "NO_ROUTE", e.Name, "key", sent.Headers, sent.MessageId})
	harness.ExpectEqual(t, "body intact", string(r.Body) == string(sent.Body), true)
}

func TestEveryReturnComesBeforeItsConfirm(t *testing.T) {
	t.Parallel()
	const pairs = 200
	e := harness.AnyClient(t).NewExchange("direct")
	q := e.BoundQueue("bound")
	returns := e.NotifyReturn(make(chan amqp091.Return, 2*pairs))
	confirms := e.NotifyPublish(make(chan amqp091.Confirmation, 2*pairs))
	go func() {
		for range pairs { // a failed publish shows as a missing confirm
			_ = e.Publish(e.Name, "bound", true, false, harness.Persistent("kept"))
			_ = e.Publish(e.Name, "unbound", true, false, harness.Persistent("returned"))
		}
	}()
	for confirmed := 1; confirmed <= 2*pairs; confirmed++ {
		if confirm := testenv.Receive(t, "a confirm", confirms); !confirm.Ack || len(returns) < confirmed/2 {
			t.Fatalf("got %+v after %d returns", confirm, len(returns))
		}
	}
	harness.ExpectEqual(t, "returned and kept", []any{len(returns), q.Counts().Messages}, []any{pairs, pairs})
}

func TestUserIDMustBeThePublishersOwn(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	q.PutMessages(message{UserId: "guest", Body: []byte("honest")})
	c := q.NewChannel()
	must(t, c.Publish("", q.Name, false, false, message{UserId: "somebody", Body: []byte("forged")}))
	c.ExpectClosed(amqp091.PreconditionFailed, "user.id", "somebody", "guest")
	harness.ExpectEqual(t, "user-id", q.Drain("honest")[0].UserId, "guest")
}

func TestCapabilitiesAreThoseOfRabbitMQAndOurOwn(t *testing.T) {
	t.Parallel()
	harness.ExpectEqual(t, "capabilities", harness.AnyClient(t).Conn.Properties["capabilities"], table{
		"publisher_confirms": true, "exchange_exchange_bindings": true, "basic.nack": true,
		"consumer_cancel_notify": true, "connection.blocked": true, "consumer_priorities": true,
		"authentication_failure_close": true, "per_consumer_qos": true, "direct_reply_to": true,
		"runnel_pull": true,
	})
}

func TestCancelIsNotSentToAClientThatDidNotAskForIt(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	c := q.Broker.ConnectRaw(t)
	c.Call(1, &amqp.BasicConsume{Queue: q.Name}, &amqp.BasicConsumeOk{})
	q.Remove()
	c.RoundTrip() // fails on any other method
}

func TestNoWaitDefinitionsTakeEffectWithoutAReply(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	outer, inner, q := &harness.Exchange{Client: c, Name: c.ExchangeName()}, c.ExchangeName(), &harness.Queue{Client: c, Name: c.QueueName()}
	_, err := c.QueueDeclare(q.Name, true, false, false, true, nil)
	must(t, err)
	must(t, c.ExchangeDeclare(outer.Name, "fanout", true, false, false, true, nil))
	must(t, c.ExchangeDeclare(inner, "fanout", true, false, false, true, nil))
	must(t, c.ExchangeBind(inner, "", outer.Name, true, nil))
	must(t, c.QueueBind(q.Name, "", inner, true, nil))
	outer.Put("", "a")
	must(t, c.ExchangeUnbind(inner, "", outer.Name, true, nil))
	outer.Put("", "b")
	must(t, c.ExchangeDelete(outer.Name, false, true))
	q.Drain("a") // a stray reply would be taken for the answer to a get
	outer.AwaitDeleted()
}
