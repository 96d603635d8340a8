package exchanges

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

func TestBuiltInExchangesExistAndStay(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, kind := range map[string]string{
		"amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": "topic", "amq.headers": "headers", "amq.match": "headers",
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			e := &harness.Exchange{Client: b.Confirming(t), Name: name}
			must(t, e.DeclareExchange(name, kind, harness.ExchangeFlags{}, nil))
			e.ExpectRefusal(e.NewChannel().DeclareExchange(name, kind, harness.ExchangeFlags{Transient: true}, nil), "durable")
			harness.ExpectError(t, e.NewChannel().ExchangeDelete(name, false, false), amqp091.AccessRefused, name)
			key := harness.UniqueName("key")
			q := e.BoundQueue(key)
			e.Put(key, "a")
			q.Drain("a")
		})
	}
}

func TestDefaultExchangeAndReservedNamesAreOffLimits(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("direct")
	q := e.NewQueue(nil)
	for name, request := range map[string]func(c *harness.Client) error{
		"declare":      func(c *harness.Client) error { return c.DeclareExchange("", "direct", harness.ExchangeFlags{}, nil) },
		"delete":       func(c *harness.Client) error { return c.ExchangeDelete("", false, false) },
		"bind a queue": func(c *harness.Client) error { return c.QueueBind(q.Name, "key", "", false, nil) },
		"unbind":       func(c *harness.Client) error { return c.QueueUnbind(q.Name, q.Name, "", nil) },
		"bind from it": func(c *harness.Client) error { return c.ExchangeBind(e.Name, "key", "", false, nil) },
		"bind to it":   func(c *harness.Client) error { return c.ExchangeBind("", "key", e.Name, false, nil) },
		"declare amq.*": func(c *harness.Client) error {
			return c.DeclareExchange("amq.mine", "direct", harness.ExchangeFlags{}, nil)
		},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			harness.ExpectError(t, request(e.Broker.Connect(t)), amqp091.AccessRefused)
		})
	}
}

func TestExchangeRedeclareMustBeEquivalent(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("direct")
	q := e.BoundQueue("key")
	redeclare := func(kind string, flags harness.ExchangeFlags, args table) error {
		return e.NewChannel().DeclareExchange(e.Name, kind, flags, args)
	}
	e.ExpectRefusal(redeclare("topic", harness.ExchangeFlags{}, nil), e.Name, "type")
	e.ExpectRefusal(redeclare("direct", harness.ExchangeFlags{Transient: true}, nil), "durable")
	e.ExpectRefusal(redeclare("direct", harness.ExchangeFlags{AutoDelete: true}, nil), "auto.delete")
	e.ExpectRefusal(redeclare("direct", harness.ExchangeFlags{Internal: true}, nil), "internal")
	e.ExpectRefusal(redeclare("direct", harness.ExchangeFlags{}, table{"alternate-exchange": "other"}), "alternate-exchange")
	must(t, redeclare("direct", harness.ExchangeFlags{}, table{"x-custom": 1}))
	must(t, e.ExchangeDeclarePassive(e.Name, "fanout", false, true, true, false, nil))
	e.Put("key", "a")
	q.Drain("a")
}

func TestUnknownExchangeTypeIsRefused(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	c.ExpectRefusal(c.DeclareExchange(c.ExchangeName(), "circular", harness.ExchangeFlags{}, nil), "circular")
}

func TestAlternateExchangeMustBeAString(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	c.ExpectRefusal(c.DeclareExchange(c.ExchangeName(), "direct", harness.ExchangeFlags{}, table{"alternate-exchange": 1}), "alternate-exchange")
}

