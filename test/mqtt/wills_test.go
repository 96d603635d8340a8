package mqtt

import (
	"fmt"
	"testing"
	"time"

	mq "runnel/test/support/mqtttest"
)

func delayed(o mq.Options, delay, sessionExpiry uint32) mq.Options {
	o.WillDelay, o.SessionExpiry = delay, sessionExpiry
	return o
}

// [MQTT-3.1.2-8], [MQTT-3.14.4-3]
func TestAWillIsSentUnlessTheClientSaysGoodbye(t *testing.T) {
	start(t).inAllVersions(func(t *testing.T, s site) {
		watcher, queue := s.client().Subscribe("will", 1), s.bound("queue", "will", nil)
		s.guest().WithWill("will", "polite").Connect(t).Disconnect()
		s.guest().Persistent("id").WithWill("will", "polite").Connect(t).Disconnect()
		s.session("id").Drop()
		s.guest().WithWill("will", "dropped").Connect(t).Drop()
		watcher.Expect("dropped")
		s.guest().WithWill("will", "malformed").ConnectRaw(t).Send([]byte{0, 0})
		watcher.Expect("malformed")
		watcher.ExpectNoMore()
		queue.AwaitAndDrain("dropped malformed")
	})
}

func TestADisconnectWithAReasonSendsTheWill(t *testing.T) {
	s := start(t)
	watcher := s.client().Subscribe("will", 1)
	for _, code := range []byte{mq.DisconnectWithWill, mq.Failure} {
		s.guest().WithWill("will", "asked").ConnectRaw(t).Send(mq.Frame(byte(mq.DISCONNECT), []byte{code}))
		watcher.Expect("asked")
	}
}

func TestAWillFollowsTheLastPublishes(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		watcher := s.client().Subscribe("state", 1)
		r := s.guest().WithWill("state", "offline").ConnectRaw(t)
		r.Send(s.version.Flood(message{Topic: "state", QoS: 1}, 15))
		r.Drop()
		watcher.Expect(mq.Numbers(1, 15) + "offline")
	})
}

func TestAWillIsAMessageLikeAnyOther(t *testing.T) {
	s := start(t)
	for qos := range byte(3) {
		s.run(qosName(qos), func(t *testing.T, s site) {
			watcher := s.client().SubscribeWith(subscription{Filter: "#", QoS: 2, RetainAsPublished: true})
			o, will := s.guest(), fullMessage(qos)
			will.Retain, o.Will = true, &will
			o.ConnectRaw(t).Drop() // Paho leaves out most properties of a will
			expectSameButOlder(t, watcher.Next(), will)
			expectSameButOlder(t, watcher.Subscribe("#", 2).Next(), will)
		})
	}
}

// [MQTT-3.1.3-9]
func TestWillDelay(t *testing.T) {
	s := start(t)
	for name, c := range map[string]struct{ delay, expiry, want uint32 }{
		"passes": {1, 600, 1}, "is cut short by the session's end": {600, 1, 1}, "is nothing without a session": {600, 0, 0},
	} {
		s.run(name, func(t *testing.T, s site) {
			watcher := s.client().Subscribe("will", 1)
			client := delayed(s.guest().WithWill("will", "late"), c.delay, c.expiry).Connect(t)
			began := time.Now()
			client.Drop()
			watcher.Expect("late")
			expectAtLeast(t, began, time.Duration(c.want)*time.Second)
			watcher.ExpectNoMore()
		})
	}
	s.run("lets the client come back", func(t *testing.T, s site) {
		watcher := s.client().Subscribe("will", 1)
		r := s.guest().Dial(t)
		delayed(s.guest().Named("id").WithWill("will", "withdrawn"), 2, 600).Connect(t).Drop()
		r.Send(s.guest().Persistent("id").ConnectPacket())
		r.Expect(mq.CONNACK)
		r.Disconnect()
		delayed(s.guest().WithWill("will", "timer"), 2, 600).Connect(t).Drop()
		watcher.Expect("timer")
		watcher.ExpectNoMore()
	})
}

