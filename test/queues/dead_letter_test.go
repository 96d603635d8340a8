package queues

import (
	"maps"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

// death is an entry of x-death, less its time, for a message that came to the
// queue through the default exchange.
func death(q *harness.Queue, reason string, count int64) table {
	return table{"queue": q.Name, "reason": reason, "count": count, "exchange": "", "routing-keys": []any{q.Name}}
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
		got = append(got, harness.Without(fields, "time"))
	}
	harness.ExpectEqual(t, "x-death", got, want)
}

// expectDeathSummary checks all headers but x-death itself.
func expectDeathSummary(t *testing.T, d amqp091.Delivery, first, last, others table) {
	t.Helper()
	want := table{}
	maps.Copy(want, others)
	for _, field := range []string{"queue", "reason", "exchange"} {
		want["x-first-death-"+field], want["x-last-death-"+field] = first[field], last[field]
	}
	harness.ExpectEqual(t, "headers", harness.Without(d.Headers, "x-death"), want)
}

func TestDeadLetterSaysWhyItDied(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, test := range map[string]struct {
		reason string
		args   table
		kill   func(q *harness.Queue)
	}{
		"reject": {"rejected", nil, func(q *harness.Queue) { q.Discard("a") }},
		"nack":   {"rejected", nil, func(q *harness.Queue) { must(q.T, q.Subscribe(q).Expect("a")[0].Nack(true, false)) }},
		"TTL":    {"expired", table{"x-message-ttl": 1}, func(*harness.Queue) {}},
		"length": {"maxlen", table{"x-max-length": 1}, func(q *harness.Queue) { q.Put("b") }},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			q, dead := b.Confirming(t).NewDeadLettering(test.args)
			test.kill(q.Put("a"))
			d, want := dead.AwaitAndDrain("a")[0], death(q, test.reason, 1)
			harness.ExpectOrigin(t, d, "", dead.Name)
			expectDeaths(t, d, want)
			expectDeathSummary(t, d, want, want, nil)
		})
	}
}

func TestDeadLetterKeepsItsKeyAndPropertiesButNotItsExpiration(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	source, dlx := c.NewExchange("direct"), c.NewExchange("direct")
	q, dead := source.Bind(c.NewQueue(table{"x-dead-letter-exchange": dlx.Name}), "key", nil), dlx.BoundQueue("key")
	sent := harness.FullMessage()
	c.Route(source.Name, "key", sent)
	must(t, q.Take("full")[0].Reject(true))
	q.Discard("full*")

	d, want := dead.AwaitAndDrain("full")[0], death(q, "rejected", 1)
	maps.Copy(want, table{"exchange": source.Name, "routing-keys": []any{"key"}, "original-expiration": sent.Expiration})
	harness.ExpectOrigin(t, d, dlx.Name, "key")
	expectDeaths(t, d, want)
	expectDeathSummary(t, d, want, want, sent.Headers)
	d.Headers, sent.Headers, sent.Expiration = nil, nil, ""
	harness.ExpectEqual(t, "properties", harness.AsPublished(d), sent)
}

func TestDeadLetterFollowsItsCCAndBCCKeys(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	dlx := c.NewExchange("direct")
	q := c.NewQueue(table{"x-dead-letter-exchange": dlx.Name})
	targets := []*harness.Queue{dlx.BoundQueue(q.Name), dlx.BoundQueue("copy"), dlx.BoundQueue("blind")}
	q.PutMessages(harness.WithHeaders("a", table{"CC": []any{"copy"}, "BCC": []any{"blind"}})).Discard("a")
	for _, target := range targets {
		d, want := target.AwaitAndDrain("a")[0], harness.With(death(q, "rejected", 1), "routing-keys", []any{q.Name, "copy"})
		expectDeaths(t, d, want)
		expectDeathSummary(t, d, want, want, table{"CC": []any{"copy"}})
	}
}

func TestDeadLetterRoutingKeyOverridesCC(t *testing.T) {
	t.Parallel()
	q, dead := harness.AnyClient(t).NewDeadLettering(nil)
	copied := q.NewQueue(nil)
	q.PutMessages(harness.WithHeaders("a", table{"CC": []any{copied.Name}})).Discard("a")
	harness.ExpectEqual(t, "CC", dead.AwaitAndDrain("a")[0].Headers["CC"], []any{copied.Name})
	copied.Drain("a")
}

func TestDeadLettersKeepTheirOrder(t *testing.T) {
	t.Parallel()
	q, dead := harness.AnyClient(t).NewDeadLettering(nil)
	held := q.Put("a b c d e").Take("a b c d e")
	must(t, held[1].Ack(false))
	must(t, held[4].Nack(true, false))
	dead.AwaitAndDrain("a c d e")
}

func TestRetryLoopCountsDeathsByQueueAndReason(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	work := &harness.Queue{Client: c, Name: c.QueueName()}
	delay := c.NewQueue(harness.DeadLetteringTo(work.Name, table{"x-message-ttl": 1}))
	must(t, c.DeclareQueue(work.Name, harness.QueueFlags{}, harness.DeadLetteringTo(delay.Name, nil)))
	work.Put("a")
	for range 3 {
		work.Discard("a")
	}
	d, first, last := work.Take("a")[0], death(work, "rejected", 3), death(delay, "expired", 3)
	expectDeaths(t, d, last, first)
	expectDeathSummary(t, d, first, last, nil)
}

