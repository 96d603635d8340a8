package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

func TestBuiltInExchangesExistAndStay(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, kind := range map[string]string{
		"amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": "topic", "amq.headers": "headers", "amq.match": "headers",
	} {
		parallel(t, name, func(t *testing.T) {
			e := &exchange{b.confirming(t), name}
			must(t, e.declareExchange(name, kind, exchangeFlags{}, nil))
			e.expectRefusal(e.newChannel().declareExchange(name, kind, exchangeFlags{transient: true}, nil), "durable")
			expectError(t, e.newChannel().ExchangeDelete(name, false, false), amqp091.AccessRefused, name)
			key := uniqueName("key")
			q := e.boundQueue(key)
			e.put(key, "a")
			q.drain("a")
		})
	}
}

func TestDefaultExchangeAndReservedNamesAreOffLimits(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("direct")
	q := e.newQueue(nil)
	for name, request := range map[string]func(c *client) error{
		"declare":       func(c *client) error { return c.declareExchange("", "direct", exchangeFlags{}, nil) },
		"delete":        func(c *client) error { return c.ExchangeDelete("", false, false) },
		"bind a queue":  func(c *client) error { return c.QueueBind(q.name, "key", "", false, nil) },
		"unbind":        func(c *client) error { return c.QueueUnbind(q.name, q.name, "", nil) },
		"bind from it":  func(c *client) error { return c.ExchangeBind(e.name, "key", "", false, nil) },
		"bind to it":    func(c *client) error { return c.ExchangeBind("", "key", e.name, false, nil) },
		"declare amq.*": func(c *client) error { return c.declareExchange("amq.mine", "direct", exchangeFlags{}, nil) },
	} {
		parallel(t, name, func(t *testing.T) {
			expectError(t, request(e.broker.connect(t)), amqp091.AccessRefused)
		})
	}
}

func TestExchangeRedeclareMustBeEquivalent(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("direct")
	q := e.boundQueue("key")
	redeclare := func(kind string, flags exchangeFlags, args table) error {
		return e.newChannel().declareExchange(e.name, kind, flags, args)
	}
	e.expectRefusal(redeclare("topic", exchangeFlags{}, nil), e.name, "type")
	e.expectRefusal(redeclare("direct", exchangeFlags{transient: true}, nil), "durable")
	e.expectRefusal(redeclare("direct", exchangeFlags{autoDelete: true}, nil), "auto.delete")
	e.expectRefusal(redeclare("direct", exchangeFlags{internal: true}, nil), "internal")
	e.expectRefusal(redeclare("direct", exchangeFlags{}, table{"alternate-exchange": "other"}), "alternate-exchange")
	must(t, redeclare("direct", exchangeFlags{}, table{"x-custom": 1}))
	must(t, e.ExchangeDeclarePassive(e.name, "fanout", false, true, true, false, nil))
	e.put("key", "a")
	q.drain("a")
}

func TestUnknownExchangeTypeIsRefused(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	c.expectRefusal(c.declareExchange(c.exchangeName(), "circular", exchangeFlags{}, nil), "circular")
}

func TestAlternateExchangeMustBeAString(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	c.expectRefusal(c.declareExchange(c.exchangeName(), "direct", exchangeFlags{}, table{"alternate-exchange": 1}), "alternate-exchange")
}

func TestMissingExchangeCanBeUnboundAndDeletedButNotUsed(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("direct")
	q, missing := e.newQueue(nil), &exchange{e.client, uniqueName("missing")}
	for _, err := range []error{
		missing.declarePassively(e.newChannel()),
		e.newChannel().QueueBind(q.name, "key", missing.name, false, nil),
		e.newChannel().ExchangeBind(e.name, "key", missing.name, false, nil),
		e.newChannel().ExchangeBind(missing.name, "key", e.name, false, nil),
	} {
		expectError(t, err, amqp091.NotFound, missing.name)
	}
	missing.remove()
	missing.unbind(q, "key", nil)
	e.unbind(q, "never bound", nil)
	e.unbind(&queue{e.client, uniqueName("missing")}, "key", nil)
	must(t, e.ExchangeUnbind(missing.name, "key", e.name, false, nil))
}

func TestExchangeDeleteTakesItsBindingsInBothDirections(t *testing.T) {
	t.Parallel()
	source := anyClient(t).newExchange("fanout")
	e := source.feed(source.newExchange("fanout"), "")
	q := e.boundQueue("")
	source.put("", "a")
	e.remove()
	publisher := e.newChannel()
	must(t, publisher.Publish(e.name, "", false, false, message{}))
	publisher.expectClosed(amqp091.NotFound, e.name)

	must(t, e.declareExchange(e.name, "fanout", exchangeFlags{}, nil))
	e.put("", "unbound")
	e.bind(q, "", nil)
	source.put("", "unfed")
	e.put("", "b")
	q.drain("a b")
}

func TestExchangeDeleteIfUnusedCountsOnlyBindingsFromIt(t *testing.T) {
	t.Parallel()
	source := anyClient(t).newExchange("fanout")
	destination := source.feed(source.newExchange("fanout"), "")
	source.expectRefusal(source.newChannel().ExchangeDelete(source.name, true, false), source.name, "use|binding")
	must(t, source.ExchangeDelete(destination.name, true, false))
	must(t, source.ExchangeDelete(source.name, true, false))
	source.awaitDeleted()
}

func TestAutoDeleteExchangeGoesWithItsLastBinding(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, release := range map[string]func(e *exchange, q *queue){
		"unbind":            func(e *exchange, q *queue) { e.unbind(q, "key", nil) },
		"queue delete":      func(_ *exchange, q *queue) { q.remove() },
		"queue auto-delete": func(e *exchange, q *queue) { e.subscribe(q).cancel(); q.awaitDeleted() },
	} {
		parallel(t, name, func(t *testing.T) {
			e := b.confirming(t).newFlaggedExchange("direct", exchangeFlags{autoDelete: true}, nil)
			first, last := e.newFlaggedQueue(queueFlags{autoDelete: true}, nil), e.newFlaggedQueue(queueFlags{autoDelete: true}, nil)
			e.unbind(first, "never bound", nil)
			e.bind(first, "key", nil)
			e.bind(last, "key", nil)
			release(e, first)
			e.expectExists()
			release(e, last)
			e.awaitDeleted()
		})
	}
}

func TestAutoDeleteRunsUpAChainOfExchanges(t *testing.T) {
	t.Parallel()
	c, flags := anyClient(t), exchangeFlags{autoDelete: true}
	outer := c.newFlaggedExchange("fanout", flags, nil)
	inner := outer.feed(c.newFlaggedExchange("fanout", flags, nil), "")
	inner.boundQueue("").remove()
	inner.awaitDeleted()
	outer.awaitDeleted()
}

func TestInternalExchangeTakesMessagesOnlyFromExchanges(t *testing.T) {
	t.Parallel()
	outer := anyClient(t).newExchange("fanout")
	inner := outer.feed(outer.newFlaggedExchange("fanout", exchangeFlags{internal: true}, nil), "")
	q, publisher := inner.boundQueue(""), outer.newChannel()
	must(t, publisher.Publish(inner.name, "", false, false, persistent("direct")))
	publisher.expectClosed(amqp091.AccessRefused, inner.name, "internal")
	outer.put("", "a")
	q.drain("a")
}