func TestMissingExchangeCanBeUnboundAndDeletedButNotUsed(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("direct")
	q, missing := e.NewQueue(nil), &harness.Exchange{Client: e.Client, Name: harness.UniqueName("missing")}
	for _, err := range []error{
		missing.DeclarePassively(e.NewChannel()),
		e.NewChannel().QueueBind(q.Name, "key", missing.Name, false, nil),
		e.NewChannel().ExchangeBind(e.Name, "key", missing.Name, false, nil),
		e.NewChannel().ExchangeBind(missing.Name, "key", e.Name, false, nil),
	} {
		harness.ExpectError(t, err, amqp091.NotFound, missing.Name)
	}
	missing.Remove()
	missing.Unbind(q, "key", nil)
	e.Unbind(q, "never bound", nil)
	e.Unbind(&harness.Queue{Client: e.Client, Name: harness.UniqueName("missing")}, "key", nil)
	must(t, e.ExchangeUnbind(missing.Name, "key", e.Name, false, nil))
}

func TestExchangeDeleteTakesItsBindingsInBothDirections(t *testing.T) {
	t.Parallel()
	source := harness.AnyClient(t).NewExchange("fanout")
	e := source.Feed(source.NewExchange("fanout"), "")
	q := e.BoundQueue("")
	source.Put("", "a")
	e.Remove()
	publisher := e.NewChannel()
	must(t, publisher.Publish(e.Name, "", false, false, message{}))
	publisher.ExpectClosed(amqp091.NotFound, e.Name)

	must(t, e.DeclareExchange(e.Name, "fanout", harness.ExchangeFlags{}, nil))
	e.Put("", "unbound")
	e.Bind(q, "", nil)
	source.Put("", "unfed")
	e.Put("", "b")
	q.Drain("a b")
}

func TestExchangeDeleteIfUnusedCountsOnlyBindingsFromIt(t *testing.T) {
	t.Parallel()
	source := harness.AnyClient(t).NewExchange("fanout")
	destination := source.Feed(source.NewExchange("fanout"), "")
	source.ExpectRefusal(source.NewChannel().ExchangeDelete(source.Name, true, false), source.Name, "use|binding")
	must(t, source.ExchangeDelete(destination.Name, true, false))
	must(t, source.ExchangeDelete(source.Name, true, false))
	source.AwaitDeleted()
}

func TestAutoDeleteExchangeGoesWithItsLastBinding(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, release := range map[string]func(e *harness.Exchange, q *harness.Queue){
		"unbind":            func(e *harness.Exchange, q *harness.Queue) { e.Unbind(q, "key", nil) },
		"queue delete":      func(_ *harness.Exchange, q *harness.Queue) { q.Remove() },
		"queue auto-delete": func(e *harness.Exchange, q *harness.Queue) { e.Subscribe(q).Unsubscribe(); q.AwaitDeleted() },
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			e := b.Confirming(t).NewFlaggedExchange("direct", harness.ExchangeFlags{AutoDelete: true}, nil)
			first, last := e.NewFlaggedQueue(harness.QueueFlags{AutoDelete: true}, nil), e.NewFlaggedQueue(harness.QueueFlags{AutoDelete: true}, nil)
			e.Unbind(first, "never bound", nil)
			e.Bind(first, "key", nil)
			e.Bind(last, "key", nil)
			release(e, first)
			e.ExpectExists()
			release(e, last)
			e.AwaitDeleted()
		})
	}
}

func TestAutoDeleteRunsUpAChainOfExchanges(t *testing.T) {
	t.Parallel()
	c, flags := harness.AnyClient(t), harness.ExchangeFlags{AutoDelete: true}
	outer := c.NewFlaggedExchange("fanout", flags, nil)
	inner := outer.Feed(c.NewFlaggedExchange("fanout", flags, nil), "")
	inner.BoundQueue("").Remove()
	inner.AwaitDeleted()
	outer.AwaitDeleted()
}

func TestInternalExchangeTakesMessagesOnlyFromExchanges(t *testing.T) {
	t.Parallel()
	outer := harness.AnyClient(t).NewExchange("fanout")
	inner := outer.Feed(outer.NewFlaggedExchange("fanout", harness.ExchangeFlags{Internal: true}, nil), "")
	q, publisher := inner.BoundQueue(""), outer.NewChannel()
	must(t, publisher.Publish(inner.Name, "", false, false, harness.Persistent("direct")))
	publisher.ExpectClosed(amqp091.AccessRefused, inner.Name, "internal")
	outer.Put("", "a")
	q.Drain("a")
}
