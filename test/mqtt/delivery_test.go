package mqtt

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// [MQTT-3.8.4-8]
func TestADeliveryHasTheLowerOfTheTwoQoS(t *testing.T) {
	start(t).inAllVersions(func(_ *testing.T, s site) {
		for granted := range byte(3) {
			topic := qosName(granted)
			subscribers := []*mq.Client{s.client().Subscribe(topic, granted), s.session(topic).Subscribe(topic, granted)}
			for published := range byte(3) {
				s.client().Put(topic, published, "m")
				for _, c := range subscribers {
					expectDelivery(c, topic, min(granted, published), false)
				}
			}
		}
	})
}

// [MQTT-4.6.0-6]
func TestEachPublishersMessagesKeepTheirOrder(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		for qos := range byte(3) {
			subscribers := []*mq.Client{s.in(mq.V311).client().Subscribe("a/+", qos), s.in(mq.V5).session(qosName(qos)).Subscribe("a/+", qos)}
			numbers := mq.Numbers(1, 400)
			messages := mq.Messages("a/", qos, numbers)
			for i := range messages {
				messages[i].Topic += strconv.Itoa(i % 7)
			}
			s.client().Publish(messages...)
			for _, c := range subscribers {
				c.Expect(numbers)
				c.ExpectNoMore().Disconnect()
			}
		}
	})
}

// The standard orders only messages of one QoS. runnel promises more.
func TestMessagesOfMixedQoSKeepTheirOrder(t *testing.T) {
	s := start(t)
	for granted := range byte(3) {
		s.run(qosName(granted), func(_ *testing.T, s site) {
			c, r := s.session("id").Subscribe("a", granted), s.raw()
			var packets [][]byte
			for n := 1; n <= 30; n++ {
				packets = append(packets, mq.V5.PublishPacket(message{Topic: "a", Payload: strconv.Itoa(n), QoS: byte(n % 2), ID: uint16(n)}))
			}
			for range 30 { // the order is at stake only if the subscriber's writer runs meanwhile
				r.Send(packets...)
				c.Expect(mq.Numbers(1, 30))
			}
		})
	}
}

func TestFiltersMatchLiveAndRetainedTopics(t *testing.T) {
	topics := []string{"a", "A", "a/", "/a", "/", "a/b", "a//b", "a/b/c", "a.b", "a.b/c", "a/*", "a b/ü", "d/$online", "$a/x", "b/x"}
	matches := map[string][]string{
		"a": {"a"}, "a/": {"a/"}, "a/b": {"a/b"}, "a.b": {"a.b"}, "a/*": {"a/*"}, "*": nil, "a.b/+": {"a.b/c"},
		"+":     {"a", "A", "a.b"},
		"a/+":   {"a/", "a/b", "a/*"},
		"a/#":   {"a", "a/", "a/b", "a//b", "a/b/c", "a/*"},
		"a/+/#": {"a/", "a/b", "a//b", "a/b/c", "a/*"},
		"a/+/b": {"a//b"},
		"/+":    {"/a", "/"},
		"/#":    {"/a", "/"},
		"+/+":   {"a/", "/a", "/", "a/b", "a.b/c", "a/*", "a b/ü", "d/$online", "b/x"},
		"+/ü":   {"a b/ü"},
		// [MQTT-4.7.2-1]
		"#":    slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return topic == "$a/x" }),
		"+/x":  {"b/x"},
		"$a/#": {"$a/x"},
		"$a/+": {"$a/x"},
		"d/+":  {"d/$online"},
	}
	start(t).inVersions(func(_ *testing.T, s site) {
		live := map[string]*mq.Client{}
		for filter := range matches {
			live[filter] = s.client().Subscribe(filter, 1)
		}
		publisher := s.client()
		for _, topic := range topics {
			publisher.Publish(message{Topic: topic, Payload: topic}).Retain(topic, topic)
		}
		for filter, want := range matches {
			expectInAnyOrder(live[filter], slices.Concat(want, want)...)
			expectInAnyOrder(live[filter].Subscribe(filter, 1), want...)
		}
	})
}

