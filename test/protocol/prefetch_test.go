package protocol

import (
	"strconv"
	"testing"

	"runnel/amqp"
	"runnel/test/harness"
)

func globalPrefetch(c *harness.Client, count int) *harness.Client {
	c.T.Helper()
	must(c.T, c.Qos(count, 0, true))
	return c
}

// expectHeldBack checks which message the consumers have not been given. It
// takes that message on a channel of its own.
func expectHeldBack(q *harness.Queue, body string) {
	q.T.Helper()
	q.On(q.NewChannel()).Take(body)
}

func TestEachWayOfSettlingFreesPrefetch(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, limit := range map[string]func(*harness.Client, int) *harness.Client{
		"per consumer": (*harness.Client).Prefetch, "global": globalPrefetch,
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			q := b.Confirming(t).NewQueue(nil).Put("a b c d e f g h i")
			s := limit(q.NewChannel(), 2).Subscribe(q)
			held := s.Expect("a b")
			expectHeldBack(q, "c")
			must(t, held[1].Ack(false))
			must(t, s.Expect("d")[0].Reject(false))
			must(t, s.Expect("e")[0].Ack(true))
			s.Expect("f g")
			expectHeldBack(q, "h")
		})
	}
}

func TestRequeueFreesPrefetchForTheSameMessage(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b")
	s := q.Prefetch(1).Subscribe(q)
	must(t, s.Expect("a")[0].Reject(true))
	s.Expect("a*")
	expectHeldBack(q, "b")
}

func TestEachQueueConsumerHasItsOwnPrefetch(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).Prefetch(2).NewQueue(nil).Put("a b c d e")
	q.Subscribe(q).Expect("a b")
	q.Subscribe(q).Expect("c d")
	expectHeldBack(q, "e")
}

func TestGlobalPrefetchSpansQueues(t *testing.T) {
	t.Parallel()
	c := globalPrefetch(harness.AnyClient(t), 3)
	first, second := c.NewQueue(nil).Put("a b"), c.NewQueue(nil).Put("w x y z")
	held := c.Subscribe(first).Expect("a b")
	s := c.Subscribe(second)
	s.Expect("w")
	expectHeldBack(second, "x")
	must(t, held[0].Ack(false))
	s.Expect("y")
	expectHeldBack(second, "z")
}

func TestGlobalPrefetchPassesIdleConsumersAndGoesRound(t *testing.T) {
	t.Parallel()
	harness.SkipOnPeer(t, "the order of turns is runnel's own")
	c := globalPrefetch(harness.AnyClient(t), 1)
	first := c.Subscribe(c.NewQueue(nil).Put("a b c"))
	held := first.Expect("a")
	for range 10 {
		c.Subscribe(c.NewQueue(nil))
	}
	last := c.Subscribe(c.NewQueue(nil).Put("x y"))
	must(t, held[0].Ack(false))
	must(t, first.Expect("b")[0].Ack(false))
	must(t, last.Expect("x")[0].Ack(false))
	must(t, first.Expect("c")[0].Ack(false))
	last.Expect("y")
}

func TestGlobalAndPerConsumerPrefetchBothApply(t *testing.T) {
	t.Parallel()
	q := globalPrefetch(harness.AnyClient(t).Prefetch(2), 3).NewQueue(nil).Put("a b c d e")
	q.Subscribe(q).Expect("a b")
	expectHeldBack(q, "c")
	q.Subscribe(q).Expect("d")
	expectHeldBack(q, "e")
}

func TestNoAckConsumerIgnoresGlobalPrefetch(t *testing.T) {
	t.Parallel()
	harness.SkipOnPeer(t, "RabbitMQ holds it back too, against the specification")
	q := globalPrefetch(harness.AnyClient(t), 1).NewQueue(nil).Put("a b c")
	q.Subscribe(q).Expect("a")
	q.SubscribeWith(q.Name, harness.ConsumeFlags{NoAck: true}, nil).Expect("b c")
}

func TestPrefetchChangeAppliesToLiveConsumers(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, limit := range map[string]func(*harness.Client, int) *harness.Client{
		"per consumer": (*harness.Client).Prefetch, "global": globalPrefetch,
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			if name != "global" {
				harness.SkipOnPeer(t, "RabbitMQ applies it to later consumers")
			}
			q := b.Confirming(t).NewQueue(nil).Put("a b c d e f g h i")
			s := limit(q.NewChannel(), 1).Subscribe(q)
			s.Expect("a")
			limit(s.Client, 3)
			held := s.Expect("b c")
			expectHeldBack(q, "d")

			limit(s.Client, 1)
			must(t, held[0].Ack(true))
			s.RoundTrip()
			expectHeldBack(q, "e")
			must(t, held[1].Ack(false))
			s.Expect("f")
			expectHeldBack(q, "g")

			limit(s.Client, 0)
			s.Expect("h i")
		})
	}
}

func TestPrefetchBeforeAConsumeIsForThatConsumerAlone(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, counts := range map[string][2]uint16{"higher": {1, 10}, "none": {1, 0}, "lower": {2, 1}} {
		harness.Parallel(t, name, func(t *testing.T) {
			first, second := b.Confirming(t).NewQueue(nil), b.Confirming(t).NewQueue(nil)
			c := b.ConnectRaw(t)
			c.Write(harness.Frames(1,
				&amqp.BasicQos{PrefetchCount: counts[0]}, &amqp.BasicConsume{Queue: first.Name, ConsumerTag: "first", NoWait: true},
				&amqp.BasicQos{PrefetchCount: counts[1]}, &amqp.BasicConsume{Queue: second.Name, ConsumerTag: "second"}))
			c.Expect(&amqp.BasicQosOk{})
			c.Expect(&amqp.BasicQosOk{})
			c.Expect(&amqp.BasicConsumeOk{})
			first.Put("1 2 3 4")
			for range counts[0] {
				c.ReadDelivery()
			}
			expectHeldBack(first, strconv.Itoa(int(counts[0])+1))
		})
	}
}

func TestGlobalPrefetchWorksOnAQuorumQueue(t *testing.T) {
	t.Parallel()
	harness.SkipOnPeer(t, "RabbitMQ closes the connection")
	q := globalPrefetch(harness.AnyClient(t), 1).NewQueue(harness.Quorum(nil)).Put("a b")
	q.Subscribe(q).Expect("a")
	expectHeldBack(q, "b")
}

func TestPrefetchSizeIsNotImplemented(t *testing.T) {
	t.Parallel()
	c := harness.AnyBroker(t).ConnectRaw(t) // the library refuses to send it
	c.Send(1, &amqp.BasicQos{PrefetchSize: 1024})
	c.ExpectConnectionClose(amqp.NotImplemented)
}
