package test

import (
	"maps"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// deadLetteringTo adds the arguments that send dead letters to a queue.
func deadLetteringTo(name string, args table) table {
	return with(with(args, "x-dead-letter-exchange", ""), "x-dead-letter-routing-key", name)
}

// newDeadLettering declares a queue, and another for its dead letters.
func (c *client) newDeadLettering(args table) (q, dead *queue) {
	c.t.Helper()
	dead = c.newQueue(nil)
	return c.newQueue(deadLetteringTo(dead.name, args)), dead
}

// discard rejects the next messages without requeueing them.
func (q *queue) discard(bodies string) {
	q.t.Helper()
	for _, d := range q.take(bodies) {
		must(q.t, d.Reject(false))
	}
}

// death is an entry of x-death, less its time, for a message that came to the
// queue through the default exchange.
func death(q *queue, reason string, count int64) table {
	return table{"queue": q.name, "reason": reason, "count": count, "exchange": "", "routing-keys": []any{q.name}}
}

// expectDeaths checks x-death, whose newest entry comes first.
func expectDeaths(t *testing.T, d amqp091.Delivery, want ...any) {
	t.Helper()
	entries, _ := d.Headers["x-death"].([]any)
	var got []any
	for _, entry := range entries {
		fields, _ := entry.(table)
		if when, _ := fields["time"].(time.Time); time.Since(when).Abs() > time.Hour {
			t.Errorf("the time of death is %#v, want a recent timestamp", fields["time"])
		}
		got = append(got, without(fields, "time"))
	}
	expectEqual(t, "x-death", got, want)
}

// expectDeathSummary checks all headers but x-death itself.
func expectDeathSummary(t *testing.T, d amqp091.Delivery, first, last, others table) {
	t.Helper()
	want := table{}
	maps.Copy(want, others)
	for _, field := range []string{"queue", "reason", "exchange"} {
		want["x-first-death-"+field], want["x-last-death-"+field] = first[field], last[field]
	}
	expectEqual(t, "headers", without(d.Headers, "x-death"), want)
}

func TestDeadLetterSaysWhyItDied(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, test := range map[string]struct {
		reason string
		args   table
		kill   func(q *queue)
	}{
		"reject": {"rejected", nil, func(q *queue) { q.discard("a") }},
		"nack":   {"rejected", nil, func(q *queue) { must(q.t, q.subscribe(q).expect("a")[0].Nack(true, false)) }},
		"TTL":    {"expired", table{"x-message-ttl": 1}, func(*queue) {}},
		"length": {"maxlen", table{"x-max-length": 1}, func(q *queue) { q.put("b") }},
	} {
		parallel(t, name, func(t *testing.T) {
			q, dead := b.confirming(t).newDeadLettering(test.args)
			test.kill(q.put("a"))
			d, want := dead.awaitAndDrain("a")[0], death(q, test.reason, 1)
			expectOrigin(t, d, "", dead.name)
			expectDeaths(t, d, want)
			expectDeathSummary(t, d, want, want, nil)
		})
	}
}

func TestDeadLetterKeepsItsKeyAndPropertiesButNotItsExpiration(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	source, dlx := c.newExchange("direct"), c.newExchange("direct")
	q, dead := source.bind(c.newQueue(table{"x-dead-letter-exchange": dlx.name}), "key", nil), dlx.boundQueue("key")
	sent := fullMessage()
	c.route(source.name, "key", sent)
	must(t, q.take("full")[0].Reject(true))
	q.discard("full*")

	d, want := dead.awaitAndDrain("full")[0], death(q, "rejected", 1)
	maps.Copy(want, table{"exchange": source.name, "routing-keys": []any{"key"}, "original-expiration": sent.Expiration})
	expectOrigin(t, d, dlx.name, "key")
	expectDeaths(t, d, want)
	expectDeathSummary(t, d, want, want, sent.Headers)
	d.Headers, sent.Headers, sent.Expiration = nil, nil, ""
	expectEqual(t, "properties", asPublished(d), sent)
}

func TestDeadLetterFollowsItsCCAndBCCKeys(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	dlx := c.newExchange("direct")
	q := c.newQueue(table{"x-dead-letter-exchange": dlx.name})
	targets := []*queue{dlx.boundQueue(q.name), dlx.boundQueue("copy"), dlx.boundQueue("blind")}
	q.putMessages(withHeaders("a", table{"CC": []any{"copy"}, "BCC": []any{"blind"}})).discard("a")
	for _, target := range targets {
		d, want := target.awaitAndDrain("a")[0], with(death(q, "rejected", 1), "routing-keys", []any{q.name, "copy"})
		expectDeaths(t, d, want)
		expectDeathSummary(t, d, want, want, table{"CC": []any{"copy"}})
	}
}

func TestDeadLetterRoutingKeyOverridesCC(t *testing.T) {
	t.Parallel()
	q, dead := anyClient(t).newDeadLettering(nil)
	copied := q.newQueue(nil)
	q.putMessages(withHeaders("a", table{"CC": []any{copied.name}})).discard("a")
	expectEqual(t, "CC", dead.awaitAndDrain("a")[0].Headers["CC"], []any{copied.name})
	copied.drain("a")
}

func TestDeadLettersKeepTheirOrder(t *testing.T) {
	t.Parallel()
	q, dead := anyClient(t).newDeadLettering(nil)
	held := q.put("a b c d e").take("a b c d e")
	must(t, held[1].Ack(false))
	must(t, held[4].Nack(true, false))
	dead.awaitAndDrain("a c d e")
}

func TestRetryLoopCountsDeathsByQueueAndReason(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	work := &queue{c, c.queueName()}
	delay := c.newQueue(deadLetteringTo(work.name, table{"x-message-ttl": 1}))
	must(t, c.declareQueue(work.name, queueFlags{}, deadLetteringTo(delay.name, nil)))
	work.put("a")
	for range 3 {
		work.discard("a")
	}
	d, first, last := work.take("a")[0], death(work, "rejected", 3), death(delay, "expired", 3)
	expectDeaths(t, d, last, first)
	expectDeathSummary(t, d, first, last, nil)
}

func TestRejectedMessageMayReturnToItsOwnQueue(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(table{"x-dead-letter-exchange": ""}).put("a")
	q.discard("a")
	q.discard("a")
	expectDeaths(t, q.awaitAndDrain("a")[0], death(q, "rejected", 2))
}

func TestDeadLetterCycleWithoutARejectionEnds(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, limit := range map[string]table{"TTL": {"x-message-ttl": 1}, "length": {"x-max-length": 0}} {
		parallel(t, name, func(t *testing.T) {
			c := b.confirming(t)
			out, back := c.newExchange("fanout"), c.newExchange("fanout")
			first := back.bind(c.newQueue(with(limit, "x-dead-letter-exchange", out.name)), "", nil)
			out.bind(c.newQueue(with(limit, "x-dead-letter-exchange", back.name)), "", nil)
			// Only the queue that closes the cycle is left out, so this one sees each lap.
			laps := c.subscribe(back.boundQueue(""))
			for _, body := range []string{"a", "b", "c"} {
				first.put(body)
				laps.expect(body)
			}
		})
	}
}

func TestDeadLetterWithNowhereToGoIsDropped(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	for _, dlx := range []string{uniqueName("missing"), c.newExchange("fanout").name} {
		q := c.newQueue(table{"x-dead-letter-exchange": dlx}).put("a b")
		q.discard("a")
		q.drain("b")
	}
}

func TestDeadLetterExchangeMayBeInternalAndDeclaredLater(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	dlx := &exchange{c, c.exchangeName()}
	q := c.newQueue(table{"x-dead-letter-exchange": dlx.name}).put("a")
	must(t, c.declareExchange(dlx.name, "fanout", exchangeFlags{internal: true}, nil))
	dead := dlx.boundQueue("")
	q.discard("a")
	dead.awaitAndDrain("a")
}

// newRefusedDeadLetter leaves "a" rejected, and its target full with "blocker".
func (c *client) newRefusedDeadLetter() (dead *queue) {
	c.t.Helper()
	dead = c.newQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"}).put("blocker")
	q := c.newQueue(deadLetteringTo(dead.name, nil)).put("a b")
	q.discard("a")
	q.drain("b")
	return dead
}

func TestRefusedDeadLetterIsRetried(t *testing.T) {
	t.Parallel()
	skipOnPeer(t, "RabbitMQ drops it")
	dead := anyClient(t).newRefusedDeadLetter()
	dead.outlast(100)
	dead.take("blocker a")
}

func TestDeliveryLimitAllowsThatManyRedeliveries(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, giveBack := range map[string]func(c *client, d amqp091.Delivery) error{
		"reject":        func(_ *client, d amqp091.Delivery) error { return d.Reject(true) },
		"nack":          func(_ *client, d amqp091.Delivery) error { return d.Nack(false, true) },
		"channel close": func(c *client, _ amqp091.Delivery) error { return c.Close() },
	} {
		for _, queueType := range []string{"quorum", "classic"} {
			parallel(t, queueType+" "+name, func(t *testing.T) {
				if queueType == "classic" {
					skipOnPeer(t, "RabbitMQ limits deliveries on quorum queues only")
				}
				q, dead := b.confirming(t).newDeadLettering(table{"x-queue-type": queueType, "x-delivery-limit": 2})
				q.put("a")
				for returns, body := range []string{"a", "a*", "a*"} {
					c := q.newChannel()
					d := q.on(c).take(body)[0]
					if returns > 0 {
						expectEqual(t, "x-delivery-count", d.Headers["x-delivery-count"], int64(returns))
					}
					must(t, giveBack(c, d))
				}
				expectDeaths(t, dead.awaitAndDrain("a")[0], death(q, "delivery_limit", 1))
				q.drain("")
			})
		}
	}
}

func TestDeliveryLimitOfZeroDropsAtTheFirstRequeue(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(quorum(table{"x-delivery-limit": 0})).put("a b")
	s := q.prefetch(1).subscribe(q)
	must(t, s.expect("a")[0].Reject(true))
	s.expect("b")
}

func TestDeliveriesAreUnlimitedUnlessALimitIsSet(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, args := range map[string]table{"negative": {"x-delivery-limit": -1}, "unset": nil} {
		parallel(t, name, func(t *testing.T) {
			if args == nil {
				skipOnPeer(t, "RabbitMQ's default is 20")
			}
			q := b.confirming(t).newQueue(quorum(args)).put("a")
			s := q.subscribe(q)
			held := s.expect("a")
			for range 30 {
				must(t, held[0].Reject(true))
				held = s.expect("a*")
			}
		})
	}
}
