package test

import (
	"bytes"
	"slices"
	"testing"

	"runnel/amqp"
)

// sevens is the number 7 in every integer field type, as it is on the wire.
var sevens = []string{
	"b\x07", "B\x07",
	"s\x00\x07", "u\x00\x07", "U\x00\x07",
	"I\x00\x00\x00\x07", "i\x00\x00\x00\x07",
	"l\x00\x00\x00\x00\x00\x00\x00\x07", "L\x00\x00\x00\x00\x00\x00\x00\x07",
}

// entry is a table entry whose value is given as wire bytes.
func entry(name, value string) amqp.Table {
	return append(amqp.Table{byte(len(name))}, name+value...)
}

func TestEveryIntegerTypeWorksAsAnArgument(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for _, seven := range sevens {
		parallel(t, seven[:1], func(t *testing.T) {
			c, name := b.connectRaw(t), "type-"+seven[:1]
			args := slices.Concat(entry("x-max-length", seven), entry("x-custom", seven)).With("x-queue-type", amqp.String("stream"))
			c.call(1, &amqp.QueueDeclare{Queue: name, Durable: true, Arguments: args}, &amqp.QueueDeclareOk{})

			// The library's declare is equivalent only if the limit was read as 7.
			s := b.declareStream(t, name, table{"x-max-length": 7, "x-custom": 7})
			s.publish(7)
			c.consume(s, "", entry(offsetKey, seven))
			if got := c.readDelivery().offset; got != 7 {
				t.Errorf("started at offset %d, want 7", got)
			}
		})
	}
}

func TestHeadersOfRabbitMQsTypesArriveUnchanged(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	var headers amqp.Table
	for i, value := range []string{
		"b\xff", "s\xff\xfe", "B\xff", "u\xff\xff", "I\xff\xff\xff\xff", "i\xff\xff\xff\xff", "l\xff\xff\xff\xff\xff\xff\xff\xff",
		"t\x01", "V", "f\x3f\xc0\x00\x00", "d\x3f\xf8\x00\x00\x00\x00\x00\x00", "D\x02\x00\x00\x01\x3a",
		"S\x00\x00\x00\x02\xff\x00", "x\x00\x00\x00\x01\xce", "T\x00\x00\x00\x00\x65\x53\xf1\x00",
		"A\x00\x00\x00\x03sUL", "F\x00\x00\x00\x04\x01LBU",
	} {
		headers = append(headers, entry(string(rune('A'+i)), value)...)
	}
	c := b.connectRaw(t)
	c.write(publishFrames(s.name, headers, nil))
	c.consume(s, "", nil)

	got, offset := c.readDelivery().headers, amqp.Table{}.With(offsetKey, amqp.Int64(1))
	if !bytes.Equal(bytes.Replace(got, offset, nil, 1), headers) {
		t.Fatalf("got headers %q, want %q and the offset", got, headers)
	}
}

func TestOffsetHeaderAppearsOnlyOnce(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connectRaw(t)
	// A library turns headers into a map, which would hide a second entry.
	c.write(publishFrames(s.name, amqp.Table{}.With(offsetKey, amqp.Int64(99)).With(offsetKey, amqp.String("again")), nil))
	c.consume(s, "", nil)
	if got, want := c.readDelivery().headers, (amqp.Table{}).With(offsetKey, amqp.Int64(1)); !bytes.Equal(got, want) {
		t.Fatalf("got headers %q, want %q", got, want)
	}
}

// nestedIntegers has a 16-bit and a 64-bit integer, with these type octets, at three depths.
func nestedIntegers(short, long string) amqp.Table {
	short, long = short+"\xff\xfe", long+"\x00\x00\x01\xa2\xc5\xab\x4c\x55"
	flat := slices.Concat(entry("short", short), entry("ms", long))
	list := amqp.Array(short + long).With(amqp.TableValue(flat))
	return slices.Clone(flat).With("list", amqp.ArrayValue(list)).With("text", amqp.String("UL"))
}

func TestSpecificationsIntegerTypesLeaveAsRabbitMQsOnEveryWayOut(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	sent, want := nestedIntegers("U", "L"), nestedIntegers("s", "l")
	expectHeaders := func(c *rawClient, method amqp.Method) {
		c.t.Helper()
		c.expect(method)
		var header amqp.ContentHeader
		must(c.t, header.Decode(c.readFrame(amqp.FrameHeader).Payload))
		if got := header.Properties.Headers(); !bytes.Contains(got, want) {
			c.t.Fatalf("%v: got headers %q, want %q", method.ID(), got, want)
		}
		for left := int(header.BodySize); left > 0; {
			left -= len(c.readFrame(amqp.FrameBody).Payload)
		}
	}
	declare := func(c *rawClient, name string, arguments amqp.Table) {
		c.call(1, &amqp.QueueDeclare{Queue: name, Durable: true, Arguments: arguments}, &amqp.QueueDeclareOk{})
	}
	// The second of each size is like the one before it. Large bodies go out by other paths.
	sizes := []int{1, 1, 20 * kib, 20 * kib, 300 * kib, 300 * kib}
	fill := func(c *rawClient, queue string) {
		for _, size := range sizes {
			c.write(publishFrames(queue, sent, noise(size)))
		}
		c.roundTrip()
	}
	c := b.connectRaw(t)
	declare(c, "stream", amqp.Table{}.With("x-queue-type", amqp.String("stream")))
	declare(c, "dead", nil)
	declare(c, "queue", nil)
	declare(c, "expiring", amqp.Table{}.With("x-message-ttl", amqp.Int32(0)).
		With("x-dead-letter-exchange", amqp.String("")).With("x-dead-letter-routing-key", amqp.String("dead")))
	for _, queue := range []string{"stream", "queue", "expiring"} {
		fill(c, queue)
	}

	header := amqp.ContentHeader{Properties: amqp.BasicProperties{Headers: sent}.Append(nil)}
	c.write(header.Append(frames(1, &amqp.BasicPublish{RoutingKey: []byte("nowhere"), Mandatory: true}), 1))
	expectHeaders(c, &amqp.BasicReturn{})
	for range sizes {
		c.send(1, &amqp.BasicGet{Queue: "queue"})
		expectHeaders(c, &amqp.BasicGetOk{})
	}
	c.call(1, &amqp.ChannelClose{}, &amqp.ChannelCloseOk{})

	for _, queue := range []string{"stream", "queue", "dead"} {
		c := b.connectRaw(t)
		c.call(1, &amqp.BasicConsume{Queue: queue, ConsumerTag: "reader", NoAck: true}, &amqp.BasicConsumeOk{})
		for range sizes {
			expectHeaders(c, &amqp.BasicDeliver{})
		}
	}
}

func TestGoLibraryReadsPyAMQPsLargeNumberAfterARestart(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connectRaw(t)
	c.write(publishFrames(s.name, entry("ms", "L\x00\x00\x01\x00\x00\x00\x00\x00"), nil))
	c.roundTrip()
	b.restart()
	got := receive(t, "a delivery", b.connect(t).consume(s, "", nil).deliveries)
	expectEqual(t, "the header", got.Headers["ms"], any(int64(1<<40)))
}
