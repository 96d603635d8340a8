package mqtt

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// announce is the start of a packet whose rest never comes.
func announce(first byte, length int) []byte {
	return binary.AppendUvarint([]byte{first}, uint64(length))
}

func TestTheLimitOnAPayload(t *testing.T) {
	const limit = 512 * harness.KiB
	start(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=512KiB").inVersions(func(t *testing.T, s site) {
		watcher, largest := s.client().Subscribe("#", 1), message{Topic: strings.Repeat("t", 255), Payload: strings.Repeat("x", limit), QoS: 1}
		over, announced := s.raw(), s.raw()
		over.SendInBackground(s.version.PublishPacket(message{Topic: "a", Payload: largest.Payload + "x"}))
		announced.Send(announce(byte(mq.PUBLISH), 200*harness.MiB))
		for _, r := range []*mq.Raw{over, announced} {
			if answer := r.ExpectClosed(mq.PacketTooLarge); s.version == mq.V5 {
				answer.Names(t, "limits.max_message_size")
			}
		}
		s.client().Publish(largest)
		mq.ExpectSame(t, watcher.Next(), largest)
		if s.version == mq.V5 {
			harness.ExpectEqual(t, "the Maximum Packet Size", int(*watcher.Granted.MaximumPacketSize), limit+harness.KiB)
		}
	})
	// Later there would be nobody to tell.
	t.Run("a will", func(t *testing.T) {
		o := start(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=16KiB").guest().WithWill("a", strings.Repeat("x", 17*harness.KiB))
		_, answer := o.TryConnect(t)
		answer.Expect(t, mq.PacketTooLarge, mq.QuotaExceeded, mq.ImplementationSpecific)
	})
}

func TestTheLimitOnOtherPackets(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		filters := make([]subscription, 380)
		for i := range filters {
			filters[i].Filter = fmt.Sprintf("%01024d", i)
		}
		r := s.raw()
		harness.ExpectEqual(t, "the codes", r.TrySubscribe(filters...).Codes, make([]byte, len(filters)))
		r.Send(announce(byte(mq.SUBSCRIBE)|2, 384*harness.KiB+1))
		r.ExpectClosed(mq.PacketTooLarge)

		longest := strings.Repeat("x", 65535)
		watcher := s.client().Subscribe("will", 1)
		s.guest().Named(longest).WithWill("will", longest).Connect(t).Drop()
		watcher.Expect(longest)
	})
}

func TestTheLimitOnAFilter(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		c := s.client().Subscribe(strings.Repeat("/", 1024), 1)
		c.TrySubscribe(subscription{Filter: strings.Repeat("/", 1025)}).Expect(t, s.version.Pick(mq.Failure, mq.TopicFilterInvalid))
		c.ExpectNoMore()
	})
}

func TestTheLimitOnProperties(t *testing.T) {
	s := start(t)
	c := s.client().Subscribe("a", 1)
	pair := mq.Pair{Key: "twice", Value: strings.Repeat("v", 30_000)}
	m := message{Topic: "a", QoS: 1, User: []mq.Pair{pair, pair}}
	c.Publish(m)
	mq.ExpectSame(t, c.Next(), m)
	m.User = slices.Repeat(m.User, 3)
	c.ExpectRefusal(m, mq.ImplementationSpecific).Names(t, "properties")
	c.ExpectNoMore()
}

func TestARefusalAtQoS0IsADisconnect(t *testing.T) {
	r := start(t).raw()
	r.Publish(message{Topic: strings.Repeat("t", 256)})
	r.ExpectClosed(mq.TopicNameInvalid).Names(t, "255")
}

func TestTheLimitOnRetainedTopics(t *testing.T) {
	s := start(t, "RUNNEL_LIMITS_MAX_KEYS=3")
	c := s.client().Retain("a", "1").Retain("b", "2").Retain("c", "3")
	over := message{Topic: "d", Payload: "4", QoS: 1, Retain: true}
	c.ExpectRefusal(over, mq.QuotaExceeded).Names(t, "limits.max_keys")
	s.in(mq.V311).client().ExpectRefusal(over)
	r := s.raw()
	r.Publish(message{Topic: "d", Payload: "4", Retain: true})
	r.ExpectClosed(mq.QuotaExceeded)
	c.Retain("a", "replaced").Retain("b", "").Publish(over)
	expectInAnyOrder(s.client().Subscribe("#", 1), "replaced", "3", "4")
}

