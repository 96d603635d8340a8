package mqtt

import (
	"fmt"
	"strconv"
	"testing"

	"runnel/internal/api"
	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

const offsetProperty = "stream-offset"

// record declares the stream "log", and publishes 1 to 6 on the topics a/odd and a/even.
func (s site) record(args table) (publisher *mq.Client) {
	s.t.Helper()
	s.bound("log", "a.#", harness.StreamArgs(args))
	publisher = s.client()
	for n := 1; n <= 6; n++ {
		publisher.Put([]string{"a/even", "a/odd"}[n%2], 1, strconv.Itoa(n))
	}
	return publisher
}

func TestAReplayStartsWhereItIsAskedTo(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		publisher := s.record(table{"x-stream-keep-last": true})
		readers := map[*mq.Client]string{}
		for filter, want := range map[string]string{
			"log": "", "log/#": "", "log@next/a/+": "", "log@first": "1 2 3 4 5 6", "log@first/a/odd": "1 3 5", "log@first/+/odd/#": "1 3 5",
			"log@4": "4 5 6", "log@4/a/odd": "5", "log@-2/#": "5 6", "log@15m/a/odd": "1 3 5", "log@current": "5 6", "log@current/a/odd": "5",
		} {
			readers[s.client().Subscribe("$stream/"+filter, 1)] = want
		}
		if s.version == mq.V5 {
			for position, want := range map[string]string{"first": "1 3 5", "3": "3 5", "current": "5"} {
				filter := subscription{Filter: "$stream/log/a/odd", QoS: 1, User: []mq.Pair{{Key: offsetProperty, Value: position}}}
				readers[s.client().SubscribeWith(filter)] = want
			}
		}
		publisher.Put("a/odd", 1, "7")
		for c, want := range readers {
			harness.ExpectEqual(t, "the topic", c.Expect(want+" 7").Topic, "a/odd")
			c.ExpectNoMore()
		}
	})
}

func TestAReplayCarriesOffsets(t *testing.T) {
	s := start(t)
	s.record(nil).Publish(message{Topic: "a/odd", Payload: "7", QoS: 1, User: []mq.Pair{{Key: offsetProperty, Value: "forged"}}})
	for qos := range byte(3) {
		c := s.client().SubscribeWith(subscription{Filter: "$stream/log@first/a/odd", QoS: qos, ID: 9})
		for _, n := range []string{"1", "3", "5", "7"} {
			m := c.Expect(n)
			harness.ExpectEqual(t, "offset, QoS and identifier", []any{m.Property(offsetProperty), m.QoS, m.SubscriptionIDs}, []any{n, min(qos, 1), []int{9}})
		}
	}
}

func TestAReplayHasWhatAMQPPublishedToTheStream(t *testing.T) {
	s := start(t)
	c := s.amqp()
	must(t, c.DeclareStream("meter.7", nil))
	c.Route("", "meter.7", harness.Persistent("direct"))
	harness.ExpectEqual(t, "the topic", s.client().Subscribe("$stream/meter.7@first", 1).Expect("direct").Topic, "meter/7")
}

func TestAStreamsNameMayHaveASlashOrAnAt(t *testing.T) {
	s := start(t)
	s.bound("site/7@north", "a", harness.StreamArgs(nil))
	s.client().Put("a", 1, "m").Subscribe("$stream/site%2F7%40north@first/a", 1).Expect("m")
}

// They hold every user's messages, wills and client IDs.
func TestTheBrokersOwnStreamsCannotBeRead(t *testing.T) {
	s := start(t)
	s.session("away").Subscribe("a", 1).Disconnect()
	c := s.client().Retain("a", "private")
	for _, name := range []string{"amq.mqtt.messages", "amq.mqtt.sessions", "amq.mqtt.retained"} {
		c.TrySubscribe(subscription{Filter: "$stream/" + name + "@first"}).Expect(t, mq.ImplementationSpecific, mq.TopicFilterInvalid, mq.NotAuthorized)
		if _, err := s.amqp().TrySubscribe(name, harness.ConsumeFlags{}, harness.From("first")); err == nil {
			t.Errorf("AMQP may consume %s", name)
		}
		if !s.amqp().IsReturned("", name, harness.Persistent("forged")) {
			t.Errorf("AMQP may publish to %s", name)
		}
	}
}

func TestAQoS2ReplayIsExactlyOnce(t *testing.T) {
	forEachBreak(t, func(t *testing.T, s site, interrupt func(*mq.Raw)) {
		s.bound("log", "a", harness.StreamArgs(nil))
		s.client().Put("a", 2, "1 2")
		r := s.rawSession("id").Subscribe("$stream/log@first", 2)
		first, second := r.ExpectMessage("1"), r.ExpectMessage("2")
		r.Ack(mq.PUBREC, first.ID)
		r.ExpectAck(mq.PUBREL, first.ID)
		interrupt(r)
		s.client().Put("a", 2, "3")
		r = s.rawSession("id")
		r.ExpectAck(mq.PUBREL, first.ID)
		harness.ExpectEqual(t, "the ID", r.ExpectMessage("2").ID, second.ID)
		r.ExpectMessage("3")
	})
}

func TestAReplayWithoutAFilterHasDollarTopicsToo(t *testing.T) {
	s := start(t)
	s.bound("log", "#", harness.StreamArgs(nil))
	s.client().Put("$a/x", 1, "dollar").Put("b/x", 1, "plain")
	s.client().Subscribe("$stream/log@first", 1).Expect("dollar plain")
	s.client().Subscribe("$stream/log@first/+/x", 1).Expect("plain")
}

