package streams

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

func TestDeclareReportsNameAndCounts(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.Publish(3)
	s.Consume("", nil).ExpectRange(1, 3)

	want := amqp091.Queue{Name: s.Name, Messages: 3, Consumers: 1}
	got, err := s.Client().QueueDeclare(s.Name, true, false, false, false, harness.StreamArgs(nil))
	must(t, err)
	if got != want {
		t.Errorf("declaring again gave %+v, want %+v", got, want)
	}
	if got := s.Inspect(); got != want {
		t.Errorf("a passive declare gave %+v, want %+v", got, want)
	}
}

func TestDeclareRefusesAStreamThatWouldNotLast(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for _, test := range []struct {
		name, mention                  string
		durable, autoDelete, exclusive bool
	}{
		{name: "non-durable", mention: "durable"},
		{name: "auto-delete", mention: "auto.delete", durable: true, autoDelete: true},
		{name: "exclusive", mention: "exclusive", durable: true, exclusive: true},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			c := b.Connect(t)
			_, err := c.QueueDeclare(test.name, test.durable, test.autoDelete, test.exclusive, false, harness.StreamArgs(nil))
			c.ExpectRefusal(err, test.mention)
			c.ExpectNoQueue(test.name)
		})
	}
}

func TestDeclareRefusalNamesArgumentValueAndWhatIsAccepted(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	const (
		leaveOut = `left out`
		anAge    = `Y.*M.*D.*h.*m.*s`
		aNumber  = `number|integer`
	)
	for _, test := range []struct {
		argument        string
		value           any
		shown, accepted string
	}{
		{"x-dead-letter-exchange", "graveyard", "graveyard", leaveOut},
		{"x-dead-letter-routing-key", "lost", "lost", leaveOut},
		{"x-expires", 61000, "61000", leaveOut},
		{"x-overflow", "reject-publish", "reject-publish", leaveOut},
		{"x-delivery-limit", 17, "17", leaveOut},
		{"x-max-priority", 9, "9", leaveOut},
		{"x-max-age", "5 weeks", "5 weeks", anAge},
		{"x-max-age", "7d", "7d", anAge},
		{"x-max-age", "-1h", "-1h", anAge},
		{"x-max-age", 3600, "3600", anAge},
		{"x-max-length", -5, "-5", aNumber},
		{"x-max-length", "many", "many", aNumber},
		{"x-max-length", 2.5, "2.5", aNumber},
		{"x-max-length-bytes", -7, "-7", aNumber},
		{"x-max-length-bytes", true, "true", aNumber},
		{"x-stream-max-segment-size-bytes", -9, "-9", aNumber},
		{"x-stream-max-segment-size-bytes", "big", "big", aNumber},
		{"x-queue-type", "river", "river", "stream"},
	} {
		harness.Parallel(t, test.argument+"="+test.shown, func(t *testing.T) {
			c := b.Connect(t)
			err := c.DeclareStream("refused", table{test.argument: test.value})
			c.ExpectRefusal(err, test.argument, regexp.QuoteMeta(test.shown), test.accepted)
			c.ExpectNoQueue("refused")
		})
	}
}

func TestRefusalOfALongValueStillSaysWhatIsAccepted(t *testing.T) {
	t.Parallel()
	c := harness.StartBroker(t).Connect(t)
	// A reply text holds 255 bytes, so it is the value that has to give way.
	err := c.DeclareStream(strings.Repeat("n", 255), table{"x-max-age": strings.Repeat("long", 500)})
	c.ExpectRefusal(err, "x-max-age", "longlong", `Y.*M.*D.*h.*m.*s`)
}

func TestPassiveDeclareCreatesAndComparesNothing(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	c := b.Connect(t)
	c.ExpectNoQueue("missing")
	c.ExpectNoQueue("missing")

	s := b.NewStream(t, table{"x-max-age": "1h"})
	_, err := c.QueueDeclarePassive(s.Name, false, true, true, false, table{"x-max-age": "2h"})
	must(t, err)
}

func TestRedeclareMustBeEquivalent(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		args := harness.WithSmallSegments(table{"x-max-age": "1h", "x-max-length": int32(1000), "x-max-length-bytes": harness.MiB})
		s := b.NewStream(t, args)
		s.Publish(2)
		check := func() {
			must(t, b.Connect(t).DeclareStream(s.Name, args))
			// Libraries differ in how wide they send the same number.
			must(t, b.Connect(t).DeclareStream(s.Name, harness.With(args, "x-max-length", int64(1000))))
			for argument, other := range (table{
				"x-max-age": "2h", "x-max-length": 2000, "x-max-length-bytes": 2 * harness.MiB,
				"x-stream-max-segment-size-bytes": 2 * harness.SmallSegmentBytes,
			}) {
				c := b.Connect(t)
				c.ExpectRefusal(c.DeclareStream(s.Name, harness.With(args, argument, other)), argument)
				c = b.Connect(t)
				c.ExpectRefusal(c.DeclareStream(s.Name, harness.Without(args, argument)), argument)
			}
			c := b.Connect(t)
			_, err := c.QueueDeclare(s.Name, false, false, false, false, harness.StreamArgs(args))
			c.ExpectRefusal(err, "durable")
			s.ExpectCount(2)
		}
		check()
		restart()
		check()
	})
}

func TestRedeclareCannotChangeTheQueueType(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.Connect(t)
	c.ExpectRefusal(c.DeclareStream(s.Name, table{"x-queue-type": "classic"}), "x-queue-type", "classic", "stream")
}

func TestAnyNameCanBeAStream(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	var streams []*harness.Stream
	for _, name := range []string{"../up", "a/b", ".", "with space", "Case", "case", "mätare-温度", strings.Repeat("n", 255)} {
		s := b.DeclareStream(t, name, nil)
		s.Publish(len(streams) + 1)
		streams = append(streams, s)
	}
	b.Restart()
	for _, s := range streams {
		s.Consume("", nil).ExpectRest(1)
	}
}

func TestNoWaitMethodsGetNoReply(t *testing.T) {
	t.Parallel()
	c := harness.StartBroker(t).Connect(t)
	const noWait = true
	_, err := c.QueueDeclare("quiet", true, false, false, noWait, harness.StreamArgs(nil))
	must(t, err)
	_, err = c.QueuePurge("quiet", noWait)
	must(t, err)
	_, err = c.Consume("quiet", "reader", false, false, false, noWait, nil)
	must(t, err)
	// A stray reply would be taken for the answer to this, and fail it.
	queue, err := c.QueueDeclarePassive("quiet", true, false, false, false, nil)
	must(t, err)
	if queue.Consumers != 1 {
		t.Fatalf("got %d consumers, want 1", queue.Consumers)
	}
	must(t, c.Cancel("reader", noWait))
	_, err = c.QueueDelete("quiet", true, false, noWait)
	must(t, err)
	must(t, c.Qos(1, 0, false))
	c.ExpectNoQueue("quiet")
}
