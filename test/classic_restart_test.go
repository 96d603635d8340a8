package test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// acrossRestarts is forEachRestart with a confirming client. The restart
// function returns a new one.
func acrossRestarts(t *testing.T, test func(t *testing.T, c *client, restart func() *client), settings ...string) {
	t.Helper()
	skipOnPeer(t, "it restarts the broker")
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		test(t, b.confirming(t), func() *client {
			restart()
			return b.confirming(t)
		})
	}, settings...)
}

// drainBodies is drain without regard to the redelivered flag, which a broker
// may set on any message after a restart.
func (q *queue) drainBodies(bodies string) (run []amqp091.Delivery) {
	q.t.Helper()
	for want := range strings.FieldsSeq(bodies) {
		d, _, err := q.Get(q.name, true)
		must(q.t, err)
		if string(d.Body) != want {
			q.t.Fatalf("got %q as message %d of %q", d.Body, len(run)+1, bodies)
		}
		run = append(run, d)
	}
	q.drain("")
	return run
}

func TestDurableQueueKeepsAllItsMessagesAcrossARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		for _, args := range []table{nil, quorum(nil), fivePriorities} {
			q := c.newQueue(args).putMessages(fullMessage(), message{Body: []byte("transient")}, persistent("last"))
			c = restart()
			must(t, c.declareQueue(q.name, queueFlags{}, args))
			kept := q.on(c).put("new").drainBodies("full transient last new")
			expectEqual(t, "message", asPublished(kept[0]), fullMessage())
		}
	})
}

func TestSettledMessagesStayGoneAfterARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		q := c.newQueue(nil).put("a b c d e f g")
		held := q.take("a b c d e")
		must(t, held[1].Ack(false))
		must(t, held[2].Reject(true))
		must(t, held[3].Reject(false))
		c.roundTrip()

		q = q.on(restart())
		expectEqual(t, "ready", q.counts().Messages, 5)
		must(t, q.take("a* c* e*")[2].Ack(true))
		q.roundTrip()
		q.on(restart()).drainBodies("f g")
		q.on(restart()).put("h").drainBodies("h")
	})
}

func TestPurgeDropAndDeleteLastAcrossARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		purged := c.newQueue(nil).put("a b c")
		purged.take("a")
		_, err := c.QueuePurge(purged.name, false)
		must(t, err)
		purged.put("d")
		dropped := c.newQueue(table{"x-max-length": 2}).put("a b c d")
		must(t, dropped.take("c d")[1].Ack(false))
		deleted, replaced := c.newQueue(nil).put("a"), c.newQueue(nil).put("old")
		deleted.remove()
		replaced.remove()
		must(t, c.declareQueue(replaced.name, queueFlags{}, nil))
		replaced.put("new")

		c = restart()
		purged.on(c).drainBodies("a d")
		dropped.on(c).drainBodies("c")
		replaced.on(c).drainBodies("new")
		c.expectNoQueue(deleted.name)
	})
}

func TestQueueArgumentsStillApplyAfterARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		ranked := c.newQueue(fivePriorities).putRanked("a1 b4 c2")
		limited, overflow := c.newDeadLettering(table{"x-max-length-bytes": 4})
		limited.put("aa bb")
		timed, expired := c.newDeadLettering(table{"x-message-ttl": 1000})
		timed.put("a")
		unused := c.newQueue(table{"x-expires": 1000})

		c = restart()
		ranked.on(c).putRanked("d3").drainBodies("b4 d3 c2 a1")
		limited.on(c).put("cc").drainBodies("bb cc")
		overflow.on(c).awaitAndDrain("aa")
		expectEqual(t, "expired", string(c.subscribe(expired).next().Body), "a")
		unused.on(c).awaitExpiry(func() {})
	})
}

func TestTransientThingsAreGoneAfterARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		lasting, fleeting := c.newExchange("fanout"), c.newFlaggedExchange("fanout", exchangeFlags{transient: true}, nil)
		transient := lasting.bind(c.newFlaggedQueue(queueFlags{transient: true}, nil), "", nil).put("a")
		exclusive := lasting.bind(c.newFlaggedQueue(queueFlags{exclusive: true}, nil), "", nil).put("a")
		lasting.feed(fleeting, "")
		durable := fleeting.boundQueue("")

		c = restart()
		c.expectNoQueue(transient.name)
		c.expectNoQueue(exclusive.name)
		expectError(t, fleeting.declarePassively(c.newChannel()), amqp091.NotFound)

		// Their bindings must not come back with their names.
		must(t, c.declareQueue(transient.name, queueFlags{}, nil))
		must(t, c.declareExchange(fleeting.name, "fanout", exchangeFlags{}, nil))
		fleeting.on(c).expectRoutable("", false)
		fleeting.on(c).bind(durable, "", nil)
		lasting.on(c).expectRoutable("", false)
		expectEqual(t, "messages", transient.on(c).remove()+durable.on(c).remove(), 0)
		eventually(t, "the files to go", func() bool { return len(c.broker.queueFiles("*")) == 0 })
	})
}

func TestExchangesAndBindingsSurviveARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		alternate := c.newExchange("fanout")
		topic := c.newFlaggedExchange("topic", exchangeFlags{}, table{"alternate-exchange": alternate.name})
		headers := topic.feed(c.newFlaggedExchange("headers", exchangeFlags{internal: true}, nil), "inner.#")
		byKey, rest := topic.boundQueue("kept.*", "unbound.*"), alternate.boundQueue("")
		byHeader := headers.bind(c.newQueue(nil), "", table{"colour": "red"})
		builtIn := (&exchange{c, "amq.direct"}).boundQueue("key")
		topic.unbind(byKey, "unbound.*", nil)
		deleted := c.newExchange("fanout")
		deleted.bind(byKey, "", nil)
		deleted.remove()

		c = restart()
		topic.on(c).put("kept.1", "a")
		topic.on(c).put("unbound.1", "b")
		c.route(topic.name, "inner", withHeaders("c", table{"colour": "red"}), withHeaders("d", table{"colour": "blue"}))
		c.route("amq.direct", "key", persistent("e"))
		for q, bodies := range map[*queue]string{byKey: "a", rest: "b", byHeader: "c", builtIn: "e"} {
			q.on(c).drain(bodies)
		}
		must(t, c.declareExchange(headers.name, "headers", exchangeFlags{internal: true}, nil))
		expectError(t, deleted.declarePassively(c), amqp091.NotFound)
	})
}

func TestOnlyCommittedWorkSurvivesARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		tx := c.newQueue(nil).put("a b").inTransaction()
		held := tx.take("a b")
		must(t, held[0].Ack(false))
		tx.stage("c")
		must(t, tx.TxCommit())
		must(t, held[1].Ack(false))
		tx.stage("d")
		tx.roundTrip()
		tx.on(restart()).drainBodies("b c")
	})
}

func TestRefusedDeadLetterOutlivesARestart(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		dead := c.newRefusedDeadLetter()
		c = restart()
		s := c.subscribe(dead)
		expectEqual(t, "first", string(s.next().Body), "blocker")
		s.expect("a")
	})
}

func TestDeliveryCountsRestartWithTheBroker(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		q, dead := c.newDeadLettering(table{"x-delivery-limit": 2})
		must(t, q.put("a").take("a")[0].Reject(true))
		must(t, q.take("a*")[0].Reject(true))
		c.roundTrip()
		c = restart()
		for range 3 {
			must(t, q.on(c).take("a*")[0].Reject(true))
		}
		dead.on(c).awaitAndDrain("a")
	})
}

func TestFinishedSegmentsAreFreedBehindAnUnacknowledgedMessage(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, func(t *testing.T, c *client, restart func() *client) {
		const count = 30 * perSmallSegment
		q := c.newQueue(nil).put("old")
		q.take("old")
		messages := make([]message, count)
		for i := range messages {
			messages[i].Body = noise(kib)
		}
		q.putMessages(messages...)
		if stored := c.broker.segmentBytes(); stored < count*kib {
			t.Fatalf("the segments hold %d bytes, want every message on disk", stored)
		}
		s := c.subscribe(q)
		for range count {
			must(t, s.next().Ack(false))
		}
		c.roundTrip()
		eventually(t, "finished segments to go", func() bool { return c.broker.segmentBytes() <= 3*smallSegmentBytes })
		q.on(restart()).put("new").drainBodies("old new")
	}, "RUNNEL_STORAGE_SEGMENT_SIZE="+strconv.Itoa(smallSegmentBytes/kib)+"KiB")
}
