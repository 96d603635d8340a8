package mqtt

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// [MQTT-3.2.2-2], [MQTT-3.2.2-3]
func TestSessionPresent(t *testing.T) {
	forEachRestart(t, func(t *testing.T, s site, restart func()) {
		s.session("id").ExpectPresent(false).Disconnect()
		s.session("id").ExpectPresent(true).Disconnect()
		s.session("connected").ExpectPresent(false)
		s.guest().Named("clean").Connect(t).ExpectPresent(false).Subscribe("a", 1)
		restart()
		s.session("connected").ExpectPresent(true)
		s.session("clean").ExpectPresent(false)
		s.session("id").ExpectPresent(true).Subscribe("a", 1).Disconnect()
		s.client().Put("a", 1, "discarded")
		s.guest().Named("id").Connect(t).ExpectPresent(false).Disconnect()
		restart()
		s.session("id").ExpectPresent(false).Put("a", 1, "unwanted").ExpectNoMore()
	})
}

func TestSubscriptionsAndTheirOptionsSurvive(t *testing.T) {
	forEachRestart(t, func(t *testing.T, s site, restart func()) {
		c := s.session("id").Subscribe("low", 2).Subscribe("low", 1).Subscribe("ended", 1)
		c.SubscribeWith(subscription{Filter: "options/+", QoS: 2, ID: 77, NoLocal: true, RetainAsPublished: true}).Unsubscribe("ended")
		restart()
		s.client().Put("ended", 1, "m").Put("low", 2, "m").Publish(message{Topic: "options/a", Payload: "m", QoS: 2, Retain: true})
		c = s.session("id").ExpectPresent(true)
		expectDelivery(c, "low", 1, false)
		m := expectDelivery(c, "options/a", 2, s.version == mq.V5)
		if s.version == mq.V5 {
			harness.ExpectEqual(t, "the identifiers", m.SubscriptionIDs, []int{77})
			c.Put("options/a", 1, "own")
		}
		c.ExpectNoMore()
	})
}

func TestABacklogSurvives(t *testing.T) {
	forEachRestart(t, func(_ *testing.T, s site, restart func()) {
		s.session("away").Subscribe("a", 1).Disconnect()
		s.rawSession("silent").Subscribe("a", 1)
		s.client().Put("a", 1, mq.Numbers(1, 500))
		restart()
		s.client().Put("a", 2, "501")
		restart()
		for _, id := range []string{"away", "silent"} {
			c := s.session(id)
			c.Expect(mq.Numbers(1, 501))
			c.ExpectNoMore()
		}
	})
}

func TestWhatWasAcknowledgedDoesNotReturnAfterAStop(t *testing.T) {
	s := start(t)
	r := s.rawSession("id").Subscribe("a", 1)
	s.client().Put("a", 1, "1 2 3")
	first, held, third := r.ExpectMessage("1"), r.ExpectMessage("2"), r.ExpectMessage("3")
	r.Ack(mq.PUBACK, first.ID)
	r.Ack(mq.PUBACK, third.ID)
	r.Ping()
	s.Restart()
	c := s.session("id")
	again := c.Expect("2")
	harness.ExpectEqual(t, "ID and DUP", []any{again.ID, again.Duplicate}, []any{held.ID, true})
	c.ExpectNoMore().Disconnect()
	s.Stop()
	s.ExpectCheck(0)
}

func TestEveryAcknowledgedMessageSurvivesAKillUnderLoad(t *testing.T) {
	s := start(t).in(mq.V311)
	s.session("id").Subscribe("a/+", 1).Disconnect()
	var acknowledged []int
	for round := range 3 {
		r := s.raw()
		r.SendInBackground(mq.V311.Flood(message{Topic: fmt.Sprint("a/", round), QoS: 1}, 20_000))
		count := 300 + 400*round
		for range count {
			r.Expect(mq.PUBACK)
		}
		s.Kill()
		acknowledged = append(acknowledged, count+len(r.AwaitHangUp()))
		s.Start()
	}
	s.client().Put("a/end", 1, "end")
	r, received := s.rawSession("id"), map[string]int{}
	r.Drain(func(m message) bool {
		received[m.Topic]++
		if m.Topic != "a/end" && m.Payload != strconv.Itoa(received[m.Topic]) {
			t.Fatalf("got %q on %q, want %d", m.Payload, m.Topic, received[m.Topic])
		}
		return m.Topic != "a/end"
	})
	for round, least := range acknowledged {
		if got := received[fmt.Sprint("a/", round)]; got < least {
			t.Errorf("round %d kept %d messages of the %d that were acknowledged", round, got, least)
		}
	}
}

