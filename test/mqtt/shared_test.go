package mqtt

import (
	"strings"
	"testing"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// gather takes so many messages from whichever of the members get them, and checks that none comes twice.
func gather(t *testing.T, count int, members ...*mq.Client) (shares []int) {
	t.Helper()
	shares = make([]int, len(members))
	seen := map[string]bool{}
	eventually(t, "every message to reach a member", func() bool {
		for i, c := range members {
			for m, found := c.Poll(); found; m, found = c.Poll() {
				if seen[m.Payload] {
					t.Fatalf("%q came twice", m.Payload)
				}
				seen[m.Payload] = true
				shares[i]++
			}
		}
		return len(seen) >= count
	})
	for _, c := range members {
		c.ExpectNoMore()
	}
	return shares
}

func TestEachGroupGetsEachMessageOnce(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		for qos := range byte(3) {
			topic := qosName(qos) + "/a"
			filter := "$share/one/" + qosName(qos) + "/+"
			group := []*mq.Client{s.client().Subscribe(filter, qos), s.in(mq.V311).client().Subscribe(filter, qos), s.session(topic).Subscribe(filter, qos)}
			alone := []*mq.Client{
				s.client().Subscribe("$share/two/"+qosName(qos)+"/+", qos), s.client().Subscribe("$share/one/"+topic, qos), s.client().Subscribe(topic, qos),
			}
			publisher := s.client()
			for payload := range strings.FieldsSeq(mq.Numbers(1, 30)) {
				publisher.Put(topic, qos, payload)
			}
			for _, c := range alone {
				harness.ExpectEqual(t, "the topic", c.Expect(mq.Numbers(1, 30)).Topic, topic)
			}
			for i, share := range gather(t, 30, group...) {
				if share == 0 {
					t.Errorf("at QoS %d member %d got nothing", qos, i)
				}
			}
		}
	})
}

// [MQTT-4.8.2-3]
func TestASharedSubscriptionGetsItsQoSAndNoRetainedMessage(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		publisher := s.client().Retain("a", "retained")
		c := s.client().Subscribe("$share/group/a", 1)
		publisher.Put("a", 2, "live")
		mq.ExpectSame(s.t, c.Next(), message{Topic: "a", Payload: "live", QoS: 1})
	})
}

func TestTheOthersGetWhatALeavingMemberHadInFlight(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		const filter = "$share/group/a"
		for name, o := range map[string]mq.Options{"clean": s.guest(), "persistent": s.guest().Persistent("leaver")} {
			leaver := o.ConnectRaw(t).Subscribe(filter, 1)
			publisher := s.client().Put("a", 1, name)
			leaver.ExpectMessage(name)
			others := []*mq.Client{s.client().Subscribe(filter, 1), s.client().Subscribe(filter, 1)}
			publisher.Put("a", 1, mq.Numbers(1, 30))
			leaver.Drop()
			gather(t, 31, others...)
			s.guest().Named(o.ID).Connect(t).Disconnect()
			others[0].Disconnect()
			others[1].Disconnect()
		}
	})
}

// [MQTT-4.8.2-4], [MQTT-4.8.2-5]
func TestAQoS2DeliveryStaysWithItsMember(t *testing.T) {
	forEachBreak(t, func(t *testing.T, s site, interrupt func(*mq.Raw)) {
		r := s.rawSession("first").Subscribe("$share/group/a", 2)
		s.client().Put("a", 2, "begun")
		id := r.ExpectMessage("begun").ID
		interrupt(r)
		other := s.client().Subscribe("$share/group/a", 2)
		s.client().Put("a", 2, "later")
		other.Expect("later")
		harness.ExpectEqual(t, "the ID", s.rawSession("first").ExpectMessage("begun").ID, id)
	})
}

func TestTheFirstMemberBackGetsTheBacklog(t *testing.T) {
	forEachRestart(t, func(_ *testing.T, s site, restart func()) {
		for _, id := range []string{"a", "b", "c"} {
			s.session(id).Subscribe("$share/group/a", 1).Disconnect()
		}
		s.client().Put("a", 1, mq.Numbers(1, 100))
		restart()
		first := s.session("b")
		first.Expect(mq.Numbers(1, 100))
		first.Disconnect()
		s.session("a").ExpectNoMore()
	})
}

func TestAGroupLosesNothingToAKill(t *testing.T) {
	s := start(t)
	const count = 300
	o := s.guest().Persistent("first")
	o.ReceiveMaximum = 10
	first := o.ConnectRaw(t).Subscribe("$share/group/a", 1)
	s.rawSession("second").Subscribe("$share/group/a", 1)
	s.client().Put("a", 1, mq.Numbers(1, count))
	seen := map[string]bool{}
	first.Drain(func(m message) bool {
		seen[m.Payload] = true
		return len(seen) < 5
	})
	s.KillAndRestart()
	s.rawSession("first").Drain(func(m message) bool {
		seen[m.Payload] = true
		return len(seen) < count
	})
}

func TestAGroupEndsWithItsLastMember(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		const filter = "$share/group/a"
		s.session("unsubscribes").Subscribe(filter, 1).Unsubscribe(filter).Expect(t, 0)
		s.session("ends").Subscribe(filter, 1).Disconnect()
		s.client().Put("a", 1, "discarded")
		s.guest().Named("ends").Connect(t).Disconnect()
		s.client().Put("a", 1, "unwanted")
		s.client().Subscribe(filter, 1).Put("a", 1, "new").Expect("new")
	})
}

func TestAMemberThatMayNotReadAMessageDoesNotLoseItForTheGroup(t *testing.T) {
	s := start(t)
	o, name := s.newUser()
	o.Connect(t).Subscribe("$share/group/a/+", 1)
	s.limitTopics(name, "", `^a\.(public|\*|\+)$`)
	allowed := s.client().Subscribe("$share/group/a/+", 1)
	s.client().Put("a/secret", 1, mq.Numbers(1, 10))
	gather(t, 10, allowed)
}