func TestTheLimitOnUnacknowledgedDeliveries(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		const limit = 1024
		r := s.raw().Subscribe("a", 1)
		s.client().Put("a", 1, mq.Numbers(1, limit+1))
		var last message
		for payload := range strings.FieldsSeq(mq.Numbers(1, limit)) {
			last = r.ExpectMessage(payload)
		}
		r.Ping()
		r.Ack(mq.PUBACK, last.ID)
		r.ExpectMessage(fmt.Sprint(limit + 1))
	})
}

func TestOlderVersionsMayLeaveEveryPacketIDUnreleased(t *testing.T) {
	s := start(t).in(mq.V311)
	const count = 65535
	r := s.rawSession("id")
	r.SendInBackground(mq.V311.Flood(message{Topic: "a", QoS: 2}, count))
	for id := range count {
		r.ExpectAck(mq.PUBREC, uint16(id+1))
	}
	s.KillAndRestart()
	watcher := s.client().Subscribe("a", 2)
	r = s.rawSession("id")
	r.Publish(message{Topic: "a", Payload: "repeat", QoS: 2, ID: count, Duplicate: true})
	r.ExpectAck(mq.PUBREC, count)
	watcher.ExpectNoMore()
}

func TestTheLimitOnConnectionsIsSharedWithAMQP(t *testing.T) {
	s := start(t, "RUNNEL_LIMITS_MAX_CONNECTIONS=3")
	s.amqp()
	staying, leaving := s.client(), s.client()
	_, answer := s.guest().TryConnect(t)
	answer.Expect(t, mq.QuotaExceeded, mq.ServerBusy, mq.ServerUnavailable).Names(t, "limits.max_connections")
	_, answer = s.in(mq.V311).guest().TryConnect(t)
	answer.Expect(t, serverUnavailable)
	staying.ExpectNoMore()
	leaving.Disconnect()
	eventually(t, "room for a connection", func() bool {
		_, answer := s.guest().TryConnect(t)
		return answer.Code == 0
	})
}

func TestSessionsAndSubscriptionsStopAtTheirShareOfTheMemory(t *testing.T) {
	s := start(t, "RUNNEL_LIMITS_MEMORY=64MiB")
	long := strings.Repeat("x", 60_000)
	var refusal mq.Answer
	for i := 0; refusal.Code == 0 && i < 1000; i++ {
		o := s.guest().Persistent(fmt.Sprint(i, long))
		r := o.Dial(t)
		r.Send(o.ConnectPacket())
		refusal = r.Expect(mq.CONNACK).Answer
		r.Drop()
	}
	refusal.Expect(t, mq.QuotaExceeded).Names(t, "limits.memory")

	c := s.session("0" + long).ExpectPresent(true)
	refusal = mq.Answer{}
	for i := 0; refusal.Code == 0 && i < 1000; i++ {
		refusal = c.TrySubscribe(subscription{Filter: fmt.Sprintf("%01000d", i)})
	}
	refusal.Expect(t, mq.QuotaExceeded).Names(t, "limits.memory")
	s.guest().Named("1" + long).Connect(t).Disconnect()
	c.ExpectNoMore()
}

// [MQTT-3.1.2-24]
func TestConnackKeepsToTheClientsMaximumPacketSize(t *testing.T) {
	o := start(t).guest()
	for _, o.MaxPacketSize = range []uint32{2, 5, 12} {
		r := o.Dial(t)
		r.Send(o.ConnectPacket())
		if p, err := r.Read(); err == nil && p.Size > int(o.MaxPacketSize) {
			t.Errorf("got %d bytes under a limit of %d", p.Size, o.MaxPacketSize)
		}
	}
}