func TestAReplayThatCannotBeServedIsRefusedWithTheReason(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		s.record(nil)
		s.bound("jobs", "a.#", nil).Put("job")
		c := s.client()
		for filter, reason := range map[string]string{
			"missing": "missing", "jobs": "jobs", "log@yesterday": "yesterday", "log@current": "x-stream-keep-last", "": "", "+": "", "#": "",
		} {
			answer := c.TrySubscribe(subscription{Filter: "$stream/" + filter, QoS: 1})
			answer.Expect(t, mq.Failure, mq.ImplementationSpecific, mq.TopicFilterInvalid)
			if s.version == mq.V5 {
				answer.Names(t, reason)
			}
		}
		c.ExpectNoMore()
	})
}

func TestAReplayNeedsReadOnTheStream(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		s.record(nil)
		o, name := s.newUser()
		s.Grant(t, name, s.vhost, "", "", `^amq\.topic$`)
		expectForbidden(o.Connect(t), "$stream/log@first")
		s.Grant(t, name, s.vhost, "", "", "^log$")
		c := o.Persistent("id").Connect(t).Subscribe("$stream/log@first", 1)
		c.Expect("1 2 3 4 5 6")
		c.Disconnect()

		s.Grant(t, name, s.vhost, "", "", `^amq\.topic$`)
		publisher := s.client().Put("a/odd", 1, "forbidden")
		c = o.Persistent("id").Connect(t).Subscribe("b", 1)
		publisher.Put("b", 1, "allowed")
		c.Expect("allowed")
	})
}

func (s site) bookmarks() []api.Bookmark {
	s.t.Helper()
	return harness.PrintedJSON[[]api.Bookmark](s.Shell(s.t).Ok("bookmarks", "list", "log", "--json"))
}

func TestAPersistentSessionHasABookmarkThatPUBACKMoves(t *testing.T) {
	forEachRestart(t, func(t *testing.T, s site, restart func()) {
		const filter = "$stream/log@first"
		s.record(nil)
		s.client().Subscribe(filter, 1).Expect("1 2 3 4 5 6")
		r := s.rawSession("display").Subscribe(filter, 1)
		for n := 1; n <= 6; n++ {
			if m := r.ExpectMessage(strconv.Itoa(n)); n <= 3 {
				r.Ack(mq.PUBACK, m.ID)
			}
		}
		r.Disconnect()
		eventually(t, "one bookmark, three behind", func() bool {
			all := s.bookmarks()
			return len(all) == 1 && all[0].Lag == 3
		})
		s.Shell(t).Ok("bookmarks", "list").Shows("log .*display")
		restart()
		s.client().Put("a/odd", 1, "7")
		c := s.session("display").ExpectPresent(true)
		c.Expect("4 5 6 7")
		// Most programs subscribe again at every connection.
		c.Subscribe(filter, 1)
		s.client().Put("a/even", 1, "8")
		c.Expect("8")
	})
}

func TestATrackedReplayFromNextMissesNothing(t *testing.T) {
	forEachRestart(t, func(_ *testing.T, s site, restart func()) {
		publisher := s.record(nil)
		s.session("id").Subscribe("$stream/log/a/odd", 1).Subscribe("$stream/log/a/even", 1).Disconnect()
		publisher.Put("a/odd", 1, "7").Put("a/even", 1, "8")
		restart()
		expectInAnyOrder(s.session("id"), "7", "8")
	})
}

func TestABookmarkEndsWithItsSubscription(t *testing.T) {
	s := start(t)
	s.record(nil)
	for _, id := range []string{"unsubscribes", "ends"} {
		c := s.session(id).Subscribe("$stream/log@first", 1)
		c.Expect("1 2 3 4 5 6")
		c.Disconnect()
	}
	c := s.session("unsubscribes")
	c.Unsubscribe("$stream/log@first").Expect(t, 0)
	s.guest().Named("ends").Connect(t).Disconnect()
	eventually(t, "the bookmarks to go", func() bool { return len(s.bookmarks()) == 0 })
	s.client().Put("a/odd", 1, "7")
	c.ExpectNoMore()
	s.session("ends").Subscribe("$stream/log@first", 1).Expect("1 2 3 4 5 6 7")
}

func TestALongReplayKeepsToTheReceiveMaximumAndDropsNothing(t *testing.T) {
	s := start(t)
	s.bound("log", "a", harness.StreamArgs(nil))
	const count = 3000
	s.client().Put("a", 1, mq.Numbers(1, count))
	for qos := range byte(2) {
		o := s.guest()
		o.ReceiveMaximum = 20
		r, n := o.ConnectRaw(t).Subscribe("$stream/log@first", qos), 0
		if qos == 1 {
			var acks [][]byte
			for ; n < 20; n++ {
				acks = append(acks, mq.AckPacket(mq.PUBACK, r.ExpectMessage(fmt.Sprint(n+1)).ID))
			}
			r.Ping()
			r.Send(acks...)
		}
		r.Drain(func(m message) bool {
			n++
			if m.Payload != strconv.Itoa(n) {
				t.Fatalf("got %q, want %d", m.Payload, n)
			}
			return n < count
		})
	}
}

func TestDeletingAStreamLeavesTheRestOfTheSession(t *testing.T) {
	s := start(t)
	s.record(nil)
	s.session("away").Subscribe("$stream/log", 1).Subscribe("b", 1).Disconnect()
	s.session("connected").Subscribe("$stream/log", 1).Subscribe("b", 1)
	_, err := s.amqp().QueueDelete("log", false, false, false)
	must(t, err)
	for _, id := range []string{"away", "connected"} {
		s.session(id).ExpectPresent(true).Disconnect()
	}
	s.client().Put("b", 1, "m")
	s.session("away").Expect("m")
}
