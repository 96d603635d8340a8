package streams

import (
	"bytes"
	"fmt"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestFirstMessageHasOffsetOne(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.Publish(1)
	if got := s.Consume("", nil).Next().Headers[harness.OffsetKey]; got != int64(1) {
		t.Fatalf("got offset %#v, want int64(1)", got)
	}
}

func TestReadingRemovesNothingAndConsumersAreIndependent(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(20)
	slow := b.Connect(t).Prefetch(1).ConsumeStream(s, "", nil)
	held := slow.Expect(1)
	fast := s.Consume("", nil)
	fast.AcknowledgeThrough(fast.ExpectRange(1, 20))

	s.ExpectCount(20)
	slow.Acknowledge(held)
	slow.Expect(2)
	s.Consume("", nil).ExpectRest(1)
}

func TestDeliveryIsTheMessageAsPublishedPlusItsOffset(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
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
	s.Send(sent...)

	check := func() {
		c := s.Consume("", nil)
		for i, want := range sent {
			d := c.Expect(i + 1)
			want.MessageId, want.Headers = d.MessageId, harness.With(want.Headers, harness.OffsetKey, int64(i+1))
			got := message{
				Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
				DeliveryMode: d.DeliveryMode, Priority: d.Priority, CorrelationId: d.CorrelationId,
				ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp,
				Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: d.Body,
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
			if d.Exchange != "" || d.RoutingKey != s.Name || d.Redelivered {
				t.Errorf("got exchange %q, routing key %q, redelivered %v", d.Exchange, d.RoutingKey, d.Redelivered)
			}
		}
	}
	check()
	b.Restart()
	check()
}

func TestMessageWithoutPropertiesGetsAnOffsetHeader(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	must(t, s.Client().Publish("", s.Name, false, false, message{}))
	d := testenv.Receive(t, "a delivery", s.Consume("", nil).Deliveries)
	if want := (table{harness.OffsetKey: int64(1)}); !reflect.DeepEqual(d.Headers, want) {
		t.Fatalf("got headers %v, want %v", d.Headers, want)
	}
}

func TestPublishersOwnOffsetHeaderIsReplaced(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	others := table{"a": "before", "z": "after"}
	s.SendHeaders(harness.With(others, harness.OffsetKey, int64(999)), harness.With(others, harness.OffsetKey, "text"), harness.With(others, harness.OffsetKey, nil))
	c := s.Consume("", nil)
	for number := 1; number <= 3; number++ {
		got, want := c.Expect(number).Headers, harness.With(others, harness.OffsetKey, int64(number))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got headers %v, want %v", got, want)
		}
	}
}

func TestBodiesOfAnySizeArriveIntact(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	const framePayload = 128*harness.KiB - 8
	var sent []message
	for _, size := range []int{
		0, 1, 0, 64*harness.KiB - 100, 64*harness.KiB - 1, 64 * harness.KiB, 64*harness.KiB + 1, 16,
		framePayload - 1, framePayload, framePayload + 1, 2 * framePayload, 3*harness.MiB + 1, 0, 9 * harness.MiB, 16,
	} {
		sent = append(sent, message{Body: harness.Noise(size)})
	}
	expectBodies := func(c *harness.Consumer) {
		for i, want := range sent {
			if got := c.Expect(i + 1).Body; !bytes.Equal(got, want.Body) {
				t.Fatalf("a body of %d bytes came back changed, with %d bytes", len(want.Body), len(got))
			}
		}
	}

	live := s.Consume("", nil)
	s.Send(sent...)
	expectBodies(live)
	b.Restart()
	// A large body may take another path once its checksum has been verified.
	expectBodies(s.Consume("", nil))
	expectBodies(s.Consume("", nil))
}

func TestConfirmsCoverEveryPublishInOrder(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	first, second := b.NewStream(t, nil), b.NewStream(t, nil)
	c := b.Connect(t)
	must(t, c.Publish("", first.Name, false, false, message{})) // before confirm mode, so not numbered
	must(t, c.Confirm(false))
	const count = 300
	confirms := c.NotifyPublish(make(chan amqp091.Confirmation, count))
	for i := range count {
		must(t, c.Publish("", []string{first.Name, "nowhere", second.Name}[i%3], false, false, message{}))
	}
	for tag := uint64(1); tag <= count; tag++ {
		if got, want := testenv.Receive(t, "a confirm", confirms), (amqp091.Confirmation{DeliveryTag: tag, Ack: true}); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	first.ExpectCount(count/3 + 1)
	second.ExpectCount(count / 3)
}

func TestUnroutableMessageIsReturnedOnlyIfMandatory(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	c := s.Client()
	returns := c.NotifyReturn(make(chan amqp091.Return, 3))
	confirms := c.NotifyPublish(make(chan amqp091.Confirmation, 3))
	lost := message{Headers: table{"site": "north"}, ContentType: "image/png", Body: harness.Noise(200 * harness.KiB)}
	must(t, c.Publish("", "dropped", false, false, message{}))
	must(t, c.Publish("", s.Name, true, false, message{}))
	must(t, c.Publish("", "nowhere", true, false, lost))
	for range 3 {
		if confirm := testenv.Receive(t, "a confirm", confirms); !confirm.Ack {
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
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.Connect(t)
	for s.Published < 200 {
		s.Published++
		must(t, c.Publish("", s.Name, false, false, harness.Numbered(message{}, s.Published)))
	}
	must(t, c.Conn.Close())
	s.Consume("", nil).ExpectRest(1)
}

func TestConcurrentPublishersKeepTheirOwnOrder(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, harness.WithSmallSegments(nil))
	reader := s.Consume("", nil)
	const publishers, each = 4, 500
	var running sync.WaitGroup
	defer running.Wait()
	for id := range publishers {
		c := b.Connect(t)
		running.Go(func() {
			for i := range each {
				m := message{AppId: fmt.Sprint(id), Body: fmt.Append(nil, i)}
				if err := c.Publish("", s.Name, false, false, m); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}

	seen := map[string]int{}
	for offset := int64(1); offset <= publishers*each; offset++ {
		d := testenv.Receive(t, "a delivery", reader.Deliveries)
		if d.Headers[harness.OffsetKey] != offset || string(d.Body) != fmt.Sprint(seen[d.AppId]) {
			t.Fatalf("got message %s of publisher %s at offset %v, want its message %d at offset %d",
				d.Body, d.AppId, d.Headers[harness.OffsetKey], seen[d.AppId], offset)
		}
		seen[d.AppId]++
	}
}
