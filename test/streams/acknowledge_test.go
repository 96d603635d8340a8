package streams

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

func TestPrefetchLimitsUnacknowledgedDeliveries(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(20)
	c := b.Connect(t).Prefetch(3).ConsumeStream(s, "", nil)
	first, second, third := c.Expect(1), c.Expect(2), c.Expect(3)

	must(t, second.Ack(false))
	c.Expect(4)
	must(t, first.Reject(false))
	c.Expect(5)
	must(t, third.Nack(false, false))
	must(t, c.Expect(6).Ack(true))
	c.Expect(7, 8, 9)
	c.ExpectDeliveryCount(9)
}

func TestPrefetchIsPerConsumer(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(20)
	c := b.Connect(t).Prefetch(3)
	c.ConsumeStream(s, "", nil).Expect(1, 2, 3)
	c.ConsumeStream(s, "", nil).Expect(1, 2, 3)
	c.ExpectDeliveryCount(6)
}

func TestGlobalPrefetchIsSharedByTheChannel(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	one, two := b.NewStream(t, nil), b.NewStream(t, nil)
	one.Publish(3)
	two.Publish(20)
	c := b.Connect(t)
	must(t, c.Qos(5, 0, true))
	held := c.ConsumeStream(one, "", nil).Expect(1, 2, 3)
	waiting := c.ConsumeStream(two, "", nil)
	waiting.Expect(1, 2)
	c.ExpectDeliveryCount(5)

	// What one consumer frees, the other can use.
	must(t, held.Ack(true))
	waiting.Expect(3, 4, 5)
	c.ExpectDeliveryCount(8)

	must(t, c.Qos(7, 0, true))
	waiting.Expect(6, 7)
	c.ExpectDeliveryCount(10)
	c.NewChannel().ConsumeStream(two, "", nil).ExpectRange(1, 20)
}

func TestPrefetchZeroIsNoLimit(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(2000)
	b.Connect(t).Prefetch(1).Prefetch(0).ConsumeStream(s, "", nil).ExpectRest(1)
}

func TestNoAckIgnoresPrefetch(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(50)
	c := b.Connect(t).Prefetch(1)
	must(t, c.Qos(1, 0, true))
	c.ConsumeNoAck(s, "").ExpectRest(1)
}

func TestRequeuedMessageGoesAgainToTheSameConsumerOnly(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for _, test := range []struct {
		name    string
		requeue func(*harness.Consumer) error
		again   []int
	}{
		{"reject", func(c *harness.Consumer) error { return c.Reject(2, true) }, []int{2}},
		{"nack", func(c *harness.Consumer) error { return c.Nack(2, false, true) }, []int{2}},
		{"nack multiple", func(c *harness.Consumer) error { return c.Nack(2, true, true) }, []int{1, 2}},
		{"recover", func(c *harness.Consumer) error { return c.Recover(true) }, []int{1, 2, 3}}, //nolint:staticcheck // old programs still call it
		{"reject without requeue", func(c *harness.Consumer) error { return c.Reject(2, false) }, nil},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			s := b.NewStream(t, nil)
			s.Publish(3)
			c, bystander := s.Consume("", nil), s.Consume("", nil)
			c.Expect(1, 2, 3)
			must(t, test.requeue(c))
			for _, number := range test.again {
				if d := c.Expect(number); !d.Redelivered || d.DeliveryTag <= 3 {
					t.Errorf("message %d came again with redelivered %v and tag %d", number, d.Redelivered, d.DeliveryTag)
				}
			}
			if c.ExpectNoMore().Redelivered {
				t.Error("a new message is marked redelivered")
			}
			bystander.ExpectRest(1)
		})
	}
}

func TestRequeuedMessageComesBeforeNewOnes(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(3)
	c := b.Connect(t).Prefetch(1).ConsumeStream(s, "", nil)
	for range 3 {
		must(t, c.Expect(1).Reject(true))
	}
	c.Acknowledge(c.Expect(1))
	c.Expect(2)
}

func TestRequeueFindsTheRightConsumerOfAChannel(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.SendHeaders(valued("odd"), valued("even"), valued("odd"), valued("even"))
	c := b.Connect(t)
	odd, even := c.ConsumeStream(s, "", filtered("odd")), c.ConsumeStream(s, "", filtered("even"))
	odd.Expect(1, 3)
	even.Expect(2, 4)
	must(t, c.Nack(4, true, true))
	odd.Expect(1, 3)
	even.Expect(2, 4)
	c.ExpectDeliveryCount(8)
}

func TestCancelStopsDeliveries(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	c := s.Consume("reader", nil)
	held := c.ExpectNoMore()
	must(t, c.Cancel("reader", false))
	must(t, c.Cancel("never-existed", false))
	s.AwaitConsumers(0)

	s.Publish(1)
	must(t, held.Reject(true))
	c.ExpectDeliveryCount(1)
}

func TestGetIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(1)
	c := b.Connect(t)
	_, _, err := c.Get(s.Name, false)
	c.ExpectRefusal(err, "basic.get", "consume")
}

func TestUnknownDeliveryTagClosesTheChannel(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for name, settle := range map[string]func(*harness.Consumer) error{
		"ack":            func(c *harness.Consumer) error { return c.Ack(99, false) },
		"ack multiple":   func(c *harness.Consumer) error { return c.Ack(99, true) },
		"nack":           func(c *harness.Consumer) error { return c.Nack(99, false, true) },
		"reject":         func(c *harness.Consumer) error { return c.Reject(99, false) },
		"ack of tag 0":   func(c *harness.Consumer) error { return c.Ack(0, false) },
		"the same twice": func(c *harness.Consumer) error { must(c.T, c.Ack(2, false)); return c.Ack(2, false) },
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			s := b.NewStream(t, nil)
			s.Publish(3)
			c := s.Consume("reader", nil)
			c.Expect(1, 2, 3)
			must(t, settle(c))
			c.ExpectClosed(amqp091.PreconditionFailed, "unknown delivery tag")
			c.RoundTrip()
			s.ExpectResume("reader", 1)
		})
	}
}

func TestNoAckDeliveryCannotBeAcknowledged(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	c := b.Connect(t).ConsumeNoAck(b.NewStream(t, nil), "")
	must(t, c.ExpectNoMore().Ack(false))
	c.ExpectClosed(amqp091.PreconditionFailed, "unknown delivery tag")
}
