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

func TestHeadersOfEveryTypeArriveUnchanged(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	var headers amqp.Table
	for i, value := range slices.Concat(sevens, []string{
		"s\xff\xfe", "B\xff", "u\xff\xff", "i\xff\xff\xff\xff", "L\xff\xff\xff\xff\xff\xff\xff\xff",
		"t\x01", "V", "f\x3f\xc0\x00\x00", "d\x3f\xf8\x00\x00\x00\x00\x00\x00", "D\x02\x00\x00\x01\x3a",
		"S\x00\x00\x00\x02\xff\x00", "x\x00\x00\x00\x01\xce", "T\x00\x00\x00\x00\x65\x53\xf1\x00",
		"A\x00\x00\x00\x03U\x00\x07", "F\x00\x00\x00\x04\x01kB\x07",
	}) {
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
