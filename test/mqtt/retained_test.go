package mqtt

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// [MQTT-3.3.1-5] to [MQTT-3.3.1-12]
func TestTheNewestRetainedMessageGoesToNewSubscriptions(t *testing.T) {
	start(t).inAllVersions(func(_ *testing.T, s site) {
		live := s.client().Subscribe("a", 1)
		publisher := s.client().Retain("a", "old").Retain("a", "new").Put("a", 1, "passing")
		for range 3 {
			expectDelivery(live, "a", 1, false)
		}
		late := s.client().Subscribe("a", 1)
		mq.ExpectSame(s.t, late.Next(), message{Topic: "a", Payload: "new", QoS: 1, Retain: true})
		late.ExpectNoMore().Subscribe("a", 1).Expect("new")

		publisher.Retain("a", "")
		mq.ExpectSame(s.t, live.Next(), message{Topic: "a", QoS: 1})
		s.client().Subscribe("a", 1).Subscribe("#", 1).ExpectNoMore()
	})
}

func TestARetainedMessageHasTheLowerOfTheTwoQoS(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		c := s.client()
		for published := range byte(3) {
			// It subscribes without waiting, which must not overtake the publish.
			c.Publish(message{Topic: "a", Payload: "m", QoS: published, Retain: true})
			for granted := range byte(3) {
				expectDelivery(c.Subscribe("a", granted), "a", min(granted, published), true)
				c.Unsubscribe("a")
			}
		}
		c.Publish(message{Topic: "a", Retain: true}).Subscribe("a", 1).ExpectNoMore()
	})
}

func TestRetainOptionsOfASubscription(t *testing.T) {
	s := start(t)
	const always, ifNew, never = 0, 1, 2
	publisher := s.client().Retain("a", "kept")
	for handling, want := range map[byte]string{always: "kept kept", ifNew: "kept", never: ""} {
		filter := subscription{Filter: "a", QoS: 1, RetainHandling: handling, ID: 5}
		c := s.client().SubscribeWith(filter).SubscribeWith(filter)
		if last := c.Expect(want); want != "" {
			harness.ExpectEqual(t, "the identifiers", last.SubscriptionIDs, []int{5})
		}
		c.ExpectNoMore()
	}
	c := s.client().SubscribeWith(subscription{Filter: "b", QoS: 1, RetainAsPublished: true})
	for qos := range byte(2) {
		for _, retain := range []bool{true, false} {
			publisher.Publish(message{Topic: "b", Payload: "m", QoS: qos, Retain: retain})
			expectDelivery(c, "b", qos, retain)
		}
	}
}

func TestRetainedMessagesSurvive(t *testing.T) {
	forEachRestart(t, func(t *testing.T, s site, restart func()) {
		full := fullMessage(2)
		full.Retain = true
		s.in(mq.V5).client().Publish(full)
		s.client().Publish(message{Topic: "a/0", Payload: "QoS0", Retain: true}).
			Retain("a/1", "old").Retain("a/1", "new").Retain("a/2", "cleared").Retain("a/2", "")
		restart()
		expectInAnyOrder(s.client().Subscribe("a/+", 1), "QoS0", "new")
		expectSameButOlder(t, s.in(mq.V5).client().Subscribe(full.Topic, 2).Next(), full)
	})
}

func TestAnUnacknowledgedRetainedMessageReturns(t *testing.T) {
	forEachBreak(t, func(t *testing.T, s site, interrupt func(*mq.Raw)) {
		s.client().Publish(message{Topic: "a", Payload: "kept", QoS: 2, Retain: true})
		r := s.rawSession("id").Subscribe("a", 2)
		first := r.ExpectMessage("kept")
		interrupt(r)
		again := s.rawSession("id").ExpectMessage("kept")
		harness.ExpectEqual(t, "ID, DUP and RETAIN", []any{again.ID, again.Duplicate, again.Retain}, []any{first.ID, true, true})
	})
}

func TestManyRetainedMessagesAllArrive(t *testing.T) {
	s := start(t)
	const count = 5000
	messages := make([]message, count)
	for i := range messages {
		messages[i] = message{Topic: fmt.Sprint("a/", i), Payload: fmt.Sprintf("%0200d", i), QoS: 1, Retain: true}
	}
	s.client().Publish(messages...)
	for qos := range byte(2) {
		o := s.guest().Persistent(qosName(qos))
		o.ReceiveMaximum = 50
		topics := map[string]bool{}
		o.ConnectRaw(t).Subscribe("a/+", qos).Drain(func(m message) bool {
			if topics[m.Topic] {
				t.Fatalf("%s came twice", m.Topic)
			}
			topics[m.Topic] = true
			return len(topics) < count
		})
	}
}

// A dashboard shows what came last, so the retained value must not follow a newer one, nor leave a gap.
// It may be ahead of live messages that were published during the SUBSCRIBE, which the standard does not order.
func TestSubscribingDuringUpdatesEndsOnTheNewestValue(t *testing.T) {
	s := start(t).in(mq.V311)
	for qos := range byte(2) {
		s.run(qosName(qos), func(t *testing.T, s site) {
			const perRound = 10
			publisher := s.raw()
			go func() { _ = publisher.Discard() }()
			for round := range 30 {
				r, newest := s.raw(), (round+1)*perRound
				for n := newest - perRound + 1; n <= newest; n++ {
					publisher.Publish(message{Topic: "a", Payload: strconv.Itoa(n), QoS: qos, ID: uint16(n), Retain: true})
					if n%perRound == round%perRound {
						r.Send(s.version.SubscribePacket(1, subscription{Filter: "a", QoS: qos}))
					}
				}
				r.Expect(mq.SUBACK)
				for shown, live := 0, 0; shown < newest; {
					m := r.Expect(mq.PUBLISH).Message
					n := numberOf(m)
					stale, gap := n < live || n == live && !m.Retain, !m.Retain && shown > 0 && n > shown+1
					if stale || gap {
						t.Fatalf("%d (RETAIN %v) came after %d, and the last live message was %d", n, m.Retain, shown, live)
					}
					shown = n
					if !m.Retain {
						live = n
					}
				}
				r.Drop()
			}
		})
	}
}

// [MQTT-3.3.2-5], [MQTT-3.3.2-6]
func TestTheExpiryOfARetainedMessageOnlyFalls(t *testing.T) {
	s := start(t)
	s.client().Retain("a/brief", "replaced").Publish(
		message{Topic: "a/brief", Payload: "brief", QoS: 1, Retain: true, Expiry: 1},
		message{Topic: "a/long", Payload: "long", QoS: 1, Retain: true, Expiry: 600})
	left := uint32(600)
	for _, restart := range []func(){s.Restart, s.KillAndRestart} {
		time.Sleep(1100 * time.Millisecond)
		restart()
		c := s.client().Subscribe("a/+", 1)
		m := c.Expect("long")
		if m.Expiry == 0 || m.Expiry >= left {
			t.Fatalf("the interval went from %d to %d", left, m.Expiry)
		}
		left = m.Expiry
		c.Subscribe("a/brief", 1).ExpectNoMore()
	}
}
