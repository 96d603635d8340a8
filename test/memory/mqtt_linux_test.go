package memory

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

const withMQTT = "RUNNEL_MQTT_ADDR=127.0.0.1:0"

func (b *box) mqtt(id string) mq.Options {
	return mq.Options{Addr: b.MQTTAddr, Version: mq.V5, ID: id, User: "guest", Password: "guest"}
}

// expectMQTTSurvival is expectSurvival, and an MQTT client afterwards.
func (b *box) expectMQTTSurvival() {
	b.T.Helper()
	b.expectSurvival()
	b.mqtt("last").Connect(b.T).Subscribe("last", 0).Put("last", 1, "m").Expect("m")
}

func padded(topic string, qos byte, size int) mq.Message {
	return mq.Message{Topic: topic, QoS: qos, Payload: strings.Repeat(" ", size)}
}

// publishAll sends so many messages of QoS 1, and waits for their PUBACKs.
func (b *box) publishAll(m mq.Message, count int) {
	b.T.Helper()
	r := b.mqtt("publisher").In(mq.V311).ConnectRaw(b.T)
	r.SendInBackground(mq.V311.Flood(m, count))
	for range count {
		r.Expect(mq.PUBACK)
	}
}

func drain(r *mq.Raw, count int) {
	r.T.Helper()
	r.Drain(func(mq.Message) bool {
		count--
		return count > 0
	})
}

func TestMQTTPublishersThatBurstAreAllAcknowledged(t *testing.T) {
	for _, c := range []struct{ clients, count, size int }{{16, 2, 3 * miB}, {300, 1, 400 * kiB}, {400, 500, 100}} {
		t.Run(fmt.Sprintf("%d send %d of %d bytes", c.clients, c.count, c.size), func(t *testing.T) {
			b := startBox(t, withMQTT)
			b.mqtt("").Persistent("away").ConnectRaw(t).Subscribe("a", 1).Disconnect()
			var clients []*mq.Raw
			for i := range c.clients {
				clients = append(clients, b.mqtt(fmt.Sprint(i)).In(mq.V311).ConnectRaw(t))
			}
			data := mq.V311.Flood(padded("a", 1, c.size), c.count)
			for _, r := range clients {
				r.SendInBackground(data)
			}
			for _, r := range clients {
				for range c.count {
					r.Expect(mq.PUBACK)
				}
			}
			b.expectMQTTSurvival()
			drain(b.mqtt("").Persistent("away").ConnectRaw(t), c.clients*c.count)
		})
	}
}

func TestMQTTSubscribersThatStopReadingHoldLittle(t *testing.T) {
	for qos := range byte(2) {
		for _, size := range []int{1000, 200 * kiB} {
			t.Run(fmt.Sprintf("QoS %d and %d bytes", qos, size), func(t *testing.T) {
				b := startBox(t, withMQTT)
				for i := range 400 {
					b.mqtt("").In(mq.V311).Persistent(fmt.Sprint(i)).ConnectRaw(t).Subscribe("a", qos)
				}
				count := 12 * miB / size
				b.mqtt("").Persistent("reader").ConnectRaw(t).Subscribe("a", 1).Disconnect()
				b.mqtt("passing").ConnectRaw(t).Send(mq.V5.Flood(padded("a", 0, size), count/4))
				b.publishAll(padded("a", 1, size), count)
				drain(b.mqtt("").Persistent("reader").ConnectRaw(t), count/10)
				b.expectMQTTSurvival()
			})
		}
	}
}

func TestMQTTRetainedMessagesLargerThanTheMemoryAreServed(t *testing.T) {
	b := startBox(t, withMQTT)
	const count = 2000
	publisher := b.mqtt("publisher").In(mq.V311).ConnectRaw(t)
	for i := range count {
		m := padded(fmt.Sprint("a/", i), 1, 40*kiB)
		m.Retain, m.ID = true, uint16(i+1)
		publisher.Publish(m)
	}
	for range count {
		publisher.Expect(mq.PUBACK)
	}
	for i := range 200 {
		b.mqtt(fmt.Sprint(i)).ConnectRaw(t).Subscribe("#", byte(i%2))
	}
	drain(b.mqtt("reader").ConnectRaw(t).Subscribe("#", 1), count)
	b.expectSurvival()
	drain(b.mqtt("reader").ConnectRaw(t).Subscribe("#", 0), count)
}

