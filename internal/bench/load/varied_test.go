package load

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"runnel/amqp"
)

// variedDelivery is a varied message, decoded.
type variedDelivery struct {
	key, body  []byte
	properties amqp.BasicProperties
}

func variedDeliveries(count int) (all []variedDelivery) {
	b := newVariedBatch(varied)
	for len(all) < count {
		first := uint64(len(all) + 1)
		frames := bytes.Clone(b.number(first, min(b.capacityFrom(first), count-len(all))))
		next := func() []byte {
			f, size, err := amqp.ParseFrame(frames, 0)
			must(err)
			frames = frames[size:]
			return f.Payload
		}
		for len(frames) > 0 {
			var method amqp.BasicPublish
			var header amqp.ContentHeader
			must(method.Decode(next()))
			must(header.Decode(next()))
			properties, err := header.Properties.Decode()
			must(err)
			all = append(all, variedDelivery{method.RoutingKey, next(), properties})
		}
	}
	return all
}

func newVariedLoopConsumer(deliveries []variedDelivery) *consumer {
	socket := &loopSocket{}
	for _, d := range deliveries {
		socket.frames = (&amqp.BasicDeliver{RoutingKey: d.key}).Append(socket.frames, channel)
		socket.frames = (&amqp.ContentHeader{BodySize: uint64(len(d.body)), Properties: d.properties.Append(nil)}).Append(socket.frames, channel)
		socket.frames = amqp.AppendBody(socket.frames, channel, d.body, 0)
	}
	c := &conn{socket: socket, frameMax: preferredFrameMax, in: make([]byte, maxReadBytes)}
	return &consumer{consumeOptions: inBulk, conn: c, varied: &variedChecker{variedBatch: newVariedBatch(varied)}}
}

func TestVariedMessagesAllDiffer(t *testing.T) {
	const count = 4000
	keys, ids, times, bodies := map[string]bool{}, map[string]bool{}, map[int64]bool{}, map[string]bool{}
	var sizes []int
	for _, d := range variedDeliveries(count) {
		keys[string(d.key)], ids[d.properties.MessageID], times[d.properties.Timestamp], bodies[string(d.body)] = true, true, true, true
		sizes = append(sizes, len(d.body))
		if !json.Valid(d.body) {
			t.Fatalf("not JSON: %s", d.body)
		}
	}
	if len(keys) != 1600 || len(ids) != count || len(times) != count || len(bodies) != count || slices.Min(sizes) != 60 || slices.Max(sizes) != 220 {
		t.Errorf("%d keys, %d IDs, %d timestamps and %d bodies of %d to %d B", len(keys), len(ids), len(times), len(bodies), slices.Min(sizes), slices.Max(sizes))
	}
}

func TestAVariedMessageIsComparedWhole(t *testing.T) {
	for text, change := range map[string]func(*variedDelivery){
		"damaged body": func(d *variedDelivery) { d.body[len(d.body)-1]++ },
		"routing key":  func(d *variedDelivery) { d.key[5]++ },
		"its ID":       func(d *variedDelivery) { d.properties.MessageID = "aaaaaaaa" },
		"timestamp":    func(d *variedDelivery) { d.properties.Timestamp++ },
		"a header":     func(d *variedDelivery) { d.properties.Headers[len(d.properties.Headers)-1]++ },
	} {
		deliveries := variedDeliveries(1)
		change(&deliveries[0])
		c := newVariedLoopConsumer(deliveries)
		c.varied.due = 1
		_, err := c.receive()
		wantFailure(t, err, text)
	}

	deliveries := variedDeliveries(2)
	first := &deliveries[0].properties
	first.Headers = append(amqp.Table{}.With("added", amqp.Void()), first.Headers...)
	c := newVariedLoopConsumer(deliveries)
	c.varied.due = 1
	for want := range uint64(2) {
		if got, err := c.receive(); got != want+1 || err != nil {
			t.Errorf("message %d passed for %d: %v", want+1, got, err)
		}
	}
}

// BenchmarkVariedGenerator shows the generator's own ceiling, without the kernel.
func BenchmarkVariedGenerator(b *testing.B) {
	const count = 1600
	c := newVariedLoopConsumer(variedDeliveries(count))
	for i := uint32(0); b.Loop(); i++ {
		c.varied.due = i%count + 1
		if _, err := c.receive(); err != nil {
			b.Fatal(err)
		}
	}
}
