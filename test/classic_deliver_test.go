package test

import (
	"bytes"
	"strconv"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// fullMessage has every property set.
func fullMessage() message {
	return message{
		Headers:     table{"text": "value", "nested": table{"list": []any{int32(1), true}}},
		ContentType: "text/plain", ContentEncoding: "utf-8", DeliveryMode: amqp091.Persistent, Priority: 3,
		CorrelationId: "correlation", ReplyTo: "reply", Expiration: "600000", MessageId: "id",
		Timestamp: time.Unix(1_700_000_000, 0), Type: "type", UserId: "guest", AppId: "app", Body: []byte("full"),
	}
}

func asPublished(d amqp091.Delivery) message {
	return message{
		Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		DeliveryMode: d.DeliveryMode, Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo,
		Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type,
		UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
}

func expectOrigin(t *testing.T, d amqp091.Delivery, exchange, key string) {
	t.Helper()
	expectEqual(t, "exchange and routing key", []any{d.Exchange, d.RoutingKey}, []any{exchange, key})
}

func (c *client) recoverDeliveries(requeue bool) error {
	return c.Recover(requeue) //nolint:staticcheck // deprecated in the library, but programs still send it
}

func TestQueueDeliversTheMessageAsPublished(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("topic")
	q := e.boundQueue("#")
	e.route(e.name, "some.key", fullMessage(), fullMessage())
	for _, d := range append(q.take("full"), q.subscribe(q).expect("full")...) {
		expectEqual(t, "message", asPublished(d), fullMessage())
		expectOrigin(t, d, e.name, "some.key")
	}
}

func TestQueueCarriesBodiesOfAnySize(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	for _, size := range []int{0, 1, 64*kib - 1, 64 * kib, mib + 1} {
		body := noise(size)
		got, _, err := q.putMessages(message{Body: body}).Get(q.name, false)
		must(t, err)
		must(t, got.Reject(true))
		s := q.subscribeWith(q.name, consumeFlags{noAck: true}, nil)
		if !bytes.Equal(got.Body, body) || !bytes.Equal(s.next().Body, body) {
			t.Fatalf("a body of %d bytes was changed", size)
		}
		s.cancel()
	}
}

func TestGetReportsWhatIsLeftAndSharesTagsWithConsumers(t *testing.T) {
	t.Parallel()
	q := anyClient(t).prefetch(1).newQueue(nil).put("a b c")
	for i, d := range q.take("a b") { // prefetch does not hold back a get
		expectEqual(t, "tag and count", []any{d.DeliveryTag, d.MessageCount}, []any{uint64(i + 1), uint32(2 - i)})
	}
	expectEqual(t, "tag", q.subscribe(q).expect("c")[0].DeliveryTag, uint64(3))
	q.drain("")
}

func TestConsumersTakeTurns(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	consumers := []*subscription{q.subscribe(q), q.subscribe(q), q.newConnection().subscribe(q)}
	q.put("1 2 3 4 5 6 7 8 9")
	for i, bodies := range []string{"1 4 7", "2 5 8", "3 6 9"} {
		consumers[i].expect(bodies)
	}
}

func TestFullConsumerIsPassedOver(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	slow, fast := q.newChannel().prefetch(1).subscribe(q), q.newConnection().subscribe(q)
	q.put("a b c d")
	slow.expect("a")
	fast.expect("b c d")
}

func TestCompetingConsumersGetEachMessageOnceAndInOrder(t *testing.T) {
	t.Parallel()
	const total, workers = 2000, 4
	q := anyClient(t).newQueue(nil)
	handled := make(chan amqp091.Delivery, 2*total)
	for range workers {
		s := q.newConnection().prefetch(10).subscribe(q)
		go func() {
			for d := range s.deliveries {
				_ = d.Ack(false) // a lost ack shows as a stall
				handled <- d
			}
		}()
	}
	messages := make([]message, total)
	for i := range messages {
		messages[i] = persistent(strconv.Itoa(i + 1))
	}
	q.putMessages(messages...)

	seen, latest := map[int]bool{}, map[string]int{}
	for range total {
		d := receive(t, "a delivery", handled)
		number, err := strconv.Atoi(label(d))
		must(t, err)
		if seen[number] || number < latest[d.ConsumerTag] {
			t.Fatalf("message %d came twice, or after message %d", number, latest[d.ConsumerTag])
		}
		seen[number], latest[d.ConsumerTag] = true, number
	}
	expectEqual(t, "consumers served", len(latest), workers)
	q.drain("")
}

func TestRequeuedMessagesKeepTheirPlace(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b c d e f")
	held := q.take("a b c d")
	must(t, held[3].Reject(true))
	must(t, held[1].Ack(false))
	must(t, held[0].Nack(false, true))
	must(t, held[2].Reject(true))
	q.drain("a* c* d* e f")
}

func TestMultipleSettlesEverythingUpToItsTag(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, test := range map[string]struct {
		settle       func(c *client) error
		first, other string
	}{
		"ack":            {func(c *client) error { return c.Ack(3, true) }, "c*", "y*"},
		"ack of tag 0":   {func(c *client) error { return c.Ack(0, true) }, "", ""},
		"nack":           {func(c *client) error { return c.Nack(3, true, false) }, "c*", "y*"},
		"nack of tag 0":  {func(c *client) error { return c.Nack(0, true, false) }, "", ""},
		"nack, requeued": {func(c *client) error { return c.Nack(3, true, true) }, "a* b* c*", "x* y*"},
	} {
		parallel(t, name, func(t *testing.T) {
			c := b.confirming(t)
			first, other, taker := c.newQueue(nil).put("a b c"), c.newQueue(nil).put("x y"), c.newChannel()
			first.on(taker).take("a")
			other.on(taker).take("x")
			first.on(taker).take("b c")
			other.on(taker).take("y")
			must(t, test.settle(taker))
			must(t, taker.recoverDeliveries(true))
			first.on(taker).drain(test.first)
			other.on(taker).drain(test.other)
		})
	}
}

func TestSettlingTwiceClosesTheChannelAndRequeuesTheRest(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b")
	s := q.newChannel().subscribe(q)
	d := s.expect("a b")[0]
	must(t, d.Ack(false))
	must(t, d.Reject(true))
	s.expectClosed(amqp091.PreconditionFailed, "delivery tag 1")
	q.awaitAndDrain("b*")
}

func TestUnacknowledgedMessagesReturnWhenTheirChannelEnds(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, leave := range waysToLeave {
		parallel(t, name, func(t *testing.T) {
			q := b.confirming(t).newQueue(nil).put("a b c d")
			c := q.newConnection().prefetch(2)
			q.on(c).take("a")
			s := c.subscribe(q)
			s.expect("b c")
			leave(s)
			q.awaitAndDrain("a* b* c* d")
		})
	}
}

func TestWaitingConsumerGetsWhatAnotherLeft(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b")
	first := q.newConnection().subscribe(q)
	first.expect("a b")
	second := q.subscribe(q)
	must(t, first.socket.Close())
	second.expect("a* b*")
}

func TestCancelLeavesDeliveriesToBeSettled(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b")
	s := q.subscribe(q)
	held := s.expect("a b")
	s.cancel()
	q.put("c").drain("c")
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	q.drain("b*")
}

func TestNoAckMessagesDoNotReturn(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b c")
	s := q.newChannel().prefetch(1).subscribeWith(q.name, consumeFlags{noAck: true}, nil)
	s.expect("a b c")
	must(t, s.Close())
	q.awaitConsumers(0)
	q.drain("")
}

func TestRecoverRedeliversUnderNewTags(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b c")
	s := q.prefetch(2).subscribe(q)
	s.expect("a b")
	must(t, s.recoverDeliveries(true))
	expectEqual(t, "tag", s.expect("a* b*")[0].DeliveryTag, uint64(3))
	must(t, s.Ack(1, false))
	s.expectClosed(amqp091.PreconditionFailed, "delivery tag 1")
}

func TestRecoverWithoutRequeueIsNotImplemented(t *testing.T) {
	t.Parallel()
	expectError(t, anyClient(t).recoverDeliveries(false), amqp091.NotImplemented, "requeue")
}
