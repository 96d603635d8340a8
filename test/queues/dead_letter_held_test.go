package queues

import (
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestRetryWithTheHeadersOfADeadLetterIsNoLoop(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	work := c.NewQueue(nil)
	second := c.NewQueue(harness.DeadLetteringTo(work.Name, table{"x-message-ttl": 1}))
	first := c.NewQueue(harness.DeadLetteringTo(second.Name, table{"x-message-ttl": 1}))
	var headers table
	for range 4 {
		first.PutMessages(harness.WithHeaders("a", headers))
		headers = work.AwaitAndDrain("a")[0].Headers
	}
}

func TestDeadLetterKeyReplacesCCForLaterDeathsToo(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	e := c.NewExchange("direct")
	copied, back := e.BoundQueue("copy"), e.BoundQueue()
	wait := c.NewQueue(table{"x-message-ttl": 1, "x-dead-letter-exchange": e.Name})
	e.Bind(back, wait.Name, nil)
	work := e.Bind(c.NewQueue(harness.DeadLetteringTo(wait.Name, nil)), "work", nil)
	c.Route(e.Name, "work", harness.WithHeaders("a", table{"CC": []any{"copy"}}))
	work.Discard("a")
	back.AwaitAndDrain("a")
	copied.Drain("a")
}

func TestClientsNeitherSeeNorSendTheTrailOfADeadLetter(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	c := b.Confirming(t)
	second, _ := c.NewDeadLettering(nil)
	first := c.NewQueue(harness.DeadLetteringTo(second.Name, table{"x-message-ttl": 0})).Put("a")
	want := death(first, "expired", 1)
	expectDeathSummary(t, second.AwaitAndDrain("a")[0], want, want, nil)

	must(t, c.Publish("", first.Name, false, false, harness.WithHeaders("a", table{"x-runnel-trail": table{}})))
	c.ExpectClosed(406, "x-runnel-trail", "reserved")
}

func TestDeadLetterTooLargeForItsHistoryLosesItsExpiration(t *testing.T) {
	t.Parallel()
	q, dead := harness.StartBroker(t).Confirming(t).NewDeadLettering(nil)
	m := harness.WithHeaders("a", table{"filler": strings.Repeat("x", 127*harness.KiB-64)})
	m.Expiration = "0"
	q.PutMessages(m)
	harness.ExpectEqual(t, "the expiration", dead.AwaitAndDrain("a")[0].Expiration, "")
}

func TestDroppedDeadLettersAreCountedAndLogged(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	c := b.Confirming(t)
	looping := c.NewQueue(table{"x-message-ttl": 0, "x-dead-letter-exchange": ""}).Put("a b c")
	unroutable := c.NewQueue(harness.DeadLetteringTo("missing", table{"x-message-ttl": 0})).Put("a")
	b.AwaitLine(t, looping.Name, "would loop")
	b.AwaitLine(t, unroutable.Name, "routes them nowhere")
	eventually(t, "the counts", func() bool {
		return harness.PrintedJSON[struct {
			Totals struct {
				Looped int `json:"looped_dead_letters"`
			}
		}](b.Shell(t).Ok("status", "--json")).Totals.Looped == 3
	})
	b.Shell(t).Ok("status").Shows("3 dead letters dropped as a loop", "1 dead letter dropped with no route")
}

// holdDeadLetters leaves "a b" dead in q, and its target full with "blocker".
func holdDeadLetters(c *harness.Client, args table) (q, dead *harness.Queue) {
	c.T.Helper()
	dead = c.NewQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"}).Put("blocker")
	q = c.NewQueue(harness.DeadLetteringTo(dead.Name, args)).Put("a b")
	q.Discard("a b")
	c.Broker.AwaitLine(c.T, q.Name, "holding dead letters")
	return q, dead
}

func TestHeldDeadLettersAreShownAndKeepAQueueFromCountingAsEmpty(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	q, dead := holdDeadLetters(b.Confirming(t), nil)
	q.RoundTrip()
	b.Shell(t).Ok("queues", "show", q.Name).Shows(`Dead letters 2 held, since queue '` + dead.Name + `' is full`)
	b.Shell(t).Ok("status").Shows(`Dead letters 2 not yet sent`)
	_, err := q.NewChannel().QueueDelete(q.Name, false, true, false)
	harness.ExpectError(t, err, 406, "not empty", "2 dead letters")
}

func TestHeldDeadLettersOutliveTheirQueue(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		args table
		end  func(q *harness.Queue)
	}{
		"delete": {nil, func(q *harness.Queue) { q.Put("dropped").Remove() }},
		"expiry": {table{"x-expires": 2000}, func(q *harness.Queue) { q.Broker.AwaitLine(q.T, q.Name, "deleted queue keeps") }},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
				q, dead := holdDeadLetters(b.Confirming(t), test.args)
				test.end(q)
				q.ExpectNoQueue(q.Name)
				must(t, q.DeclareQueue(q.Name, harness.QueueFlags{}, nil))
				q.Put("namesake")
				restart()
				dead = dead.Reconnected()
				dead.SubscribeWith(dead.Name, harness.ConsumeFlags{NoAck: true}, nil).Expect("blocker a b")
				q.Reconnected().Drain("namesake")
			})
		})
	}
}

func TestDeadLettersPassThoseThatAreHeld(t *testing.T) {
	t.Parallel()
	c := harness.StartBroker(t).Confirming(t)
	in, out := c.NewExchange("fanout"), c.NewExchange("direct")
	q := in.Bind(c.NewQueue(table{"x-message-ttl": 0, "x-dead-letter-exchange": out.Name}), "", nil)
	full := out.Bind(c.NewQueue(table{"x-max-length": 1, "x-overflow": "reject-publish"}), "full", nil).Put("blocker")
	small := out.Bind(c.NewQueue(table{"x-max-length-bytes": 4, "x-overflow": "reject-publish"}), "small", nil)
	in.Put("full", "a b")
	in.Put("small", "oversized c")
	small.AwaitAndDrain("c")
	full.Take("blocker a b")
	// The reason changes when the round ends, which is after its last letter has arrived.
	testenv.Eventually(t, "the letter that is still held", func() bool {
		return strings.Contains(c.Broker.Shell(t).Ok("queues", "show", q.Name).Text, "held, since one is larger than")
	})
}

func TestDeadLetterWaitsForARouteIfItsStrategySaysSo(t *testing.T) {
	t.Parallel()
	c := harness.StartBroker(t).Confirming(t)
	dead := &harness.Queue{Client: c, Name: c.QueueName()}
	q := c.NewQueue(harness.DeadLetteringTo(dead.Name, table{"x-message-ttl": 0, "x-dead-letter-strategy": "at-least-once"})).Put("a b")
	c.Broker.AwaitLine(t, q.Name, "holding dead letters", "nowhere")
	must(t, c.DeclareQueue(dead.Name, harness.QueueFlags{}, nil))
	dead.AwaitAndDrain("a b")
}
