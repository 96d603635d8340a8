package amqp091

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"runnel/amqp"
	"runnel/internal/config"
)

func TestMessagesThatAreNearlyAlikeArriveAsSent(t *testing.T) {
	const messages = 3000
	type message struct {
		kind string
		body []byte
	}
	rng := rand.New(rand.NewPCG(1, 1))
	p := startRig(t).connect()
	p.call(1, declareStream("t"), &amqp.QueueDeclareOk{})
	p.call(2, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})

	var data []byte
	var want []message
	channel, key, kind := uint16(1), testStream, "a"
	for n := range messages {
		switch rng.IntN(12) {
		case 0:
			channel = 3 - channel
		case 1:
			key = [...]string{testStream, "t"}[rng.IntN(2)]
		case 2:
			kind = [...]string{"a", "b", "ab"}[rng.IntN(3)]
		}
		body := bytes.Repeat([]byte{byte(n)}, rng.IntN(5))
		header := amqp.ContentHeader{BodySize: uint64(len(body)), Properties: amqp.BasicProperties{Type: kind}.Append(nil)}
		data = header.Append((&amqp.BasicPublish{RoutingKey: []byte(key)}).Append(data, channel), channel)
		data = amqp.AppendBody(data, channel, body, amqp.FrameOverhead+3) // the longest take two frames
		if key == testStream {
			want = append(want, message{kind, body})
		}
	}
	p.write(data)
	p.call(1, &amqp.BasicConsume{Queue: testStream, ConsumerTag: "reader", NoAck: true}, &amqp.BasicConsumeOk{})
	for i, m := range want {
		p.expect(&amqp.BasicDeliver{})
		frame, err := p.nextFrame()
		must(t, err)
		var header amqp.ContentHeader
		must(t, header.Decode(frame.Payload))
		properties, err := header.Properties.Decode()
		must(t, err)
		if properties.Type != m.kind || header.BodySize != uint64(len(m.body)) {
			t.Fatalf("message %d has type %q and %d bytes, want %q and %d", i, properties.Type, header.BodySize, m.kind, len(m.body))
		}
		p.expectBody(m.body)
	}
}

func TestTooLargeAMessageIsRefusedAmongItsLike(t *testing.T) {
	const limit = 1000
	r := startRig(t, func(c *config.Config) { c.Limits.MaxMessageSize = limit })
	p := r.connect()
	p.write(slices.Concat(publishFrames(nil, 1), publishFrames(nil, limit), publishFrames(nil, limit+1), publishFrames(nil, 1)))
	var closed amqp.ChannelClose
	if p.expect(&closed); closed.Code != amqp.PreconditionFailed {
		t.Errorf("the channel was closed with %d %s", closed.Code, closed.Text)
	}
	if stored := r.server.broker.Totals().Published; stored != 2 {
		t.Errorf("%d messages were taken, want 2", stored)
	}
}
