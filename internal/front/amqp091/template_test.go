package amqp091

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/seglog"
)

func randomDelivery(rng *rand.Rand) *queue.Delivery {
	text := func() string { return string(bytes.Repeat([]byte{'k'}, [...]int{0, 0, 1, 30, 255}[rng.IntN(5)])) }
	properties := amqp.BasicProperties{ContentType: text(), ContentEncoding: text(), MessageID: text(), DeliveryMode: uint8(rng.IntN(3))}
	if rng.IntN(2) == 0 {
		properties.Headers = amqp.Table{}
	}
	for range rng.IntN(3) {
		name := [...]string{"a", "x-b", "", queue.OffsetHeader}[rng.IntN(4)]
		value := [...]amqp.Value{amqp.String(text()), amqp.Int32(7), amqp.Int64(7), amqp.ArrayValue(amqp.Array{}.With(amqp.Int32(1)))}[rng.IntN(4)]
		properties.Headers = properties.Headers.With(name, value)
	}
	record := seglog.Record{Exchange: []byte(text()), Key: []byte(text()), Header: properties.Append(nil)}
	return &queue.Delivery{
		Entry:       &seglog.Entry{Record: record, Offset: rng.Int64(), BodyBytes: rng.IntN(1 << 20)},
		Redelivered: rng.IntN(2) == 0, ShowOffset: rng.IntN(2) == 0,
	}
}

func TestADeliveryBuiltInOnePassIsWhatTheCodecMakes(t *testing.T) {
	t.Parallel()
	const rounds = 5000
	rng, built := rand.New(rand.NewPCG(1, 2)), 0
	for range rounds {
		d, tag := randomDelivery(rng), rng.Int64()
		c := &consumer{tag: bytes.Repeat([]byte{'t'}, rng.IntN(256))}
		c.channel = &channel{id: uint16(rng.Uint32())}
		w := &writer{out: new(outbox), client: &client{frameMax: amqp.MinFrameMax, library: library{dialect: amqp.Dialect(rng.IntN(4))}}}
		w.out.queueHeartbeat()
		// A pooled buffer holds old bytes, and need have no more room than was asked for.
		room := maxDeliverBytes + contentBytes(len(d.Header)+streamHeadersBytes, 0, amqp.MinFrameMax)
		dirty := amqp.AppendHeartbeat(bytes.Repeat([]byte{0xFF}, amqp.FrameOverhead+room)[: 0 : amqp.FrameOverhead+room])

		var got, want deliveryTemplate
		frames := got.build(dirty, c, tag, d, w.client)
		if frames == nil {
			continue
		}
		built++
		fits := w.appendMethodAndHeader(&want, c, tag, d)
		if wanted := w.out.frames.Room(0).B; !fits || got != want || !bytes.Equal(frames, wanted) {
			t.Fatalf("built %q as %+v, want %q as %+v", frames, got, wanted, want)
		}
	}
	if built < rounds/2 {
		t.Errorf("only %d of %d were built in one pass", built, rounds)
	}
}