// The old connection ends without DISCONNECT, so its will is due unless it has a
// delay and the session goes on [MQTT-3.1.4-3], [MQTT-3.1.3-9].
func TestATakeoverSendsTheWillOnceOrNotAtAll(t *testing.T) {
	s := start(t)
	type takeover struct {
		version       mq.Version
		delay, expiry uint32
		resume        bool
	}
	var all []takeover
	for _, resume := range []bool{false, true} {
		for _, expiry := range []uint32{0, 600} {
			all = append(all, takeover{mq.V311, 0, expiry, resume}, takeover{mq.V5, 0, expiry, resume}, takeover{mq.V5, 1, expiry, resume})
		}
	}
	for _, c := range all {
		s.in(c.version).run(fmt.Sprintf("%+v", c), func(t *testing.T, s site) {
			watcher := s.client().Subscribe("state", 1)
			old := delayed(s.guest().Named("id").WithWill("state", "offline"), c.delay, c.expiry)
			old.Resume = c.expiry > 0
			old.Connect(t)
			o := s.guest().Persistent("id")
			o.Resume = c.resume
			// At QoS 0 and in the same write, it has every chance to overtake the will.
			o.Dial(t).Send(o.ConnectPacket(), s.version.PublishPacket(message{Topic: "state", Payload: "online"}))
			if c.delay == 0 || c.expiry == 0 || !c.resume {
				watcher.Expect("offline")
			}
			watcher.Expect("online")
			if c.delay > 0 {
				delayed(s.in(mq.V5).guest().WithWill("state", "timer"), c.delay, 600).Connect(t).Drop()
				watcher.Expect("timer")
			}
			watcher.ExpectNoMore()
		})
	}
}

func TestWillsAreSentOnceAfterAKill(t *testing.T) {
	s := start(t)
	s.session("watcher").Subscribe("will/+", 2).Disconnect()
	s.in(mq.V311).guest().WithWill("will/a", "clean").Connect(t)
	s.in(mq.V311).guest().Persistent("id").WithWill("will/b", "persistent").Connect(t)
	s.guest().WithWill("will/c", "polite").Connect(t).Disconnect()
	delayed(s.guest().WithWill("will/d", "delayed"), 2, 600).Connect(t)
	delayed(s.guest().Named("back").WithWill("will/e", "withdrawn"), 600, 6000).Connect(t)
	retained := s.guest()
	retained.Will = &message{Topic: "state", Payload: "offline", Retain: true}
	retained.Connect(t).Retain("state", "online")
	began := time.Now()
	s.KillAndRestart()

	s.session("back").Disconnect()
	watcher := s.session("watcher")
	expectInAnyOrder(watcher, "clean", "persistent", "delayed")
	expectAtLeast(t, began, 2*time.Second)
	watcher.Disconnect()
	s.client().Subscribe("state", 1).Expect("offline")
	s.Restart()
	s.session("watcher").ExpectNoMore()
}

func TestAWillThatWaitsForItsDelaySurvives(t *testing.T) {
	forEachRestart(t, func(t *testing.T, s site, restart func()) {
		s.session("watcher").Subscribe("will", 1).Disconnect()
		c := delayed(s.in(mq.V5).guest().WithWill("will", "late"), 1, 600).Connect(t)
		began := time.Now()
		c.Drop()
		restart()
		s.session("watcher").Expect("late")
		expectAtLeast(t, began, time.Second)
	})
}

// A stop ends connections without a DISCONNECT from the client, which the standard makes no exception for.
func TestWillsAreSentOnceAfterAStop(t *testing.T) {
	s := start(t)
	s.session("watcher").Subscribe("will", 1).Disconnect()
	s.guest().WithWill("will", "stopped").Connect(t)
	s.Restart()
	s.Restart()
	expectInAnyOrder(s.session("watcher"), "stopped")
}
