package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

func TestPrefetchLimitsUnacknowledgedDeliveries(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(20)
	c := b.connect(t).prefetch(3).consume(s, "", nil)
	first, second, third := c.expect(1), c.expect(2), c.expect(3)

	must(t, second.Ack(false))
	c.expect(4)
	must(t, first.Reject(false))
	c.expect(5)
	must(t, third.Nack(false, false))
	must(t, c.expect(6).Ack(true))
	c.expect(7, 8, 9)
	c.expectDeliveryCount(9)
}

func TestPrefetchIsPerConsumer(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(20)
	c := b.connect(t).prefetch(3)
	c.consume(s, "", nil).expect(1, 2, 3)
	c.consume(s, "", nil).expect(1, 2, 3)
	c.expectDeliveryCount(6)
}

func TestGlobalPrefetchIsSharedByTheChannel(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	one, two := b.newStream(t, nil), b.newStream(t, nil)
	one.publish(3)
	two.publish(20)
	c := b.connect(t)
	must(t, c.Qos(5, 0, true))
	held := c.consume(one, "", nil).expect(1, 2, 3)
	waiting := c.consume(two, "", nil)
	waiting.expect(1, 2)
	c.expectDeliveryCount(5)

	// What one consumer frees, the other can use.
	must(t, held.Ack(true))
	waiting.expect(3, 4, 5)
	c.expectDeliveryCount(8)

	must(t, c.Qos(7, 0, true))
	waiting.expect(6, 7)
	c.expectDeliveryCount(10)
	c.newChannel().consume(two, "", nil).expectRange(1, 20)
}

func TestPrefetchZeroIsNoLimit(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(2000)
	b.connect(t).prefetch(1).prefetch(0).consume(s, "", nil).expectRest(1)
}

func TestNoAckIgnoresPrefetch(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(50)
	c := b.connect(t).prefetch(1)
	must(t, c.Qos(1, 0, true))
	c.consumeNoAck(s, "").expectRest(1)
}

func TestRequeuedMessageGoesAgainToTheSameConsumerOnly(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for _, test := range []struct {
		name    string
		requeue func(*consumer) error
		again   []int
	}{
		{"reject", func(c *consumer) error { return c.Reject(2, true) }, []int{2}},
		{"nack", func(c *consumer) error { return c.Nack(2, false, true) }, []int{2}},
		{"nack multiple", func(c *consumer) error { return c.Nack(2, true, true) }, []int{1, 2}},
		{"recover", func(c *consumer) error { return c.Recover(true) }, []int{1, 2, 3}}, //nolint:staticcheck // old programs still call it
		{"reject without requeue", func(c *consumer) error { return c.Reject(2, false) }, nil},
	} {
		parallel(t, test.name, func(t *testing.T) {
			s := b.newStream(t, nil)
			s.publish(3)
			c, bystander := s.consume("", nil), s.consume("", nil)
			c.expect(1, 2, 3)
			must(t, test.requeue(c))
			for _, number := range test.again {
				if d := c.expect(number); !d.Redelivered || d.DeliveryTag <= 3 {
					t.Errorf("message %d came again with redelivered %v and tag %d", number, d.Redelivered, d.DeliveryTag)
				}
			}
			if c.expectNoMore().Redelivered {
				t.Error("a new message is marked redelivered")
			}
			bystander.expectRest(1)
		})
	}
}

func TestRequeuedMessageComesBeforeNewOnes(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(3)
	c := b.connect(t).prefetch(1).consume(s, "", nil)
	for range 3 {
		must(t, c.expect(1).Reject(true))
	}
	c.ack(c.expect(1))
	c.expect(2)
}

func TestRequeueFindsTheRightConsumerOfAChannel(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.sendHeaders(valued("odd"), valued("even"), valued("odd"), valued("even"))
	c := b.connect(t)
	odd, even := c.consume(s, "", filtered("odd")), c.consume(s, "", filtered("even"))
	odd.expect(1, 3)
	even.expect(2, 4)
	must(t, c.Nack(4, true, true))
	odd.expect(1, 3)
	even.expect(2, 4)
	c.expectDeliveryCount(8)
}

func TestCancelStopsDeliveries(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	c := s.consume("reader", nil)
	held := c.expectNoMore()
	must(t, c.Cancel("reader", false))
	must(t, c.Cancel("never-existed", false))
	s.awaitConsumers(0)

	s.publish(1)
	must(t, held.Reject(true))
	c.expectDeliveryCount(1)
}

func TestGetIsRefused(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(1)
	c := b.connect(t)
	_, _, err := c.Get(s.name, false)
	c.expectRefusal(err, "basic.get", "consume")
}

func TestUnknownDeliveryTagClosesTheChannel(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for name, settle := range map[string]func(*consumer) error{
		"ack":            func(c *consumer) error { return c.Ack(99, false) },
		"ack multiple":   func(c *consumer) error { return c.Ack(99, true) },
		"nack":           func(c *consumer) error { return c.Nack(99, false, true) },
		"reject":         func(c *consumer) error { return c.Reject(99, false) },
		"ack of tag 0":   func(c *consumer) error { return c.Ack(0, false) },
		"the same twice": func(c *consumer) error { must(c.t, c.Ack(2, false)); return c.Ack(2, false) },
	} {
		parallel(t, name, func(t *testing.T) {
			s := b.newStream(t, nil)
			s.publish(3)
			c := s.consume("reader", nil)
			c.expect(1, 2, 3)
			must(t, settle(c))
			c.expectClosed(amqp091.PreconditionFailed, "unknown delivery tag")
			c.roundTrip()
			s.expectResume("reader", 1)
		})
	}
}

func TestNoAckDeliveryCannotBeAcknowledged(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	c := b.connect(t).consumeNoAck(b.newStream(t, nil), "")
	must(t, c.expectNoMore().Ack(false))
	c.expectClosed(amqp091.PreconditionFailed, "unknown delivery tag")
}
