package memory

import (
	"strconv"
	"testing"

	"runnel/amqp"
	"runnel/test/harness"
)

func TestAMillionKeysAreKeptAndTheNextIsRefusedByName(t *testing.T) {
	const limit = 1 << 20
	b := startBox(t)
	s := b.NewStream(t, table{"x-stream-keep-last": true, "x-max-length": 1000})
	must(t, b.Connect(t).QueueBind(s.Name, "", "amq.fanout", false, nil))
	raw := b.ConnectRaw(t)
	start := len(harness.Frames(1, &amqp.BasicPublish{}))
	content := harness.PublishFrames("", nil, []byte("21.5"))[start:]
	var frames []byte
	for i := range limit {
		frames = (&amqp.BasicPublish{Exchange: []byte("amq.fanout"), RoutingKey: []byte("site.sensor." + strconv.Itoa(i))}).Append(frames, 1)
		frames = append(frames, content...)
		if i%4096 == 4095 {
			raw.Write(frames)
			frames = frames[:0]
		}
	}
	raw.RoundTrip()
	c := b.Confirming(t)
	harness.ExpectEqual(t, "the nacks", c.Offer("amq.fanout", "one more", harness.Persistent("1")), 1)
	c.Route("amq.fanout", "site.sensor.0", harness.Persistent("new"))
	b.expectSurvival()
	s.ExpectCount(limit)
	args := table{"x-stream-offset": "current", "x-stream-routing-key": []any{"*.sensor.0", "site.*.7"}}
	b.Connect(t).SubscribeWith(s.Name, harness.ConsumeFlags{}, args).Expect("21.5 new")
}