// A packet's length is a claim. Room is for the bytes that come.
func TestMQTTPacketsThatStopHalfwayHoldLittle(t *testing.T) {
	b := startBox(t, withMQTT)
	start := mq.V5.PublishPacket(padded("a", 1, 3*miB))[:300*kiB]
	for i := range 200 {
		b.mqtt(fmt.Sprint(i)).ConnectRaw(t).SendInBackground(start)
		b.mqtt("").Dial(t).SendInBackground(slices.Concat([]byte{byte(mq.CONNECT)}, start[1:]))
	}
	b.mqtt("small").Connect(t).ExpectNoMore()
	b.expectMQTTSurvival()
}

// untilRefused asks for more than the memory could hold, one at a time.
func untilRefused(t *testing.T, most int, ask func(i int) mq.Answer) {
	t.Helper()
	for i := range most {
		if answer := ask(i); answer.Code >= mq.Failure {
			answer.Expect(t, mq.QuotaExceeded)
			t.Logf("number %d was refused: %s", i+1, answer.Reason)
			return
		}
	}
	t.Logf("all %d were taken", most)
}

// leaveSession makes a session, and drops its connection.
func leaveSession(t *testing.T, o mq.Options) mq.Answer {
	r := o.Dial(t)
	r.Send(o.ConnectPacket())
	defer r.Drop()
	return r.Expect(mq.CONNACK).Answer
}

func TestMQTTStateIsBoundedByTheMemory(t *testing.T) {
	long := strings.Repeat("x", 60_000)
	for name, fill := range map[string]func(t *testing.T, b *box){
		"long client IDs": func(t *testing.T, b *box) {
			untilRefused(t, 1500, func(i int) mq.Answer { return leaveSession(t, b.mqtt("").Persistent(fmt.Sprint(i, long))) })
		},
		"wills that wait": func(t *testing.T, b *box) {
			untilRefused(t, 1500, func(i int) mq.Answer {
				o := b.mqtt("").Persistent(fmt.Sprint(i)).WithWill("will", long)
				o.WillDelay = 3600
				return leaveSession(t, o)
			})
		},
		"deep filters": func(t *testing.T, b *box) {
			var r *mq.Raw
			untilRefused(t, 2000, func(i int) mq.Answer {
				if i%8 == 0 {
					r = b.mqtt("").Persistent(fmt.Sprint(i)).ConnectRaw(t)
				}
				filters := make([]mq.Subscription, 32)
				for j := range filters {
					filters[j] = mq.Subscription{Filter: fmt.Sprint(i, "-", j, strings.Repeat("/+", 120)), QoS: 1}
				}
				suback := r.TrySubscribe(filters...)
				return mq.Answer{Code: slices.Max(suback.Codes), Reason: suback.Reason}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := startBox(t, withMQTT)
			b.mqtt("").Persistent("early").Connect(t).Subscribe("a", 1).Disconnect()
			fill(t, b)
			b.expectSurvival()
			b.mqtt("").Persistent("early").Connect(t).ExpectPresent(true).Put("a", 1, "m").Expect("m")
		})
	}
}

func TestAsManyMQTTClientsAsAreAllowedOverTLS(t *testing.T) {
	t.Parallel()
	secured := harness.NewTLSBroker(t, "GOMEMLIMIT=", withMQTT, "RUNNEL_MQTT_TLS_ADDR=127.0.0.1:0")
	b := &box{secured.Broker, newGroup(t)}
	b.start()
	var clients []*mq.Raw
	// Of the 128 that are allowed, a few are left for the check at the end.
	for i := range 124 {
		o := b.mqtt(fmt.Sprint(i))
		o.Addr, o.TLS = b.MQTTSAddr, secured.ClientConfig(nil)
		clients = append(clients, o.ConnectRaw(t).Subscribe(fmt.Sprint(i), 1))
	}
	for i, r := range clients {
		r.SendInBackground(mq.V5.Flood(padded(fmt.Sprint(i), 1, 300*kiB), 1))
	}
	for _, r := range clients {
		r.Expect(mq.PUBACK, mq.PUBLISH)
		r.Expect(mq.PUBACK, mq.PUBLISH)
	}
	b.expectMQTTSurvival()
}