// Small segments and a session that stays away make the log move what it keeps, while the others come and go.
func TestSessionsThatComeAndGoUnderLoadLoseAndReorderNothing(t *testing.T) {
	s := start(t, "RUNNEL_STORAGE_SEGMENT_SIZE=64KiB")
	const count = 3000
	topics := []string{"a/0", "a/1", "a/2"}
	readers := map[string]string{"all": "a/+", "one": "a/1", "shared": "$share/group/a/2", "away": "rare"}
	for id, filter := range readers {
		s.session(id).Subscribe(filter, 1).Disconnect()
	}
	for _, topic := range topics {
		publisher := s.in(mq.V311).raw()
		go func() { _ = publisher.Discard() }()
		publisher.SendInBackground(mq.V311.Flood(message{Topic: topic, Payload: " " + strings.Repeat("x", 200), QoS: 1}, count))
	}
	random, rare := rand.New(rand.NewPCG(1, 2)), s.client()
	due := map[string]int{"all": len(topics) * count, "one": count, "shared": count}
	newest, rounds := map[string]int{}, 0
	for ; len(due) > 0; rounds++ {
		rare.Put("rare", 1, strconv.Itoa(rounds))
		for id := range due {
			o := s.guest().Persistent(id)
			o.ReceiveMaximum = uint16(20 + random.IntN(200))
			until := max(due[id]-100-random.IntN(1000), 0)
			o.ConnectRaw(t).Drain(func(m message) bool { // which takes over, with deliveries under way
				switch n, last := numberOf(m), newest[id+m.Topic]; {
				case n == last+1:
					newest[id+m.Topic]++
					due[id]--
				case n > last:
					t.Fatalf("%s got message %d of %s after %d", id, n, m.Topic, last)
				}
				return due[id] > until
			})
			if due[id] == 0 {
				delete(due, id)
			}
		}
	}
	s.KillAndRestart()
	away := s.session("away")
	away.Expect(mq.Numbers(0, rounds-1))
	away.ExpectNoMore()
}

// [MQTT-3.1.4-3]
func TestATakeoverClosesTheOldConnectionAndKeepsTheSession(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		old := s.rawSession("id").Subscribe("a", 1)
		s.client().Put("a", 1, "held")
		id := old.ExpectMessage("held").ID
		c := s.session("id").ExpectPresent(true)
		old.ExpectClosed(mq.SessionTakenOver)
		harness.ExpectEqual(t, "the ID", c.Expect("held").ID, id)
	})
}

func TestTheNewestOfAThousandTakeoversGetsTheProbe(t *testing.T) {
	s := start(t)
	for part := range 4 {
		s.run(strconv.Itoa(part), func(t *testing.T, s site) {
			prober := s.client()
			var old *mq.Raw
			for n := range 250 {
				o := s.in([]mq.Version{mq.V311, mq.V5}[n/5%2]).guest().Persistent("id")
				o.Resume = (n>>part)%2 == 0
				r, probe := o.Dial(t), strconv.Itoa(n)
				r.Send(o.ConnectPacket(), o.Version.SubscribePacket(1, subscription{Filter: "probe/" + probe, QoS: 1}))
				r.Expect(mq.CONNACK).Expect(t, 0)
				for r.Expect(mq.PUBLISH, mq.SUBACK).Kind != mq.SUBACK {
				}
				if old != nil {
					old.Socket.Close()
				}
				prober.Put("probe/"+probe, byte(n%3%2), probe)
				for r.Expect(mq.PUBLISH).Payload != probe { // older probes are unacknowledged
				}
				old = r
				if n%16 == 15 { // so that they fill no window
					s.guest().Named("id").ConnectRaw(t).Disconnect()
				}
			}
		})
	}
}

