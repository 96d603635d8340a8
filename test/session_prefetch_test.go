package test

import (
	"strconv"
	"testing"

	"runnel/amqp"
)

func (c *client) globalPrefetch(count int) *client {
	c.t.Helper()
	must(c.t, c.Qos(count, 0, true))
	return c
}

// expectHeldBack checks which message the consumers have not been given. It
// takes that message on a channel of its own.
func (q *queue) expectHeldBack(body string) {
	q.t.Helper()
	q.on(q.newChannel()).take(body)
}

func TestEachWayOfSettlingFreesPrefetch(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, limit := range map[string]func(*client, int) *client{
		"per consumer": (*client).prefetch, "global": (*client).globalPrefetch,
	} {
		parallel(t, name, func(t *testing.T) {
			q := b.confirming(t).newQueue(nil).put("a b c d e f g h i")
			s := limit(q.newChannel(), 2).subscribe(q)
			held := s.expect("a b")
			q.expectHeldBack("c")
			must(t, held[1].Ack(false))
			must(t, s.expect("d")[0].Reject(false))
			must(t, s.expect("e")[0].Ack(true))
			s.expect("f g")
			q.expectHeldBack("h")
		})
	}
}

func TestRequeueFreesPrefetchForTheSameMessage(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b")
	s := q.prefetch(1).subscribe(q)
	must(t, s.expect("a")[0].Reject(true))
	s.expect("a*")
	q.expectHeldBack("b")
}

func TestEachQueueConsumerHasItsOwnPrefetch(t *testing.T) {
	t.Parallel()
	q := anyClient(t).prefetch(2).newQueue(nil).put("a b c d e")
	q.subscribe(q).expect("a b")
	q.subscribe(q).expect("c d")
	q.expectHeldBack("e")
}

func TestGlobalPrefetchSpansQueues(t *testing.T) {
	t.Parallel()
	c := anyClient(t).globalPrefetch(3)
	first, second := c.newQueue(nil).put("a b"), c.newQueue(nil).put("w x y z")
	held := c.subscribe(first).expect("a b")
	s := c.subscribe(second)
	s.expect("w")
	second.expectHeldBack("x")
	must(t, held[0].Ack(false))
	s.expect("y")
	second.expectHeldBack("z")
}

func TestGlobalAndPerConsumerPrefetchBothApply(t *testing.T) {
	t.Parallel()
	q := anyClient(t).prefetch(2).globalPrefetch(3).newQueue(nil).put("a b c d e")
	q.subscribe(q).expect("a b")
	q.expectHeldBack("c")
	q.subscribe(q).expect("d")
	q.expectHeldBack("e")
}

func TestNoAckConsumerIgnoresGlobalPrefetch(t *testing.T) {
	t.Parallel()
	skipOnPeer(t, "RabbitMQ holds it back too, against the specification")
	q := anyClient(t).globalPrefetch(1).newQueue(nil).put("a b c")
	q.subscribe(q).expect("a")
	q.subscribeWith(q.name, consumeFlags{noAck: true}, nil).expect("b c")
}

func TestPrefetchChangeAppliesToLiveConsumers(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, limit := range map[string]func(*client, int) *client{
		"per consumer": (*client).prefetch, "global": (*client).globalPrefetch,
	} {
		parallel(t, name, func(t *testing.T) {
			if name != "global" {
				skipOnPeer(t, "RabbitMQ applies it to later consumers")
			}
			q := b.confirming(t).newQueue(nil).put("a b c d e f g h i")
			s := limit(q.newChannel(), 1).subscribe(q)
			s.expect("a")
			limit(s.client, 3)
			held := s.expect("b c")
			q.expectHeldBack("d")

			limit(s.client, 1)
			must(t, held[0].Ack(true))
			s.roundTrip()
			q.expectHeldBack("e")
			must(t, held[1].Ack(false))
			s.expect("f")
			q.expectHeldBack("g")

			limit(s.client, 0)
			s.expect("h i")
		})
	}
}

func TestPrefetchBeforeAConsumeIsForThatConsumerAlone(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, counts := range map[string][2]uint16{"higher": {1, 10}, "none": {1, 0}, "lower": {2, 1}} {
		parallel(t, name, func(t *testing.T) {
			first, second := b.confirming(t).newQueue(nil), b.confirming(t).newQueue(nil)
			c := b.connectRaw(t)
			c.write(frames(1,
				&amqp.BasicQos{PrefetchCount: counts[0]}, &amqp.BasicConsume{Queue: first.name, ConsumerTag: "first", NoWait: true},
				&amqp.BasicQos{PrefetchCount: counts[1]}, &amqp.BasicConsume{Queue: second.name, ConsumerTag: "second"}))
			c.expect(&amqp.BasicQosOk{})
			c.expect(&amqp.BasicQosOk{})
			c.expect(&amqp.BasicConsumeOk{})
			first.put("1 2 3 4")
			for range counts[0] {
				c.readDelivery()
			}
			first.expectHeldBack(strconv.Itoa(int(counts[0]) + 1))
		})
	}
}

func TestGlobalPrefetchWorksOnAQuorumQueue(t *testing.T) {
	t.Parallel()
	skipOnPeer(t, "RabbitMQ closes the connection")
	q := anyClient(t).globalPrefetch(1).newQueue(quorum(nil)).put("a b")
	q.subscribe(q).expect("a")
	q.expectHeldBack("b")
}

func TestPrefetchSizeIsNotImplemented(t *testing.T) {
	t.Parallel()
	c := anyBroker(t).connectRaw(t) // the library refuses to send it
	c.send(1, &amqp.BasicQos{PrefetchSize: 1024})
	c.expectConnectionClose(amqp.NotImplemented)
}
