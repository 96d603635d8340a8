package amqp091

import (
	"bytes"
	"cmp"
	"slices"
	"testing"
	"time"

	"runnel/amqp"
)

// connectAs is connect for a client that names its library.
func (r *rig) connectAs(product string, limits amqp.ConnectionTuneOk) *peer {
	r.t.Helper()
	p := r.dial(loopback)
	p.write([]byte(amqp.ProtocolHeader))
	p.expect(&amqp.ConnectionStart{})
	properties := amqp.Table{}.With("product", amqp.String(product))
	p.call(0, &amqp.ConnectionStartOk{ClientProperties: properties, Mechanism: "PLAIN", Response: "\x00guest\x00guest"}, &amqp.ConnectionTune{})
	p.write(frames(0, &limits))
	p.call(0, &amqp.ConnectionOpen{VirtualHost: "/"}, &amqp.ConnectionOpenOk{})
	p.call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	p.call(1, declareStream(testStream), &amqp.QueueDeclareOk{})
	return p
}

func TestNumbersAreNotWidenedBeyondAFrame(t *testing.T) {
	p := startRig(t).connectAs("Bunny", amqp.ConnectionTuneOk{FrameMax: amqp.MinFrameMax})
	list := func(element string) amqp.Table {
		return amqp.Table{}.With("list", amqp.ArrayValue(bytes.Repeat([]byte(element), 1000)))
	}
	p.write(publishFrames(list("U\x00\x07"), 0))
	p.call(1, &amqp.BasicConsume{Queue: testStream, ConsumerTag: "reader"}, &amqp.BasicConsumeOk{})
	p.expect(&amqp.BasicDeliver{})
	header, err := p.nextFrame()
	if err != nil || !bytes.Contains(header.Payload, list("s\x00\x07")) {
		t.Fatalf("got %.60q, %v", header.Payload, err)
	}
}

func TestRetypingAllocatesNothingPerMessage(t *testing.T) {
	p := startRig(t).connectAs("py-amqp", amqp.ConnectionTuneOk{})
	p.write(slices.Repeat(unlikeMessages(), rounds+2))
	p.call(1, &amqp.BasicQos{PrefetchCount: messagesPerRound}, &amqp.BasicQosOk{})
	p.call(1, &amqp.BasicConsume{Queue: testStream, ConsumerTag: "reader"}, &amqp.BasicConsumeOk{})
	var delivery amqp.BasicDeliver
	expectNoAllocationPerMessage(t, func() {
		for range messagesPerRound {
			p.expect(&delivery)
		}
		p.write(frames(1, &amqp.BasicAck{DeliveryTag: delivery.DeliveryTag, Multiple: true}))
	})
}

func TestWhichConsumersAPrefetchReaches(t *testing.T) {
	// A step is a prefetch to set, or one of these.
	const consume, declare, wait = -1, -2, -3
	for name, test := range map[string]struct {
		product string
		steps   []int
		want    int64 // the first consumer's limit
	}{
		"higher, at first":                 {"", []int{10}, 2},
		"none, at first":                   {"", []int{0}, 2},
		"lower, at once":                   {"", []int{1}, 1},
		"higher, with no consume":          {"", []int{10, wait}, 10},
		"none, with no consume":            {"", []int{0, wait}, 0},
		"higher, for the next":             {"", []int{10, consume, wait}, 2},
		"lower, for the next":              {"", []int{1, consume, wait}, 2},
		"the same, for each of the next":   {"", []int{10, consume, 10, wait}, 2},
		"higher, for a late one":           {"", []int{10, wait, consume}, 2},
		"higher, while declaring":          {"", []int{10, declare, wait, declare, wait}, 2},
		"higher, after declaring":          {"", []int{10, declare, wait, wait}, 10},
		"higher, with no end of declaring": {"", append([]int{10}, slices.Repeat([]int{declare, wait}, maxPrefetchDelays)...), 10},
		"one for it and one for the next":  {"", []int{5, wait, 10, consume, wait}, 5},
		"two changes in a row":             {"", []int{5, 10}, 5},
		"py-amqp, for the next":            {"py-amqp", []int{10, consume, wait}, 2},
		"Celery holds task after task":     {"py-amqp", []int{3, wait, 4}, 4},
		"Celery adds a queue":              {"py-amqp", []int{3, 4, consume}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t)
			r.server.prefetchDelay = time.Hour
			p := r.connectAs(test.product, amqp.ConnectionTuneOk{})
			p.call(1, &amqp.BasicQos{PrefetchCount: 2}, &amqp.BasicQosOk{})
			p.call(1, &amqp.BasicConsume{Queue: testStream, ConsumerTag: "first"}, &amqp.BasicConsumeOk{})
			c := r.server.openConnections()[0]
			c.out.mu.Lock()
			ch := c.channels[1]
			first := ch.consumers["first"]
			c.out.mu.Unlock()
			var last *prefetchChange // its timer may fire though it was stopped
			for _, step := range test.steps {
				switch step {
				case consume:
					p.call(1, &amqp.BasicConsume{Queue: testStream}, &amqp.BasicConsumeOk{})
				case declare:
					p.call(1, declareStream("other"), &amqp.QueueDeclareOk{})
				case wait:
					(&consuming{conn: c, out: &c.out}).endPrefetchDelay(ch, last)
				default:
					p.call(1, &amqp.BasicQos{PrefetchCount: uint16(step)}, &amqp.BasicQosOk{})
					c.out.mu.Lock()
					last = cmp.Or(ch.prefetchChange, last)
					c.out.mu.Unlock()
				}
			}
			if got := (consumerPeer{c, first}).Describe().Prefetch; got != test.want {
				t.Errorf("got a prefetch of %d, want %d", got, test.want)
			}
		})
	}
}
