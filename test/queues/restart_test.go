package queues

import (
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

// acrossRestarts is ForEachRestart with a confirming client. The restart
// function returns a new one.
func acrossRestarts(t *testing.T, test func(t *testing.T, c *harness.Client, restart func() *harness.Client), settings ...string) {
	t.Helper()
	harness.SkipOnPeer(t, "it restarts the broker")
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		test(t, b.Confirming(t), func() *harness.Client {
			restart()
			return b.Confirming(t)
		})
	}, settings...)
}

// drainBodies is drain without regard to the redelivered flag, which a broker
// may set on any message after a restart.
func drainBodies(q *harness.Queue, bodies string) (run []amqp091.Delivery) {
	q.T.Helper()
	for want := range strings.FieldsSeq(bodies) {
		d, _, err := q.Get(q.Name, true)
		must(q.T, err)
		if string(d.Body) != want {
			q.T.Fatalf("got %q as message %d of %q", d.Body, len(run)+1, bodies)
		}
		run = append(run, d)
	}
	q.Drain("")
	return run
}

func TestDurableQueueKeepsAllItsMessagesAcrossARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *harness.Client, restart func() *harness.Client) {
		for _, args := range []table{nil, harness.Quorum(nil), fivePriorities} {
			q := c.NewQueue(args).PutMessages(harness.FullMessage(), message{Body: []byte("transient")}, harness.Persistent("last"))
			c = restart()
			must(t, c.DeclareQueue(q.Name, harness.QueueFlags{}, args))
			kept := drainBodies(q.On(c).Put("new"), "full transient last new")
			harness.ExpectEqual(t, "message", harness.AsPublished(kept[0]), harness.FullMessage())
		}
	})
}

func TestSettledMessagesStayGoneAfterARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *harness.Client, restart func() *harness.Client) {
		q := c.NewQueue(nil).Put("a b c d e f g")
		held := q.Take("a b c d e")
		must(t, held[1].Ack(false))
		must(t, held[2].Reject(true))
		must(t, held[3].Reject(false))
		c.RoundTrip()

		q = q.On(restart())
		harness.ExpectEqual(t, "ready", q.Counts().Messages, 5)
		must(t, q.Take("a* c* e*")[2].Ack(true))
		q.RoundTrip()
		drainBodies(q.On(restart()), "f g")
		drainBodies(q.On(restart()).Put("h"), "h")
	})
}

func TestPurgeDropAndDeleteLastAcrossARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *harness.Client, restart func() *harness.Client) {
		purged := c.NewQueue(nil).Put("a b c")
		purged.Take("a")
		_, err := c.QueuePurge(purged.Name, false)
		must(t, err)
		purged.Put("d")
		dropped := c.NewQueue(table{"x-max-length": 2}).Put("a b c d")
		must(t, dropped.Take("c d")[1].Ack(false))
		deleted, replaced := c.NewQueue(nil).Put("a"), c.NewQueue(nil).Put("old")
		deleted.Remove()
		replaced.Remove()
		must(t, c.DeclareQueue(replaced.Name, harness.QueueFlags{}, nil))
		replaced.Put("new")

		c = restart()
		drainBodies(purged.On(c), "a d")
		drainBodies(dropped.On(c), "c")
		drainBodies(replaced.On(c), "new")
		c.ExpectNoQueue(deleted.Name)
	})
}

func TestQueueArgumentsStillApplyAfterARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *harness.Client, restart func() *harness.Client) {
		ranked := putRanked(c.NewQueue(fivePriorities), "a1 b4 c2")
		limited, overflow := c.NewDeadLettering(table{"x-max-length-bytes": 4})
		limited.Put("aa bb")
		timed, expired := c.NewDeadLettering(table{"x-message-ttl": 1000})
		timed.Put("a")
		unused := c.NewQueue(table{"x-expires": 1000})

		c = restart()
		drainBodies(putRanked(ranked.On(c), "d3"), "b4 d3 c2 a1")
		drainBodies(limited.On(c).Put("cc"), "bb cc")
		overflow.On(c).AwaitAndDrain("aa")
		harness.ExpectEqual(t, "expired", string(c.Subscribe(expired).Next().Body), "a")
		awaitExpiry(unused.On(c), func() {})
	})
}

func TestTransientThingsAreGoneAfterARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *harness.Client, restart func() *harness.Client) {
		lasting, fleeting := c.NewExchange("fanout"), c.NewFlaggedExchange("fanout", harness.ExchangeFlags{Transient: true}, nil)
		transient := lasting.Bind(c.NewFlaggedQueue(harness.QueueFlags{Transient: true}, nil), "", nil).Put("a")
		exclusive := lasting.Bind(c.NewFlaggedQueue(harness.QueueFlags{Exclusive: true}, nil), "", nil).Put("a")
		lasting.Feed(fleeting, "")
		durable := fleeting.BoundQueue("")

		c = restart()
		c.ExpectNoQueue(transient.Name)
		c.ExpectNoQueue(exclusive.Name)
		harness.ExpectError(t, fleeting.DeclarePassively(c.NewChannel()), amqp091.NotFound)

		// Their bindings must not come back with their names.
		must(t, c.DeclareQueue(transient.Name, harness.QueueFlags{}, nil))
		must(t, c.DeclareExchange(fleeting.Name, "fanout", harness.ExchangeFlags{}, nil))
		fleeting.On(c).ExpectRoutable("", false)
		fleeting.On(c).Bind(durable, "", nil)
		lasting.On(c).ExpectRoutable("", false)
		harness.ExpectEqual(t, "messages", transient.On(c).Remove()+durable.On(c).Remove(), 0)
		eventually(t, "the files to go", func() bool { return len(c.Broker.QueueFiles("*")) == 0 })
	})
}

func TestExchangesAndBindingsSurviveARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *harness.Client, restart func() *harness.Client) {
		alternate := c.NewExchange("fanout")
		topic := c.NewFlaggedExchange("topic", harness.ExchangeFlags{}, table{"alternate-exchange": alternate.Name})
		headers := topic.Feed(c.NewFlaggedExchange("headers", harness.ExchangeFlags{Internal: true}, nil), "inner.#")
		byKey, rest := topic.BoundQueue("kept.*", "unbound.*"), alternate.BoundQueue("")
		byHeader := headers.Bind(c.NewQueue(nil), "", table{"colour": "red"})
		builtIn := (&harness.Exchange{Client: c, Name: "amq.direct"}).BoundQueue("key")
		topic.Unbind(byKey, "unbound.*", nil)
		deleted := c.NewExchange("fanout")
		deleted.Bind(byKey, "", nil)
		deleted.Remove()

		c = restart()
		topic.On(c).Put("kept.1", "a")
		topic.On(c).Put("unbound.1", "b")
		c.Route(topic.Name, "inner", harness.WithHeaders("c", table{"colour": "red"}), harness.WithHeaders("d", table{"colour": "blue"}))
		c.Route("amq.direct", "key", harness.Persistent("e"))
		for q, bodies := range map[*harness.Queue]string{byKey: "a", rest: "b", byHeader: "c", builtIn: "e"} {
			q.On(c).Drain(bodies)
		}
		must(t, c.DeclareExchange(headers.Name, "headers", harness.ExchangeFlags{Internal: true}, nil))
		harness.ExpectError(t, deleted.DeclarePassively(c), amqp091.NotFound)
	})
}

func TestOnlyCommittedWorkSurvivesARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *harness.Client, restart func() *harness.Client) {
		tx := c.NewQueue(nil).Put("a b").InTransaction()
		held := tx.Take("a b")
		must(t, held[0].Ack(false))
		tx.Stage("c")
		must(t, tx.TxCommit())
		must(t, held[1].Ack(false))
		tx.Stage("d")
		tx.RoundTrip()
		drainBodies(tx.On(restart()), "b c")
	})
}

func TestRefusedDeadLetterOutlivesARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *harness.Client, restart func() *harness.Client) {
		dead := newRefusedDeadLetter(c)
		c = restart()
		s := c.Subscribe(dead)
		harness.ExpectEqual(t, "first", string(s.Next().Body), "blocker")
		s.Expect("a")
	})
}

func TestFinishedSegmentsAreFreedBehindAnUnacknowledgedMessage(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *harness.Client, restart func() *harness.Client) {
		const count = 30 * harness.PerSmallSegment
		q := c.NewQueue(nil).Put("old")
		q.Take("old")
		messages := make([]message, count)
		for i := range messages {
			messages[i].Body = harness.Noise(harness.KiB)
		}
		q.PutMessages(messages...)
		if stored := c.Broker.SegmentBytes(); stored < count*harness.KiB {
			t.Fatalf("the segments hold %d bytes, want every message on disk", stored)
		}
		s := c.Subscribe(q)
		for range count {
			must(t, s.Next().Ack(false))
		}
		c.RoundTrip()
		eventually(t, "finished segments to go", func() bool { return c.Broker.SegmentBytes() <= 3*harness.SmallSegmentBytes })
		drainBodies(q.On(restart()).Put("new"), "old new")
	}, "RUNNEL_STORAGE_SEGMENT_SIZE="+strconv.Itoa(harness.SmallSegmentBytes/harness.KiB)+"KiB")
}
