package mqtt

import (
	"strconv"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
)

// forward publishes to the topic "t" with a producer's headers, and with a number unless that is 0.
func (r *rig) forward(session *broker.Session, sequence, number int64) {
	r.t.Helper()
	headers := amqp.Table(nil).With("x-producer-id", amqp.String("site")).With("x-producer-seq", amqp.Int64(sequence)).With("x-mqtt-retain", amqp.Bool(true))
	properties := (&amqp.BasicProperties{DeliveryMode: 2, Headers: headers}).Append(nil)
	pub := broker.NewPublication("amq.topic", "t", properties, strconv.AppendInt(nil, sequence, 10))
	publisher, confirms := session.NewPublisher(false), queue.NewConfirms(nil)
	must(r.t, publisher.Prepare(pub))
	if number != 0 {
		pub.Number = &message.Number{Producer: []byte("\x00test"), Sequence: number}
	}
	publisher.Add(pub, confirms)
	must(r.t, publisher.Flush())
	if !confirms.AllStored() {
		r.t.Fatalf("message %d was nacked", sequence)
	}
}

func TestWhoseRepeatsAreDroppedWhere(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fromUplink bool
		// Messages 1 and 2 are sent, and after a power cut 2 and then 1 again.
		numbers              [4]int64
		subscriber, retained string
		inQueue              int64
	}{
		"an uplink's resends":        {fromUplink: true, subscriber: "12", retained: "2", inQueue: 4},
		"a program's copies":         {subscriber: "1221", retained: "1", inQueue: 4},
		"QoS 2 resends":              {numbers: [4]int64{5, 6, 6, 5}, subscriber: "12", retained: "2", inQueue: 2},
		"QoS 2 with the same header": {numbers: [4]int64{5, 6, 7, 8}, subscriber: "1221", retained: "1", inQueue: 4},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.bind("stream", "stream")
			r.bind("queue", "classic")
			absent := r.connect(persistent("absent"))
			absent.subscribe("t", 1)
			r.leave(absent)
			for i, sequence := range []int64{1, 2, 2, 1} {
				if i == 2 {
					r.cutPower()
				}
				session := r.vhost().NewSession()
				if c.fromUplink {
					session.ServeUplink("site")
				}
				r.forward(session, sequence, c.numbers[i])
				session.Close()
			}
			back := r.connect(persistent("absent"))
			for _, payload := range c.subscriber {
				if m := back.receive(string(payload)); len(m.Properties) > 0 {
					t.Errorf("a subscriber sees the properties %q", m.Properties)
				}
			}
			r.connect(packet.Connect{}).publish(atLeastOnce("t", "end"))
			back.receive("end")
			back.subscribe("t", 1)
			back.receive(c.retained)
			session := r.vhost().NewSession()
			defer session.Close()
			for name, want := range map[string]int64{"stream": 2, "queue": c.inQueue} {
				q, err := session.Queue(name)
				must(t, err)
				if got := q.Parts.Store.Count(); got != want+1 {
					t.Errorf("the %s has %d messages, want %d", name, got, want+1)
				}
			}
		})
	}
}
