package test

import (
	"bytes"
	"fmt"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

func TestFirstMessageHasOffsetOne(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.publish(1)
	if got := s.consume("", nil).next().Headers[offsetKey]; got != int64(1) {
		t.Fatalf("got offset %#v, want int64(1)", got)
	}
}

func TestReadingRemovesNothingAndConsumersAreIndependent(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(20)
	slow := b.connect(t).prefetch(1).consume(s, "", nil)
	held := slow.expect(1)
	fast := s.consume("", nil)
	fast.ackThrough(fast.expectRange(1, 20))

	s.expectCount(20)
	slow.ack(held)
	slow.expect(2)
	s.consume("", nil).expectRest(1)
}

func TestDeliveryIsTheMessageAsPublishedPlusItsOffset(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	full := message{
		Headers:     table{"site": "north", "nested": table{"list": []any{int32(1), "two"}}},
		ContentType: "application/json", ContentEncoding: "identity",
		DeliveryMode: amqp091.Persistent, Priority: 7,
		CorrelationId: "request-9", ReplyTo: "answers", Expiration: "86400000",
		Timestamp: time.Unix(1700000000, 0), Type: "reading", UserId: "guest", AppId: "meter",
		Body: []byte(`{"celsius":21.5}`),
	}
	// Neighbours that share properties, and ones that do not, are stored differently.
	sent := []message{full, full, {Body: []byte("bare")}, {ContentType: "text/plain", Body: []byte("typed")}, full}
	s.send(sent...)

	check := func() {
		c := s.consume("", nil)
		for i, want := range sent {
			d := c.expect(i + 1)
			want.MessageId, want.Headers = d.MessageId, with(want.Headers, offsetKey, int64(i+1))
			got := message{
				Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
				DeliveryMode: d.DeliveryMode, Priority: d.Priority, CorrelationId: d.CorrelationId,
				ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp,
				Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
			if d.Exchange != "" || d.RoutingKey != s.name || d.Redelivered {
				t.Errorf("got exchange %q, routing key %q, redelivered %v", d.Exchange, d.RoutingKey, d.Redelivered)
			}
		}
	}
	check()
	b.restart()
	check()
}

func TestMessageWithoutPropertiesGetsAnOffsetHeader(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	must(t, s.client().Publish("", s.name, false, false, message{}))
	d := receive(t, "a delivery", s.consume("", nil).deliveries)
	if want := (table{offsetKey: int64(1)}); !reflect.DeepEqual(d.Headers, want) {
		t.Fatalf("got headers %v, want %v", d.Headers, want)
	}
}

func TestPublishersOwnOffsetHeaderIsReplaced(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	others := table{"a": "before", "z": "after"}
	s.sendHeaders(with(others, offsetKey, int64(999)), with(others, offsetKey, "text"), with(others, offsetKey, nil))
	c := s.consume("", nil)
	for number := 1; number <= 3; number++ {
		got, want := c.expect(number).Headers, with(others, offsetKey, int64(number))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got headers %v, want %v", got, want)
		}
	}
}

func TestBodiesOfAnySizeArriveIntact(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	const framePayload = 128*kib - 8
	var sent []message
	for _, size := range []int{
		0, 1, 0, 64*kib - 100, 64*kib - 1, 64 * kib, 64*kib + 1, 16,
		framePayload - 1, framePayload, framePayload + 1, 2 * framePayload, 3*mib + 1, 0, 9 * mib, 16,
	} {
		sent = append(sent, message{Body: noise(size)})
	}
	expectBodies := func(c *consumer) {
		for i, want := range sent {
			if got := c.expect(i + 1).Body; !bytes.Equal(got, want.Body) {
				t.Fatalf("a body of %d bytes came back changed, with %d bytes", len(want.Body), len(got))
			}
		}
	}

	live := s.consume("", nil)
	s.send(sent...)
	expectBodies(live)
	b.restart()
	// A large body may take another path once its checksum has been verified.
	expectBodies(s.consume("", nil))
	expectBodies(s.consume("", nil))
}

func TestConfirmsCoverEveryPublishInOrder(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	first, second := b.newStream(t, nil), b.newStream(t, nil)
	c := b.connect(t)
	must(t, c.Publish("", first.name, false, false, message{})) // before confirm mode, so not numbered
	must(t, c.Confirm(false))
	const count = 300
	confirms := c.NotifyPublish(make(chan amqp091.Confirmation, count))
	for i := range count {
		must(t, c.Publish("", []string{first.name, "nowhere", second.name}[i%3], false, false, message{}))
	}
	for tag := uint64(1); tag <= count; tag++ {
		if got, want := receive(t, "a confirm", confirms), (amqp091.Confirmation{DeliveryTag: tag, Ack: true}); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	first.expectCount(count/3 + 1)
	second.expectCount(count / 3)
}

func TestUnroutableMessageIsReturnedOnlyIfMandatory(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	c := s.client()
	returns := c.NotifyReturn(make(chan amqp091.Return, 3))
	confirms := c.NotifyPublish(make(chan amqp091.Confirmation, 3))
	lost := message{Headers: table{"site": "north"}, ContentType: "image/png", Body: noise(200 * kib)}
	must(t, c.Publish("", "dropped", false, false, message{}))
	must(t, c.Publish("", s.name, true, false, message{}))
	must(t, c.Publish("", "nowhere", true, false, lost))
	for range 3 {
		if confirm := receive(t, "a confirm", confirms); !confirm.Ack {
			t.Fatalf("publish %d got a nack", confirm.DeliveryTag)
		}
	}

	if len(returns) != 1 {
		t.Fatalf("%d messages came back before the last confirm, want 1", len(returns))
	}
	got := <-returns
	if got.ReplyCode != amqp091.NoRoute || got.ReplyText != "NO_ROUTE" || got.RoutingKey != "nowhere" {
		t.Errorf("got %d %q for routing key %q", got.ReplyCode, got.ReplyText, got.RoutingKey)
	}
	if got.ContentType != lost.ContentType || !reflect.DeepEqual(got.Headers, lost.Headers) || !bytes.Equal(got.Body, lost.Body) {
		t.Errorf("the message came back changed: %q, %v, %d bytes", got.ContentType, got.Headers, len(got.Body))
	}
}

func TestPublishesJustBeforeACloseAreKept(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connect(t)
	for s.published < 200 {
		s.published++
		must(t, c.Publish("", s.name, false, false, numbered(message{}, s.published)))
	}
	must(t, c.conn.Close())
	s.consume("", nil).expectRest(1)
}

func TestConcurrentPublishersKeepTheirOwnOrder(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, withSmallSegments(nil))
	reader := s.consume("", nil)
	const publishers, each = 4, 500
	var running sync.WaitGroup
	defer running.Wait()
	for id := range publishers {
		c := b.connect(t)
		running.Go(func() {
			for i := range each {
				m := message{AppId: fmt.Sprint(id), Body: fmt.Append(nil, i)}
				if err := c.Publish("", s.name, false, false, m); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}

	seen := map[string]int{}
	for offset := int64(1); offset <= publishers*each; offset++ {
		d := receive(t, "a delivery", reader.deliveries)
		if d.Headers[offsetKey] != offset || string(d.Body) != fmt.Sprint(seen[d.AppId]) {
			t.Fatalf("got message %s of publisher %s at offset %v, want its message %d at offset %d",
				d.Body, d.AppId, d.Headers[offsetKey], seen[d.AppId], offset)
		}
		seen[d.AppId]++
	}
}
