package test

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

const (
	dedupIDKey  = "x-producer-id"
	dedupSeqKey = "x-producer-seq"
)

// dedupMessages makes a message for each sequence number, which is also its message-id.
func dedupMessages(producer string, sequences ...int) (messages []message) {
	for _, sequence := range sequences {
		messages = append(messages, message{
			MessageId: strconv.Itoa(sequence), DeliveryMode: amqp091.Persistent, Body: noise(kib),
			Headers: table{dedupIDKey: producer, dedupSeqKey: sequence},
		})
	}
	return messages
}

// expectDeduplicated checks the message-ids of all that a stream holds.
func (s *stream) expectDeduplicated(want string) {
	s.t.Helper()
	var got []string
	for d := range s.consume("", table{offsetKey: "first", stopAtEndKey: true}).deliveries {
		got = append(got, d.MessageId)
	}
	expectEqual(s.t, "the stream's messages", strings.Join(got, " "), want)
}

func TestRepeatsAreConfirmedAndNotStored(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, nil)
		s.client().route("", s.name, dedupMessages("a", 0, 1, 1, 5, 3, 6)...)
		s.client().route("", s.name, message{MessageId: "plain"}, dedupMessages("b", 2)[0], message{MessageId: "plain"}, dedupMessages("a", 6)[0])
		restart()
		s.client().route("", s.name, dedupMessages("a", 5, 6, 7)...)
		s.client().route("", s.name, dedupMessages("b", 2, 3)...)
		s.expectDeduplicated("0 1 5 6 plain 2 plain 7 3")

		s.purge()
		restart()
		unconfirmed := b.connect(t)
		for _, m := range dedupMessages("a", 7, 8, 8) {
			must(t, unconfirmed.Publish("", s.name, false, false, m))
		}
		unconfirmed.roundTrip()
		s.expectDeduplicated("8")
	})
}

func TestRepeatsAreKnownAfterRetention(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, withSmallSegments(table{"x-max-length": 1}))
	s.client().route("", s.name, dedupMessages("early", 1)...)
	s.publishSized(4*perSmallSegment, kib)
	b.killAndRestart()
	held := s.inspect().Messages
	s.client().route("", s.name, dedupMessages("early", 1)...)
	s.expectCount(held)
}

func TestTheLongestSilentProducerIsForgotten(t *testing.T) {
	t.Parallel()
	s := startBroker(t, "RUNNEL_STREAMS_MAX_PRODUCERS=2").newStream(t, nil)
	for i, producer := range []string{"a", "b", "c"} {
		s.client().route("", s.name, dedupMessages(producer, i)...)
	}
	s.client().route("", s.name, dedupMessages("c", 2)[0], dedupMessages("b", 1)[0], dedupMessages("a", 0)[0])
	s.expectDeduplicated("0 1 2 0")
}

func TestEachStreamOfAFanoutDeduplicatesByItself(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	c := b.confirming(t)
	fanout, early, late := c.newExchange("fanout"), b.newStream(t, nil), b.newStream(t, nil)
	classic := fanout.boundQueue("")
	must(t, c.QueueBind(early.name, "", fanout.name, false, nil))
	c.route(fanout.name, "", dedupMessages("p", 1, 2)...)
	must(t, c.QueueBind(late.name, "", fanout.name, false, nil))
	c.route(fanout.name, "", dedupMessages("p", 2, 3)...)
	early.expectDeduplicated("1 2 3")
	late.expectDeduplicated("2 3")
	expectEqual(t, "messages in the classic queue", classic.counts().Messages, 4)
}

