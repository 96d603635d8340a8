package test

import (
	"strings"
	"testing"
)

func TestRetryWithTheHeadersOfADeadLetterIsNoLoop(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	work := c.newQueue(nil)
	second := c.newQueue(deadLetteringTo(work.name, table{"x-message-ttl": 1}))
	first := c.newQueue(deadLetteringTo(second.name, table{"x-message-ttl": 1}))
	var headers table
	for range 4 {
		first.putMessages(withHeaders("a", headers))
		headers = work.awaitAndDrain("a")[0].Headers
	}
}

func TestDeadLetterKeyReplacesCCForLaterDeathsToo(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	e := c.newExchange("direct")
	copied, back := e.boundQueue("copy"), e.boundQueue()
	wait := c.newQueue(table{"x-message-ttl": 1, "x-dead-letter-exchange": e.name})
	e.bind(back, wait.name, nil)
	work := e.bind(c.newQueue(deadLetteringTo(wait.name, nil)), "work", nil)
	c.route(e.name, "work", withHeaders("a", table{"CC": []any{"copy"}}))
	work.discard("a")
	back.awaitAndDrain("a")
	copied.drain("a")
}

func TestClientsNeitherSeeNorSendTheTrailOfADeadLetter(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	c := b.confirming(t)
	second, _ := c.newDeadLettering(nil)
	first := c.newQueue(deadLetteringTo(second.name, table{"x-message-ttl": 0})).put("a")
	want := death(first, "expired", 1)
	expectDeathSummary(t, second.awaitAndDrain("a")[0], want, want, nil)

	must(t, c.Publish("", first.name, false, false, withHeaders("a", table{"x-runnel-trail": table{}})))
	c.expectClosed(406, "x-runnel-trail", "reserved")
}

func TestDeadLetterTooLargeForItsHistoryLosesItsExpiration(t *testing.T) {
	t.Parallel()
	q, dead := startBroker(t).confirming(t).newDeadLettering(nil)
	m := withHeaders("a", table{"filler": strings.Repeat("x", 127*kib-64)})
	m.Expiration = "0"
	q.putMessages(m)
	expectEqual(t, "the expiration", dead.awaitAndDrain("a")[0].Expiration, "")
}

func TestDroppedDeadLettersAreCountedAndLogged(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	c := b.confirming(t)
	looping := c.newQueue(table{"x-message-ttl": 0, "x-dead-letter-exchange": ""}).put("a b c")
	unroutable := c.newQueue(deadLetteringTo("missing", table{"x-message-ttl": 0})).put("a")
	b.awaitLine(t, looping.name, "would loop")
	b.awaitLine(t, unroutable.name, "routes them nowhere")
	eventually(t, "the counts", func() bool {
		return printedJSON[struct {
			Totals struct {
				Looped int `json:"looped_dead_letters"`
			}
		}](b.shell(t).ok("status", "--json")).Totals.Looped == 3
	})
	b.shell(t).ok("status").shows("3 dead letters dropped as a loop", "1 dead letter dropped with no route")
}

// holdDeadLetters leaves "a b" dead in q, and its target full with "blocker".
func (c *client) holdDeadLetters(args table) (q, dead *queue) {
	c.t.Helper()
	dead = c.newQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"}).put("blocker")
	q = c.newQueue(deadLetteringTo(dead.name, args)).put("a b")
	q.discard("a b")
	c.broker.awaitLine(c.t, q.name, "holding dead letters")
	return q, dead
}

func TestHeldDeadLettersAreShownAndKeepAQueueFromCountingAsEmpty(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	q, dead := b.confirming(t).holdDeadLetters(nil)
	q.roundTrip()
	b.shell(t).ok("queues", "show", q.name).shows(`Dead letters 2 held, since queue '` + dead.name + `' is full`)
	b.shell(t).ok("status").shows(`Dead letters 2 not yet sent`)
	_, err := q.newChannel().QueueDelete(q.name, false, true, false)
	expectError(t, err, 406, "not empty", "2 dead letters")
}

func TestHeldDeadLettersOutliveTheirQueue(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		args table
		end  func(q *queue)
	}{
		"delete": {nil, func(q *queue) { q.put("dropped").remove() }},
		"expiry": {table{"x-expires": 2000}, func(q *queue) { q.broker.awaitLine(q.t, q.name, "deleted queue keeps") }},
	} {
		parallel(t, name, func(t *testing.T) {
			forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
				q, dead := b.confirming(t).holdDeadLetters(test.args)
				test.end(q)
				q.expectNoQueue(q.name)
				must(t, q.declareQueue(q.name, queueFlags{}, nil))
				q.put("namesake")
				restart()
				dead = dead.reconnected()
				dead.subscribeWith(dead.name, consumeFlags{noAck: true}, nil).expect("blocker a b")
				q.reconnected().drain("namesake")
			})
		})
	}
}

func TestDeadLettersPassThoseThatAreHeld(t *testing.T) {
	t.Parallel()
	c := startBroker(t).confirming(t)
	in, out := c.newExchange("fanout"), c.newExchange("direct")
	q := in.bind(c.newQueue(table{"x-message-ttl": 0, "x-dead-letter-exchange": out.name}), "", nil)
	full := out.bind(c.newQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"}), "full", nil).put("blocker")
	small := out.bind(c.newQueue(table{"x-max-length-bytes": 4, "x-overflow": "reject-publish"}), "small", nil)
	in.put("full", "a b")
	in.put("small", "oversized c")
	small.awaitAndDrain("c")
	full.take("blocker a b")
	c.broker.shell(t).ok("queues", "show", q.name).shows("held, since one is larger than")
}

func TestDeadLetterWaitsForARouteIfItsStrategySaysSo(t *testing.T) {
	t.Parallel()
	c := startBroker(t).confirming(t)
	dead := &queue{c, c.queueName()}
	q := c.newQueue(deadLetteringTo(dead.name, table{"x-message-ttl": 0, "x-dead-letter-strategy": "at-least-once"})).put("a b")
	c.broker.awaitLine(t, q.name, "holding dead letters", "nowhere")
	must(t, c.declareQueue(dead.name, queueFlags{}, nil))
	dead.awaitAndDrain("a b")
}