// [MQTT-3.3.4-2], [MQTT-3.3.4-4]
func TestOverlappingFiltersGiveTheHighestQoSAndEveryIdentifier(t *testing.T) {
	s := start(t)
	r := s.raw()
	const highestID = 268_435_455
	for _, filter := range []subscription{{Filter: "a/+", ID: 1}, {Filter: "a/#", QoS: 2, ID: highestID}, {Filter: "a/b", QoS: 1}, {Filter: "b", ID: 4}} {
		r.TrySubscribe(filter).Expect(t, filter.QoS)
	}
	for qos := range byte(3) {
		s.client().Put("a/b", qos, "once")
		m := r.ExpectMessage("once")
		harness.ExpectEqual(t, "QoS and identifiers", []any{m.QoS, slices.Sorted(slices.Values(m.SubscriptionIDs))}, []any{qos, []int{1, highestID}})
	}
	r.Ping()
}

// [MQTT-3.8.4-3]
func TestSubscribingAgainReplacesTheSubscription(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		c := s.session("id").SubscribeWith(subscription{Filter: "a", QoS: 2, ID: 7}).Subscribe("a", 1)
		s.client().Put("a", 2, "m")
		harness.ExpectEqual(t, "the identifiers", expectDelivery(c, "a", 1, false).SubscriptionIDs, []int(nil))
		c.ExpectNoMore()
	})
}

func TestUnsubscribeEndsOnlyTheFilterItSpells(t *testing.T) {
	start(t).inAllVersions(func(t *testing.T, s site) {
		c := s.session("id").Subscribe("a/b", 1).Subscribe("a/c", 1)
		c.Unsubscribe("a/+").Expect(t, s.version.Pick(0, mq.NoSubscriptionExisted))
		c.Unsubscribe("a/b").Expect(t, 0)
		s.client().Put("a/b", 0, "ended").Put("a/b", 1, "ended").Put("a/c", 1, "kept")
		c.Expect("kept")
	})
}

// [MQTT-3.8.4-6]
func TestOneSubscribeHasACodeForEachFilter(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		o, name := s.newUser()
		s.limitTopics(name, "", "^[ab]$")
		suback := o.ConnectRaw(t).TrySubscribe(subscription{Filter: "a", QoS: 2}, subscription{Filter: "forbidden"}, subscription{Filter: "b", QoS: 1})
		harness.ExpectEqual(t, "the codes", suback.Codes, []byte{2, s.version.Pick(mq.Failure, mq.NotAuthorized), 1})
	})
}

func TestASubscriptionGetsNothingFromBeforeIt(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		s.session("keeps the messages").Subscribe("#", 1).Disconnect()
		o := s.guest().Persistent("behind")
		o.ReceiveMaximum = 1
		r := o.ConnectRaw(s.t).Subscribe("a", 1)
		publisher := s.client().Put("a", 1, "1 2").Put("b", 1, "early")
		r.Send(s.version.SubscribePacket(2, subscription{Filter: "b", QoS: 1}))
		for r.Expect(mq.PUBLISH, mq.SUBACK).Kind != mq.SUBACK {
		}
		r.Drop()
		publisher.Put("b", 1, "late")
		s.session("behind").Expect("1 2 late")
	})
}

func TestPacketIDsOfTheTwoDirectionsAreApart(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		r := s.rawSession("id").Subscribe("in", 1)
		s.client().Put("in", 1, "held")
		held := r.ExpectMessage("held")
		r.Publish(message{Topic: "out", QoS: 1, ID: held.ID})
		r.ExpectAck(mq.PUBACK, held.ID)
		r.Publish(message{Topic: "out", QoS: 2, ID: held.ID})
		r.ExpectAck(mq.PUBREC, held.ID)
		r.Ack(mq.PUBREL, held.ID)
		r.ExpectAck(mq.PUBCOMP, held.ID)
		r.Drop()
		again := s.rawSession("id").ExpectMessage("held")
		harness.ExpectEqual(t, "ID and DUP", []any{held.Duplicate, again.ID, again.Duplicate}, []any{false, held.ID, true})
	})
}

