package test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

func TestDeclareReportsNameAndCounts(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.publish(3)
	s.consume("", nil).expectRange(1, 3)

	want := amqp091.Queue{Name: s.name, Messages: 3, Consumers: 1}
	got, err := s.client().QueueDeclare(s.name, true, false, false, false, streamArgs(nil))
	must(t, err)
	if got != want {
		t.Errorf("declaring again gave %+v, want %+v", got, want)
	}
	if got := s.inspect(); got != want {
		t.Errorf("a passive declare gave %+v, want %+v", got, want)
	}
}

func TestDeclareRefusesAStreamThatWouldNotLast(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for _, test := range []struct {
		name, mention                  string
		durable, autoDelete, exclusive bool
	}{
		{name: "non-durable", mention: "durable"},
		{name: "auto-delete", mention: "auto.delete", durable: true, autoDelete: true},
		{name: "exclusive", mention: "exclusive", durable: true, exclusive: true},
	} {
		parallel(t, test.name, func(t *testing.T) {
			c := b.connect(t)
			_, err := c.QueueDeclare(test.name, test.durable, test.autoDelete, test.exclusive, false, streamArgs(nil))
			c.expectRefusal(err, test.mention)
			c.expectNoQueue(test.name)
		})
	}
}

func TestDeclareRefusalNamesArgumentValueAndWhatIsAccepted(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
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
		parallel(t, test.argument+"="+test.shown, func(t *testing.T) {
			c := b.connect(t)
			err := c.declare("refused", table{test.argument: test.value})
			c.expectRefusal(err, test.argument, regexp.QuoteMeta(test.shown), test.accepted)
			c.expectNoQueue("refused")
		})
	}
}

func TestRefusalOfALongValueStillSaysWhatIsAccepted(t *testing.T) {
	t.Parallel()
	c := startBroker(t).connect(t)
	// A reply text holds 255 bytes, so it is the value that has to give way.
	err := c.declare(strings.Repeat("n", 255), table{"x-max-age": strings.Repeat("long", 500)})
	c.expectRefusal(err, "x-max-age", "longlong", `Y.*M.*D.*h.*m.*s`)
}

func TestPassiveDeclareCreatesAndComparesNothing(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	c := b.connect(t)
	c.expectNoQueue("missing")
	c.expectNoQueue("missing")

	s := b.newStream(t, table{"x-max-age": "1h"})
	_, err := c.QueueDeclarePassive(s.name, false, true, true, false, table{"x-max-age": "2h"})
	must(t, err)
}

func TestRedeclareMustBeEquivalent(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		args := withSmallSegments(table{"x-max-age": "1h", "x-max-length": int32(1000), "x-max-length-bytes": mib})
		s := b.newStream(t, args)
		s.publish(2)
		check := func() {
			must(t, b.connect(t).declare(s.name, args))
			// Libraries differ in how wide they send the same number.
			must(t, b.connect(t).declare(s.name, with(args, "x-max-length", int64(1000))))
			for argument, other := range (table{
				"x-max-age": "2h", "x-max-length": 2000, "x-max-length-bytes": 2 * mib,
				"x-stream-max-segment-size-bytes": 2 * smallSegmentBytes,
			}) {
				c := b.connect(t)
				c.expectRefusal(c.declare(s.name, with(args, argument, other)), argument)
				c = b.connect(t)
				c.expectRefusal(c.declare(s.name, without(args, argument)), argument)
			}
			c := b.connect(t)
			_, err := c.QueueDeclare(s.name, false, false, false, false, streamArgs(args))
			c.expectRefusal(err, "durable")
			s.expectCount(2)
		}
		check()
		restart()
		check()
	})
}

func TestRedeclareCannotChangeTheQueueType(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connect(t)
	c.expectRefusal(c.declare(s.name, table{"x-queue-type": "classic"}), "x-queue-type", "classic", "stream")
}

func TestAnyNameCanBeAStream(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	var streams []*stream
	for _, name := range []string{"../up", "a/b", ".", "with space", "Case", "case", "mätare-温度", strings.Repeat("n", 255)} {
		s := b.declareStream(t, name, nil)
		s.publish(len(streams) + 1)
		streams = append(streams, s)
	}
	b.restart()
	for _, s := range streams {
		s.consume("", nil).expectRest(1)
	}
}

func TestNoWaitMethodsGetNoReply(t *testing.T) {
	t.Parallel()
	c := startBroker(t).connect(t)
	const noWait = true
	_, err := c.QueueDeclare("quiet", true, false, false, noWait, streamArgs(nil))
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
	c.expectNoQueue("quiet")
}
