package queues

import (
	"bytes"
	"strconv"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func recoverDeliveries(c *harness.Client, requeue bool) error {
	return c.Recover(requeue) //nolint:staticcheck // deprecated in the library, but programs still send it
}

func TestQueueDeliversTheMessageAsPublished(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("topic")
	q := e.BoundQueue("#")
	e.Route(e.Name, "some.key", harness.FullMessage(), harness.FullMessage())
	for _, d := range append(q.Take("full"), q.Subscribe(q).Expect("full")...) {
		harness.ExpectEqual(t, "message", harness.AsPublished(d), harness.FullMessage())
		harness.ExpectOrigin(t, d, e.Name, "some.key")
	}
}

func TestQueueCarriesBodiesOfAnySize(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	for _, size := range []int{0, 1, 64*harness.KiB - 1, 64 * harness.KiB, harness.MiB + 1} {
		body := harness.Noise(size)
		got, _, err := q.PutMessages(message{Body: body}).Get(q.Name, false)
		must(t, err)
		must(t, got.Reject(true))
		s := q.SubscribeWith(q.Name, harness.ConsumeFlags{NoAck: true}, nil)
		if !bytes.Equal(got.Body, body) || !bytes.Equal(s.Next().Body, body) {
			t.Fatalf("a body of %d bytes was changed", size)
		}
		s.Unsubscribe()
	}
}

func TestGetReportsWhatIsLeftAndSharesTagsWithConsumers(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).Prefetch(1).NewQueue(nil).Put("a b c")
	for i, d := range q.Take("a b") { // prefetch does not hold back a get
		harness.ExpectEqual(t, "tag and count", []any{d.DeliveryTag, d.MessageCount}, []any{uint64(i + 1), uint32(2 - i)})
	}
	harness.ExpectEqual(t, "tag", q.Subscribe(q).Expect("c")[0].DeliveryTag, uint64(3))
	q.Drain("")
}

func TestConsumersTakeTurns(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	consumers := []*harness.Subscription{q.Subscribe(q), q.Subscribe(q), q.NewConnection().Subscribe(q)}
	q.Put("1 2 3 4 5 6 7 8 9")
	for i, bodies := range []string{"1 4 7", "2 5 8", "3 6 9"} {
		consumers[i].Expect(bodies)
	}
}

func TestFullConsumerIsPassedOver(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	slow, fast := q.NewChannel().Prefetch(1).Subscribe(q), q.NewConnection().Subscribe(q)
	q.Put("a b c d")
	slow.Expect("a")
	fast.Expect("b c d")
}

func TestCompetingConsumersGetEachMessageOnceAndInOrder(t *testing.T) {
	t.Parallel()
	const total, workers = 2000, 4
	q := harness.AnyClient(t).NewQueue(nil)
	handled := make(chan amqp091.Delivery, 2*total)
	for range workers {
		s := q.NewConnection().Prefetch(10).Subscribe(q)
		go func() {
			for d := range s.Deliveries {
				_ = d.Ack(false) // a lost ack shows as a stall
				handled <- d
			}
		}()
	}
	messages := make([]message, total)
	for i := range messages {
		messages[i] = harness.Persistent(strconv.Itoa(i + 1))
	}
	q.PutMessages(messages...)

	seen, latest := map[int]bool{}, map[string]int{}
	for range total {
		d := testenv.Receive(t, "a delivery", handled)
		number, err := strconv.Atoi(harness.Label(d))
		must(t, err)
		if seen[number] || number < latest[d.ConsumerTag] {
			t.Fatalf("message %d came twice, or after message %d", number, latest[d.ConsumerTag])
		}
		seen[number], latest[d.ConsumerTag] = true, number
	}
	harness.ExpectEqual(t, "consumers served", len(latest), workers)
	q.Drain("")
}

