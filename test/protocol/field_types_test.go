package protocol

import (
	"bytes"
	"slices"
	"testing"

	"runnel/amqp"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestEveryIntegerTypeWorksAsAnArgument(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for _, seven := range harness.Sevens {
		harness.Parallel(t, seven[:1], func(t *testing.T) {
			c, name := b.ConnectRaw(t), "type-"+seven[:1]
			args := slices.Concat(harness.RawEntry("x-max-length", seven), harness.RawEntry("x-custom", seven)).With("x-queue-type", amqp.String("stream"))
			c.Call(1, &amqp.QueueDeclare{Queue: name, Durable: true, Arguments: args}, &amqp.QueueDeclareOk{})

			// The library's declare is equivalent only if the limit was read as 7.
			s := b.DeclareStream(t, name, table{"x-max-length": 7, "x-custom": 7})
			s.Publish(7)
			c.Consume(s, "", harness.RawEntry(harness.OffsetKey, seven))
			if got := c.ReadDelivery().Offset; got != 7 {
				t.Errorf("started at offset %d, want 7", got)
			}
		})
	}
}

func TestHeadersOfRabbitMQsTypesArriveUnchanged(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	var headers amqp.Table
	for i, value := range []string{
		"b\xff", "s\xff\xfe", "B\xff", "u\xff\xff", "I\xff\xff\xff\xff", "i\xff\xff\xff\xff", "l\xff\xff\xff\xff\xff\xff\xff\xff",
		"t\x01", "V", "f\x3f\xc0\x00\x00", "d\x3f\xf8\x00\x00\x00\x00\x00\x00", "D\x02\x00\x00\x01\x3a",
		"S\x00\x00\x00\x02\xff\x00", "x\x00\x00\x00\x01\xce", "T\x00\x00\x00\x00\x65\x53\xf1\x00",
		"A\x00\x00\x00\x03sUL", "F\x00\x00\x00\x04\x01LBU",
	} {
		headers = append(headers, harness.RawEntry(string(rune('A'+i)), value)...)
	}
	c := b.ConnectRaw(t)
	c.Write(harness.PublishFrames(s.Name, headers, nil))
	c.Consume(s, "", nil)

	got, offset := c.ReadDelivery().Headers, amqp.Table{}.With(harness.OffsetKey, amqp.Int64(1))
	if !bytes.Equal(bytes.Replace(got, offset, nil, 1), headers) {
		t.Fatalf("got headers %q, want %q and the offset", got, headers)
	}
}

func TestOffsetHeaderAppearsOnlyOnce(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.ConnectRaw(t)
	// A library turns headers into a map, which would hide a second entry.
	c.Write(harness.PublishFrames(s.Name, amqp.Table{}.With(harness.OffsetKey, amqp.Int64(99)).With(harness.OffsetKey, amqp.String("again")), nil))
	c.Consume(s, "", nil)
	if got, want := c.ReadDelivery().Headers, (amqp.Table{}).With(harness.OffsetKey, amqp.Int64(1)); !bytes.Equal(got, want) {
		t.Fatalf("got headers %q, want %q", got, want)
	}
}

// nestedIntegers has a 16-bit and a 64-bit integer, with these type octets, at three depths.
func nestedIntegers(short, long string) amqp.Table {
	short, long = short+"\xff\xfe", long+"\x00\x00\x01\xa2\xc5\xab\x4c\x55"
	flat := slices.Concat(harness.RawEntry("short", short), harness.RawEntry("ms", long))
	list := amqp.Array(short + long).With(amqp.TableValue(flat))
	return slices.Clone(flat).With("list", amqp.ArrayValue(list)).With("text", amqp.String("UL"))
}

func TestSpecificationsIntegerTypesLeaveAsRabbitMQsOnEveryWayOut(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sent, want := nestedIntegers("U", "L"), nestedIntegers("s", "l")
	expectHeaders := func(c *harness.RawClient, method amqp.Method) {
		c.T.Helper()
		c.Expect(method)
		var header amqp.ContentHeader
		must(c.T, header.Decode(c.ReadFrame(amqp.FrameHeader).Payload))
		if got := header.Properties.Headers(); !bytes.Contains(got, want) {
			c.T.Fatalf("%v: got headers %q, want %q", method.ID(), got, want)
		}
		for left := int(header.BodySize); left > 0; {
			left -= len(c.ReadFrame(amqp.FrameBody).Payload)
		}
	}
	declare := func(c *harness.RawClient, name string, arguments amqp.Table) {
		c.Call(1, &amqp.QueueDeclare{Queue: name, Durable: true, Arguments: arguments}, &amqp.QueueDeclareOk{})
	}
	// The second of each size is like the one before it. Large bodies go out by other paths.
	sizes := []int{1, 1, 20 * harness.KiB, 20 * harness.KiB, 300 * harness.KiB, 300 * harness.KiB}
	fill := func(c *harness.RawClient, queue string) {
		for _, size := range sizes {
			c.Write(harness.PublishFrames(queue, sent, harness.Noise(size)))
		}
		c.RoundTrip()
	}
	c := b.ConnectRaw(t)
	declare(c, "stream", amqp.Table{}.With("x-queue-type", amqp.String("stream")))
	declare(c, "dead", nil)
	declare(c, "queue", nil)
	declare(c, "expiring", amqp.Table{}.With("x-message-ttl", amqp.Int32(0)).
		With("x-dead-letter-exchange", amqp.String("")).With("x-dead-letter-routing-key", amqp.String("dead")))
	for _, queue := range []string{"stream", "queue", "expiring"} {
		fill(c, queue)
	}

	header := amqp.ContentHeader{Properties: amqp.BasicProperties{Headers: sent}.Append(nil)}
	c.Write(header.Append(harness.Frames(1, &amqp.BasicPublish{RoutingKey: []byte("nowhere"), Mandatory: true}), 1))
	expectHeaders(c, &amqp.BasicReturn{})
	for range sizes {
		c.Send(1, &amqp.BasicGet{Queue: "queue"})
		expectHeaders(c, &amqp.BasicGetOk{})
	}
	c.Call(1, &amqp.ChannelClose{}, &amqp.ChannelCloseOk{})

	for _, queue := range []string{"stream", "queue", "dead"} {
		c := b.ConnectRaw(t)
		c.Call(1, &amqp.BasicConsume{Queue: queue, ConsumerTag: "reader", NoAck: true}, &amqp.BasicConsumeOk{})
		for range sizes {
			expectHeaders(c, &amqp.BasicDeliver{})
		}
	}
}

func TestGoLibraryReadsPyAMQPsLargeNumberAfterARestart(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.ConnectRaw(t)
	c.Write(harness.PublishFrames(s.Name, harness.RawEntry("ms", "L\x00\x00\x01\x00\x00\x00\x00\x00"), nil))
	c.RoundTrip()
	b.Restart()
	got := testenv.Receive(t, "a delivery", b.Connect(t).ConsumeStream(s, "", nil).Deliveries)
	harness.ExpectEqual(t, "the header", got.Headers["ms"], any(int64(1<<40)))
}
