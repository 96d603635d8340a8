package streams

import (
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

const (
	dedupIDKey  = "x-producer-id"
	dedupSeqKey = "x-producer-seq"
)

// dedupMessages makes a message for each sequence number, which is also its message-id.
func dedupMessages(producer string, sequences ...int) (messages []message) {
	for _, sequence := range sequences {
		messages = append(messages, message{
			MessageId: strconv.Itoa(sequence), DeliveryMode: amqp091.Persistent, Body: harness.Noise(harness.KiB),
			Headers: table{dedupIDKey: producer, dedupSeqKey: sequence},
		})
	}
	return messages
}

// expectDeduplicated checks the message-ids of all that a stream holds.
func expectDeduplicated(s *harness.Stream, want string) {
	s.T.Helper()
	var got []string
	for d := range s.Consume("", table{harness.OffsetKey: "first", stopAtEndKey: true}).Deliveries {
		got = append(got, d.MessageId)
	}
	harness.ExpectEqual(s.T, "the stream's messages", strings.Join(got, " "), want)
}

func TestRepeatsAreConfirmedAndNotStored(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, nil)
		s.Client().Route("", s.Name, dedupMessages("a", 0, 1, 1, 5, 3, 6)...)
		s.Client().Route("", s.Name, message{MessageId: "plain"}, dedupMessages("b", 2)[0], message{MessageId: "plain"}, dedupMessages("a", 6)[0])
		restart()
		s.Client().Route("", s.Name, dedupMessages("a", 5, 6, 7)...)
		s.Client().Route("", s.Name, dedupMessages("b", 2, 3)...)
		expectDeduplicated(s, "0 1 5 6 plain 2 plain 7 3")

		s.Purge()
		restart()
		unconfirmed := b.Connect(t)
		for _, m := range dedupMessages("a", 7, 8, 8) {
			must(t, unconfirmed.Publish("", s.Name, false, false, m))
		}
		unconfirmed.RoundTrip()
		expectDeduplicated(s, "8")
	})
}

func TestRepeatsAreKnownAfterRetention(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, harness.WithSmallSegments(table{"x-max-length": 1}))
	s.Client().Route("", s.Name, dedupMessages("early", 1)...)
	s.PublishSized(4*harness.PerSmallSegment, harness.KiB)
	b.KillAndRestart()
	held := s.Inspect().Messages
	s.Client().Route("", s.Name, dedupMessages("early", 1)...)
	s.ExpectCount(held)
}

func TestTheLongestSilentProducerIsForgotten(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t, "RUNNEL_STREAMS_MAX_PRODUCERS=2").NewStream(t, nil)
	for i, producer := range []string{"a", "b", "c"} {
		s.Client().Route("", s.Name, dedupMessages(producer, i)...)
	}
	s.Client().Route("", s.Name, dedupMessages("c", 2)[0], dedupMessages("b", 1)[0], dedupMessages("a", 0)[0])
	expectDeduplicated(s, "0 1 2 0")
}

func TestEachStreamOfAFanoutDeduplicatesByItself(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	c := b.Confirming(t)
	fanout, early, late := c.NewExchange("fanout"), b.NewStream(t, nil), b.NewStream(t, nil)
	classic := fanout.BoundQueue("")
	must(t, c.QueueBind(early.Name, "", fanout.Name, false, nil))
	c.Route(fanout.Name, "", dedupMessages("p", 1, 2)...)
	must(t, c.QueueBind(late.Name, "", fanout.Name, false, nil))
	c.Route(fanout.Name, "", dedupMessages("p", 2, 3)...)
	expectDeduplicated(early, "1 2 3")
	expectDeduplicated(late, "2 3")
	harness.ExpectEqual(t, "messages in the classic queue", classic.Counts().Messages, 4)
}

func TestBadProducerHeadersAreRefusedByStreamsOnly(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s, classic := b.NewStream(t, nil), b.Confirming(t).NewQueue(nil)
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
		c := b.Connect(t)
		must(t, c.Publish("", s.Name, false, false, message{Headers: test.headers}))
		c.ExpectClosed(amqp091.PreconditionFailed, test.want)
		classic.PutMessages(message{Headers: test.headers})
	}
	for i, sequence := range []any{int8(1), "2", 3.0, int64(math.MaxInt64 - 1)} {
		m := message{MessageId: strconv.Itoa(i), Headers: table{dedupIDKey: []byte("p"), dedupSeqKey: sequence}}
		s.Client().Route("", s.Name, m, m)
	}
	expectDeduplicated(s, "0 1 2 3")
}

func dedupOffer(c *harness.Client, key string, m message) (acked bool) {
	c.T.Helper()
	confirm, err := c.PublishWithDeferredConfirm("", key, true, false, m)
	must(c.T, err)
	return c.AwaitConfirm(confirm)
}

func TestLaterMessagesWaitForTheResendOfAReturnedOrNackedOne(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	full := b.Confirming(t).NewQueue(table{"x-max-length": 0, "x-overflow": "reject-publish"})
	for name, failing := range map[string]string{"returned": "nowhere", "nacked": full.Name} {
		harness.Parallel(t, name, func(t *testing.T) {
			s, c := b.NewStream(t, nil), b.Confirming(t)
			expect := func(producer string, sequence int, want bool) {
				t.Helper()
				if acked := dedupOffer(c, s.Name, dedupMessages(producer, sequence)[0]); acked != want {
					t.Fatalf("message %d of %s: acked is %v", sequence, producer, acked)
				}
			}
			expect("p", 10, true)
			dedupOffer(c, failing, dedupMessages("p", 20)[0])
			expect("p", 30, false)
			expect("other", 31, true)
			expect("p", 10, true)
			expect("p", 20, true)
			expect("p", 40, false) // 30 is still owed
			expect("p", 30, true)
			expect("p", 40, true)
			expect("p", 50, true)

			dedupOffer(c, failing, dedupMessages("p", 60)[0])
			c = b.Confirming(t)
			expect("p", 70, true)
			expectDeduplicated(s, "10 31 20 30 40 50 70")
		})
	}
}

func TestTransactionsDeduplicateAndKeepAProducerInOrder(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s, c := b.NewStream(t, nil), b.Connect(t)
	must(t, c.Tx())
	publish := func(key string, sequences ...int) {
		for _, m := range dedupMessages("p", sequences...) {
			must(t, c.Publish("", key, true, false, m))
		}
	}
	publish(s.Name, 1, 2, 9)
	must(t, c.TxRollback())
	publish(s.Name, 1, 2, 2)
	publish("nowhere", 3)
	must(t, c.TxCommit())
	publish(s.Name, 4)
	harness.ExpectError(t, c.TxCommit(), amqp091.PreconditionFailed, "resend")
	expectDeduplicated(s, "1 2")
}

func TestDeadLettersAreNotTakenForRepeats(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	q := b.Confirming(t).NewQueue(table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": s.Name})
	held := q.PutMessages(dedupMessages("p", 1, 2)...).Subscribe(q)
	first, second := held.Next(), held.Next()
	for i, d := range []amqp091.Delivery{second, first} {
		must(t, d.Reject(false))
		eventually(t, "the dead letter", func() bool { return s.Inspect().Messages == i+1 })
	}
	expectDeduplicated(s, "2 1")
}