func TestBadProducerHeadersAreRefusedByStreamsOnly(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s, classic := b.newStream(t, nil), b.confirming(t).newQueue(nil)
	for _, test := range []struct {
		headers table
		want    string
	}{
		{table{dedupIDKey: "p"}, "x-producer-seq is missing"},
		{table{dedupSeqKey: 1}, "x-producer-id is missing"},
		{table{dedupIDKey: "", dedupSeqKey: 1}, "x-producer-id .* 1 to 255 bytes"},
		{table{dedupIDKey: strings.Repeat("p", 256), dedupSeqKey: 1}, "x-producer-id .* 1 to 255 bytes"},
		{table{dedupIDKey: 7, dedupSeqKey: 1}, "x-producer-id is 7"},
		{table{dedupIDKey: "p", dedupSeqKey: -1}, "x-producer-seq is -1"},
		{table{dedupIDKey: "p", dedupSeqKey: 1.5}, "x-producer-seq is 1.5"},
		{table{dedupIDKey: "p", dedupSeqKey: "one"}, "x-producer-seq .* whole number"},
		{table{dedupIDKey: "p", dedupSeqKey: int64(math.MaxInt64)}, "x-producer-seq .* whole number"},
	} {
		c := b.connect(t)
		must(t, c.Publish("", s.name, false, false, message{Headers: test.headers}))
		c.expectClosed(amqp091.PreconditionFailed, test.want)
		classic.putMessages(message{Headers: test.headers})
	}
	for i, sequence := range []any{int8(1), "2", 3.0, int64(math.MaxInt64 - 1)} {
		m := message{MessageId: strconv.Itoa(i), Headers: table{dedupIDKey: []byte("p"), dedupSeqKey: sequence}}
		s.client().route("", s.name, m, m)
	}
	s.expectDeduplicated("0 1 2 3")
}

func (c *client) dedupOffer(key string, m message) (acked bool) {
	c.t.Helper()
	confirm, err := c.PublishWithDeferredConfirm("", key, true, false, m)
	must(c.t, err)
	return c.awaitConfirm(confirm)
}

func TestLaterMessagesWaitForTheResendOfAReturnedOrNackedOne(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	full := b.confirming(t).newQueue(table{"x-max-length": 0, "x-overflow": "reject-publish"})
	for name, failing := range map[string]string{"returned": "nowhere", "nacked": full.name} {
		parallel(t, name, func(t *testing.T) {
			s, c := b.newStream(t, nil), b.confirming(t)
			expect := func(producer string, sequence int, want bool) {
				t.Helper()
				if acked := c.dedupOffer(s.name, dedupMessages(producer, sequence)[0]); acked != want {
					t.Fatalf("message %d of %s: acked is %v", sequence, producer, acked)
				}
			}
			expect("p", 10, true)
			c.dedupOffer(failing, dedupMessages("p", 20)[0])
			expect("p", 30, false)
			expect("other", 31, true)
			expect("p", 10, true)
			expect("p", 20, true)
			expect("p", 40, false) // 30 is still owed
			expect("p", 30, true)
			expect("p", 40, true)
			expect("p", 50, true)

			c.dedupOffer(failing, dedupMessages("p", 60)[0])
			c = b.confirming(t)
			expect("p", 70, true)
			s.expectDeduplicated("10 31 20 30 40 50 70")
		})
	}
}

func TestTransactionsDeduplicateAndKeepAProducerInOrder(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s, c := b.newStream(t, nil), b.connect(t)
	must(t, c.Tx())
	publish := func(key string, sequences ...int) {
		for _, m := range dedupMessages("p", sequences...) {
			must(t, c.Publish("", key, true, false, m))
		}
	}
	publish(s.name, 1, 2, 9)
	must(t, c.TxRollback())
	publish(s.name, 1, 2, 2)
	publish("nowhere", 3)
	must(t, c.TxCommit())
	publish(s.name, 4)
	expectError(t, c.TxCommit(), amqp091.PreconditionFailed, "resend")
	s.expectDeduplicated("1 2")
}

func TestDeadLettersAreNotTakenForRepeats(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	q := b.confirming(t).newQueue(table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.name})
	held := q.putMessages(dedupMessages("p", 1, 2)...).subscribe(q)
	first, second := held.next(), held.next()
	for i, d := range []amqp091.Delivery{second, first} {
		must(t, d.Reject(false))
		eventually(t, "the dead letter", func() bool { return s.inspect().Messages == i+1 })
	}
	s.expectDeduplicated("2 1")
}