func TestRequeuedMessagesKeepTheirPlace(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b c d e f")
	held := q.Take("a b c d")
	must(t, held[3].Reject(true))
	must(t, held[1].Ack(false))
	must(t, held[0].Nack(false, true))
	must(t, held[2].Reject(true))
	q.Drain("a* c* d* e f")
}

func TestMultipleSettlesEverythingUpToItsTag(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, test := range map[string]struct {
		settle       func(c *harness.Client) error
		first, other string
	}{
		"ack":            {func(c *harness.Client) error { return c.Ack(3, true) }, "c*", "y*"},
		"ack of tag 0":   {func(c *harness.Client) error { return c.Ack(0, true) }, "", ""},
		"nack":           {func(c *harness.Client) error { return c.Nack(3, true, false) }, "c*", "y*"},
		"nack of tag 0":  {func(c *harness.Client) error { return c.Nack(0, true, false) }, "", ""},
		"nack, requeued": {func(c *harness.Client) error { return c.Nack(3, true, true) }, "a* b* c*", "x* y*"},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			c := b.Confirming(t)
			first, other, taker := c.NewQueue(nil).Put("a b c"), c.NewQueue(nil).Put("x y"), c.NewChannel()
			first.On(taker).Take("a")
			other.On(taker).Take("x")
			first.On(taker).Take("b c")
			other.On(taker).Take("y")
			must(t, test.settle(taker))
			must(t, recoverDeliveries(taker, true))
			first.On(taker).Drain(test.first)
			other.On(taker).Drain(test.other)
		})
	}
}

func TestSettlingTwiceClosesTheChannelAndRequeuesTheRest(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b")
	s := q.NewChannel().Subscribe(q)
	d := s.Expect("a b")[0]
	must(t, d.Ack(false))
	must(t, d.Reject(true))
	s.ExpectClosed(amqp091.PreconditionFailed, "delivery tag 1")
	q.AwaitAndDrain("b*")
}

func TestUnacknowledgedMessagesReturnWhenTheirChannelEnds(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, leave := range harness.WaysToLeave {
		harness.Parallel(t, name, func(t *testing.T) {
			q := b.Confirming(t).NewQueue(nil).Put("a b c d")
			c := q.NewConnection().Prefetch(2)
			q.On(c).Take("a")
			s := c.Subscribe(q)
			s.Expect("b c")
			leave(s)
			q.AwaitAndDrain("a* b* c* d")
		})
	}
}

func TestWaitingConsumerGetsWhatAnotherLeft(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b")
	first := q.NewConnection().Subscribe(q)
	first.Expect("a b")
	second := q.Subscribe(q)
	must(t, first.Socket.Close())
	second.Expect("a* b*")
}

func TestCancelLeavesDeliveriesToBeSettled(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b")
	s := q.Subscribe(q)
	held := s.Expect("a b")
	s.Unsubscribe()
	q.Put("c").Drain("c")
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	q.Drain("b*")
}

func TestNoAckMessagesDoNotReturn(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b c")
	s := q.NewChannel().Prefetch(1).SubscribeWith(q.Name, harness.ConsumeFlags{NoAck: true}, nil)
	s.Expect("a b c")
	must(t, s.Close())
	q.AwaitConsumers(0)
	q.Drain("")
}

func TestRecoverRedeliversUnderNewTags(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b c")
	s := q.Prefetch(2).Subscribe(q)
	s.Expect("a b")
	must(t, recoverDeliveries(s.Client, true))
	harness.ExpectEqual(t, "tag", s.Expect("a* b*")[0].DeliveryTag, uint64(3))
	must(t, s.Ack(1, false))
	s.ExpectClosed(amqp091.PreconditionFailed, "delivery tag 1")
}

func TestRecoverWithoutRequeueIsNotImplemented(t *testing.T) {
	t.Parallel()
	harness.ExpectError(t, recoverDeliveries(harness.AnyClient(t), false), amqp091.NotImplemented, "requeue")
}