func TestRejectedMessageMayReturnToItsOwnQueue(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(table{"x-dead-letter-exchange": ""}).Put("a")
	q.Discard("a")
	q.Discard("a")
	expectDeaths(t, q.AwaitAndDrain("a")[0], death(q, "rejected", 2))
}

func TestDeadLetterCycleWithoutARejectionEnds(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, limit := range map[string]table{"TTL": {"x-message-ttl": 1}, "length": {"x-max-length": 0}} {
		harness.Parallel(t, name, func(t *testing.T) {
			c := b.Confirming(t)
			out, back := c.NewExchange("fanout"), c.NewExchange("fanout")
			first := back.Bind(c.NewQueue(harness.With(limit, "x-dead-letter-exchange", out.Name)), "", nil)
			out.Bind(c.NewQueue(harness.With(limit, "x-dead-letter-exchange", back.Name)), "", nil)
			// Only the queue that closes the cycle is left out, so this one sees each lap.
			laps := c.Subscribe(back.BoundQueue(""))
			for _, body := range []string{"a", "b", "c"} {
				first.Put(body)
				laps.Expect(body)
			}
		})
	}
}

func TestDeadLetterWithNowhereToGoIsDropped(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	for _, dlx := range []string{harness.UniqueName("missing"), c.NewExchange("fanout").Name} {
		q := c.NewQueue(table{"x-dead-letter-exchange": dlx}).Put("a b")
		q.Discard("a")
		q.Drain("b")
	}
}

func TestDeadLetterExchangeMayBeInternalAndDeclaredLater(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	dlx := &harness.Exchange{Client: c, Name: c.ExchangeName()}
	q := c.NewQueue(table{"x-dead-letter-exchange": dlx.Name}).Put("a")
	must(t, c.DeclareExchange(dlx.Name, "fanout", harness.ExchangeFlags{Internal: true}, nil))
	dead := dlx.BoundQueue("")
	q.Discard("a")
	dead.AwaitAndDrain("a")
}

// newRefusedDeadLetter leaves "a" rejected, and its target full with "blocker".
func newRefusedDeadLetter(c *harness.Client) (dead *harness.Queue) {
	c.T.Helper()
	dead = c.NewQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"}).Put("blocker")
	q := c.NewQueue(harness.DeadLetteringTo(dead.Name, nil)).Put("a b")
	q.Discard("a")
	q.Drain("b")
	return dead
}

func TestRefusedDeadLetterIsRetried(t *testing.T) {
	t.Parallel()
	harness.SkipOnPeer(t, "RabbitMQ drops it")
	dead := newRefusedDeadLetter(harness.AnyClient(t))
	outlast(dead.Client, 100)
	dead.Take("blocker a")
}

func TestDeliveryLimitAllowsThatManyRedeliveries(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, giveBack := range map[string]func(c *harness.Client, d amqp091.Delivery) error{
		"reject":        func(_ *harness.Client, d amqp091.Delivery) error { return d.Reject(true) },
		"nack":          func(_ *harness.Client, d amqp091.Delivery) error { return d.Nack(false, true) },
		"channel close": func(c *harness.Client, _ amqp091.Delivery) error { return c.Close() },
	} {
		for _, queueType := range []string{"quorum", "classic"} {
			harness.Parallel(t, queueType+" "+name, func(t *testing.T) {
				if queueType == "classic" {
					harness.SkipOnPeer(t, "RabbitMQ limits deliveries on quorum queues only")
				}
				q, dead := b.Confirming(t).NewDeadLettering(table{"x-queue-type": queueType, "x-delivery-limit": 2})
				q.Put("a")
				for returns, body := range []string{"a", "a*", "a*"} {
					c := q.NewChannel()
					d := q.On(c).Take(body)[0]
					if returns > 0 {
						harness.ExpectEqual(t, "x-delivery-count", d.Headers["x-delivery-count"], int64(returns))
					}
					must(t, giveBack(c, d))
				}
				expectDeaths(t, dead.AwaitAndDrain("a")[0], death(q, "delivery_limit", 1))
				q.Drain("")
			})
		}
	}
}

func TestDeliveryLimitOfZeroDropsAtTheFirstRequeue(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(harness.Quorum(table{"x-delivery-limit": 0})).Put("a b")
	s := q.Prefetch(1).Subscribe(q)
	must(t, s.Expect("a")[0].Reject(true))
	s.Expect("b")
}

func TestDeliveriesAreUnlimitedUnlessALimitIsSet(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, args := range map[string]table{"negative": {"x-delivery-limit": -1}, "unset": nil} {
		harness.Parallel(t, name, func(t *testing.T) {
			if args == nil {
				harness.SkipOnPeer(t, "RabbitMQ's default is 20")
			}
			q := b.Confirming(t).NewQueue(harness.Quorum(args)).Put("a")
			s := q.Subscribe(q)
			held := s.Expect("a")
			for range 30 {
				must(t, held[0].Reject(true))
				held = s.Expect("a*")
			}
		})
	}
}