func TestOfClientsThatRaceForAnIDOneStays(t *testing.T) {
	s := start(t)
	var racers []*mq.Raw
	for range 30 {
		racers = append(racers, s.guest().Dial(t))
	}
	for i, r := range racers {
		o := s.guest().Persistent("id")
		o.Resume = i%3 > 0
		r.Send(o.ConnectPacket())
	}
	for _, r := range racers {
		_, _ = r.Read() // the CONNACK, unless the next was too quick
	}
	staying := 0
	for _, r := range racers {
		r.SendInBackground(mq.Frame(byte(mq.PINGREQ)))
		if p, _ := r.Read(); p.Kind == mq.PINGRESP {
			staying++
		}
	}
	harness.ExpectEqual(t, "connections that stay", staying, 1)
}

func expiringAfter(o mq.Options, id string, seconds uint32) mq.Options {
	o = o.Persistent(id)
	o.SessionExpiry = seconds
	return o
}

// [MQTT-3.1.2-23], [MQTT-4.1.0-2]
func TestSessionExpiry(t *testing.T) {
	s := start(t)
	const pastOneSecond = 1200 * time.Millisecond
	s.run("0 ends with the connection", func(t *testing.T, s site) {
		expiringAfter(s.guest(), "id", 0).Connect(t).Subscribe("a", 1).Disconnect()
		s.session("id").ExpectPresent(false)
	})
	s.run("counts from the end of the connection", func(t *testing.T, s site) {
		c := expiringAfter(s.guest(), "id", 1).Connect(t).Subscribe("a", 1)
		time.Sleep(pastOneSecond)
		s.client().Put("a", 1, "connected")
		c.Expect("connected")
		c.Disconnect()
		s.client().Put("a", 1, "expired")
		time.Sleep(pastOneSecond)
		s.session("id").ExpectPresent(false).ExpectNoMore()
	})
	s.run("the newest CONNECT sets it", func(t *testing.T, s site) {
		s.session("id").Disconnect()
		expiringAfter(s.guest(), "id", 0).Connect(t).ExpectPresent(true).Disconnect()
		s.session("id").ExpectPresent(false)
	})
	s.run("a clean start may begin a lasting session", func(t *testing.T, s site) {
		o := s.guest().Persistent("id")
		o.Resume = false
		o.Connect(t).Subscribe("a", 1).Disconnect()
		s.client().Put("a", 1, "kept")
		s.session("id").ExpectPresent(true).Expect("kept")
	})
	s.run("DISCONNECT changes it", func(t *testing.T, s site) {
		for id, seconds := range map[string]byte{"shortened": 0, "lengthened": 250} {
			r := expiringAfter(s.guest(), id, 1).ConnectRaw(t)
			r.Send(mq.Frame(byte(mq.DISCONNECT), []byte{0}, mq.V5.Properties(mq.SessionExpiry, 0, 0, 0, seconds)))
			r.AwaitHangUp()
		}
		s.session("shortened").ExpectPresent(false)
		time.Sleep(pastOneSecond)
		s.session("lengthened").ExpectPresent(true)
	})
}

func TestASessionExpiresWhileTheBrokerIsStopped(t *testing.T) {
	s := start(t)
	expiringAfter(s.guest(), "brief", 1).Connect(t).Disconnect()
	expiringAfter(s.guest(), "long", 600).Connect(t).Disconnect()
	s.Stop()
	time.Sleep(1200 * time.Millisecond)
	s.Start()
	s.session("brief").ExpectPresent(false)
	s.session("long").ExpectPresent(true)
}

func TestASessionThatWasConnectedAtAKillStillExpires(t *testing.T) {
	s := start(t)
	expiringAfter(s.guest(), "id", 1).Connect(t)
	s.KillAndRestart()
	time.Sleep(1200 * time.Millisecond)
	s.session("id").ExpectPresent(false)
}

func TestTheSettingEndsOlderSessionsThatStayAway(t *testing.T) {
	s := start(t, "RUNNEL_MQTT_SESSION_EXPIRY=1s").in(mq.V311)
	s.session("away").Subscribe("a", 1).Disconnect()
	connected := s.session("connected").Subscribe("a", 1)
	time.Sleep(1200 * time.Millisecond)
	s.client().Put("a", 1, "m")
	connected.Expect("m")
	s.session("away").ExpectPresent(false).ExpectNoMore()
}