func TestOneHeldMessageStallsNothingWhilePacketIDsWrap(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		const count = 140_000
		r, publisher := s.rawSession("id").Subscribe("a", 1), s.in(mq.V311).raw()
		s.client().Put("a", 1, "held")
		held := r.ExpectMessage("held")
		go func() { _ = publisher.Discard() }()
		publisher.SendInBackground(mq.V311.Flood(message{Topic: "a", QoS: 1}, count))
		n := 0
		r.Drain(func(m message) bool { // an ID of 0 counts as malformed
			n++
			if m.ID == held.ID || m.Payload != strconv.Itoa(n) {
				t.Fatalf("got %q with ID %d, want %d with any ID but %d", m.Payload, m.ID, n, held.ID)
			}
			return n < count
		})
		r.Ping()
		r.Drop()
		r = s.rawSession("id")
		harness.ExpectEqual(t, "the held ID", r.ExpectMessage("held").ID, held.ID)
		r.Ping()
	})
}

// [MQTT-4.6.0-2]
func TestAcknowledgementsComeInTheOrderOfThePublishes(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		s.session("id").Subscribe("kept", 1).Disconnect()
		s.bound("queue", "queued", nil)
		r, ids := s.raw(), []uint16{9, 65535, 1, 300, 2, 7, 8, 3}
		var packets [][]byte
		for i, id := range ids {
			packets = append(packets, s.version.PublishPacket(message{Topic: []string{"kept", "nobody", "queued"}[i%3], QoS: 1, ID: id, Retain: i == 4}))
		}
		r.Send(packets...)
		for _, id := range ids {
			r.ExpectAck(mq.PUBACK, id)
		}
	})
}

// [MQTT-4.4.0-1], [MQTT-4.6.0-1]
func TestWhatIsUnacknowledgedReturnsFirstWithItsIDs(t *testing.T) {
	start(t).inAllVersions(func(t *testing.T, s site) {
		r := s.rawSession("id").Subscribe("a", 1)
		publisher := s.client().Put("a", 1, "1 2 3 4")
		ids := map[string]uint16{}
		for payload := range strings.FieldsSeq("1 2 3 4") {
			ids[payload] = r.ExpectMessage(payload).ID
		}
		r.Ack(mq.PUBACK, ids["2"])
		r.Ack(mq.PUBACK, ids["4"])
		r.Disconnect()
		publisher.Put("a", 1, "5")
		r = s.rawSession("id")
		for _, payload := range []string{"1", "3"} {
			m := r.ExpectMessage(payload)
			harness.ExpectEqual(t, "ID and DUP", []any{m.ID, m.Duplicate}, []any{ids[payload], true})
		}
		harness.ExpectEqual(t, "DUP of a first delivery", r.ExpectMessage("5").Duplicate, false)
	})
}

// [MQTT-3.3.1-3]
func TestAPublishersDUPIsNotPassedOn(t *testing.T) {
	s := start(t)
	c := s.client().Subscribe("a", 1)
	s.raw().Publish(message{Topic: "a", Payload: "m", QoS: 1, ID: 1, Duplicate: true})
	harness.ExpectEqual(t, "DUP", c.Expect("m").Duplicate, false)
}

func TestABacklogHasNoLimitInMessages(t *testing.T) {
	s := start(t).in(mq.V311)
	numbers := mq.Numbers(1, 5000)
	for i := range 3 {
		s.session(fmt.Sprint(i)).Subscribe("a", 1).Disconnect()
	}
	s.client().Put("a", 1, numbers)
	s.session("0").Expect(numbers)
	s.KillAndRestart()
	s.session("1").Expect(numbers)
	s.in(mq.V5).session("2").Expect(numbers)
}

// Mosquitto sets the top bit of the level when it connects as a bridge.
func TestABridgeGetsNoEchoAndKeepsRetain(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		o := s.guest()
		connect := o.ConnectPacket()
		connect[1+len(s.version.Greeting())] |= 0x80
		r := o.Dial(t)
		r.Send(connect)
		r.Expect(mq.CONNACK).Expect(t, 0)
		r.Subscribe("a", 1).Publish(message{Topic: "a", Payload: "own", QoS: 1, ID: 1})
		r.ExpectAck(mq.PUBACK, 1)
		s.client().Retain("a", "other")
		harness.ExpectEqual(t, "RETAIN", r.ExpectMessage("other").Retain, true)
	}, mq.V31, mq.V311)
}
