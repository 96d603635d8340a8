package mqtt

import (
	"testing"
	"time"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// forEachBreak runs a test with a lost link as well as with each restart.
func forEachBreak(t *testing.T, test func(t *testing.T, s site, interrupt func(*mq.Raw))) {
	t.Parallel()
	t.Run("link", func(t *testing.T) {
		start(t).inVersions(func(t *testing.T, s site) { test(t, s, func(r *mq.Raw) { r.Drop() }) })
	})
	t.Run("broker", func(t *testing.T) {
		forEachRestart(t, func(t *testing.T, s site, restart func()) { test(t, s, func(*mq.Raw) { restart() }) })
	})
}

// [MQTT-4.3.3-10], [MQTT-4.3.3-12]
func TestAQoS2PublishIsTakenOnceUntilItsIDIsReleased(t *testing.T) {
	forEachBreak(t, func(t *testing.T, s site, interrupt func(*mq.Raw)) {
		s.session("subscriber").Subscribe("a", 2).Disconnect()
		s.bound("queue", "a", nil)
		m := message{Topic: "a", Payload: "first", QoS: 2, ID: 7}
		r := s.rawSession("publisher")
		r.Publish(m)
		r.ExpectAck(mq.PUBREC, 7)
		interrupt(r)

		r, m.Duplicate = s.rawSession("publisher"), true
		r.Publish(m)
		r.ExpectAck(mq.PUBREC, 7)
		r.Ack(mq.PUBREL, 7)
		r.ExpectAck(mq.PUBCOMP, 7)
		interrupt(r)

		// The first attempt at this one was lost on the way.
		r, m.Payload = s.rawSession("publisher"), "second"
		r.Publish(m)
		r.ExpectAck(mq.PUBREC, 7)
		r.Ack(mq.PUBREL, 7)
		r.ExpectAck(mq.PUBCOMP, 7)
		r.Ack(mq.PUBREL, 7)
		r.Expect(mq.PUBCOMP).Expect(t, 0, mq.PacketIdentifierNotFound)

		c := s.session("subscriber")
		c.Expect("first second")
		c.ExpectNoMore()
		s.bound("queue", "a", nil).Drain("first second")
	})
}

func TestARepeatInTheSameWriteIsTakenOnce(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		c, r := s.client().Subscribe("a", 2), s.raw()
		publish := func(payload string, duplicate bool) []byte {
			return s.version.PublishPacket(message{Topic: "a", Payload: payload, QoS: 2, ID: 1, Duplicate: duplicate})
		}
		r.Send(publish("first", false), publish("first", true), mq.AckPacket(mq.PUBREL, 1), publish("second", false), mq.AckPacket(mq.PUBREL, 1))
		c.Expect("first second")
		c.ExpectNoMore()
	})
}

// [MQTT-4.3.3-6], [MQTT-4.4.0-1]
func TestAQoS2DeliveryResumesAtItsStage(t *testing.T) {
	forEachBreak(t, func(t *testing.T, s site, interrupt func(*mq.Raw)) {
		r := s.rawSession("id").Subscribe("a", 2)
		s.client().Put("a", 2, "once")
		id := r.ExpectMessage("once").ID
		interrupt(r)

		r = s.rawSession("id")
		again := r.ExpectMessage("once")
		harness.ExpectEqual(t, "ID and DUP", []any{again.ID, again.Duplicate}, []any{id, true})
		r.Ack(mq.PUBREC, id)
		r.ExpectAck(mq.PUBREL, id)
		interrupt(r)

		r = s.rawSession("id")
		r.ExpectAck(mq.PUBREL, id)
		r.Ack(mq.PUBCOMP, id)
		s.client().Put("a", 2, "next")
		r.ExpectMessage("next")
	})
}

// [MQTT-4.3.3-7]
func TestAQoS2DeliveryThatExpiresAfterItsPUBRECIsStillReleased(t *testing.T) {
	s := start(t)
	r := s.rawSession("id").Subscribe("a", 2)
	s.client().Publish(message{Topic: "a", Payload: "brief", QoS: 2, Expiry: 3})
	id := r.ExpectMessage("brief").ID
	r.Ack(mq.PUBREC, id)
	r.ExpectAck(mq.PUBREL, id)
	r.Drop()
	time.Sleep(3200 * time.Millisecond)
	s.client().Put("a", 2, "next")
	r = s.rawSession("id")
	r.ExpectAck(mq.PUBREL, id)
	r.ExpectMessage("next")
}

// [MQTT-4.4.0-2]
func TestADeliveryThatTheClientRefusesIsOver(t *testing.T) {
	s := start(t)
	r := s.rawSession("id").Subscribe("a", 2)
	s.client().Put("a", 1, "1").Put("a", 2, "2")
	first, second := r.ExpectMessage("1"), r.ExpectMessage("2")
	r.Send(mq.AckPacket(mq.PUBACK, first.ID, mq.Failure), mq.AckPacket(mq.PUBREC, second.ID, mq.QuotaExceeded))
	r.Ping()
	r.Disconnect()
	s.client().Put("a", 2, "3")
	s.rawSession("id").ExpectMessage("3")
}

func TestACleanStartForgetsPacketIDs(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		c := s.client().Subscribe("a", 2)
		for _, o := range []mq.Options{s.guest().Persistent("id"), s.guest().Named("id")} {
			r := o.ConnectRaw(t)
			r.Publish(message{Topic: "a", Payload: "m", QoS: 2, ID: 1})
			r.ExpectAck(mq.PUBREC, 1)
			r.Drop()
			c.Expect("m")
		}
	})
}

func TestQoS2IsExactlyOnceThroughCutsAndKills(t *testing.T) {
	t.Parallel()
	for _, v := range []mq.Version{mq.V311, mq.V5} {
		t.Run(v.String(), func(t *testing.T) {
			s := start(t).in(v)
			s.bound("record", "exactly.once", harness.StreamArgs(nil))
			traffic := mq.NewExactlyOnce(t, s.guest(), uint64(v))
			for round := range 24 {
				traffic.Run(s.guest())
				if round%2 == 1 {
					s.KillAndRestart()
				}
				traffic.Cut()
			}
			traffic.Finish(s.guest())
			s.amqp().Prefetch(1000).SubscribeWith("record", harness.ConsumeFlags{}, harness.From("first")).Expect(mq.Numbers(1, traffic.Sent))
		})
	}
}
