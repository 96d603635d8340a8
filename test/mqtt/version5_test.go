package mqtt

import (
	"strings"
	"testing"
	"time"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// fullMessage has every property, with what AMQP has no place for: names that repeat, are
// empty, are long or mean something to the broker, and long or binary correlation data.
func fullMessage(qos byte) message {
	return message{
		Topic: "site.7/boiler/temp.C", Payload: "21.5 °C", QoS: qos, UTF8: true, Expiry: 600,
		ContentType: "text/" + strings.Repeat("x", 300), ResponseTopic: "replies/site.7", Correlation: "\x00\xff" + strings.Repeat("c", 300),
		User: []mq.Pair{
			{Key: "z", Value: "1"}, {Key: "a", Value: "2"}, {Key: "z", Value: "3"}, {Key: "", Value: ""}, {Key: strings.Repeat("k", 300), Value: "long"},
			{Key: "x-reply-to-topic", Value: "own"}, {Key: "CC", Value: "other"}, {Key: "BCC", Value: "other"}, {Key: "x-mqtt-publish-qos", Value: "9"},
		},
	}
}

// expectSameButOlder allows for the time that a message has waited.
func expectSameButOlder(t *testing.T, got, want message) {
	t.Helper()
	if got.Expiry > 0 && got.Expiry < want.Expiry {
		want.Expiry = got.Expiry
	}
	mq.ExpectSame(t, got, want)
}

// [MQTT-3.3.2-4], [MQTT-3.3.2-15] to [MQTT-3.3.2-20]
func TestPropertiesArriveUnchanged(t *testing.T) {
	s := start(t)
	s.session("away").Subscribe("#", 2).Disconnect()
	c, older := s.client().Subscribe("#", 2), s.in(mq.V311).client().Subscribe("#", 2)
	for qos := range byte(3) {
		full, bare := fullMessage(qos), message{Topic: fullMessage(qos).Topic, Payload: fullMessage(qos).Payload, QoS: qos}
		s.client().Publish(full, bare)
		expectSameButOlder(t, c.Next(), full)
		mq.ExpectSame(t, c.Next(), bare)
		mq.ExpectSame(t, older.Next(), bare)
		mq.ExpectSame(t, older.Next(), bare)
	}
	s.KillAndRestart()
	expectSameButOlder(t, s.session("away").Next(), fullMessage(1))
}

func TestConnackWithholdsNoFeature(t *testing.T) {
	granted := start(t).client().Granted
	if !granted.RetainAvailable || !granted.WildcardSubAvailable || !granted.SubIDAvailable || !granted.SharedSubAvailable ||
		granted.MaximumQoS != nil || granted.TopicAliasMaximum == nil || granted.MaximumPacketSize == nil {
		t.Fatalf("CONNACK has %+v", granted)
	}
}

// [MQTT-3.3.2-5], [MQTT-3.3.2-6]
func TestMessagesExpireInABacklog(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		s.session("id").Subscribe("a", 2).Disconnect()
		s.in(mq.V5).client().Publish(
			message{Topic: "a", Payload: "brief", QoS: 1, Expiry: 1}, message{Topic: "a", Payload: "brief", QoS: 2, Expiry: 1},
			message{Topic: "a", Payload: "longest", QoS: 1, Expiry: 1<<32 - 1}, message{Topic: "a", Payload: "long", QoS: 1, Expiry: 600})
		time.Sleep(1200 * time.Millisecond)
		c := s.session("id")
		longest, long := c.Expect("longest").Expiry, c.Expect("long").Expiry
		if s.version == mq.V5 && (long == 0 || long >= 600 || longest < 1<<32-600) {
			t.Fatalf("the intervals are %d and %d", longest, long)
		}
	})
}

// [MQTT-3.8.3-3]
func TestNoLocalFollowsTheClientID(t *testing.T) {
	s := start(t)
	c := s.session("id").SubscribeWith(subscription{Filter: "a", QoS: 2, NoLocal: true})
	other := s.client().SubscribeWith(subscription{Filter: "a", QoS: 2, NoLocal: true})
	for qos := range byte(3) {
		c.Put("a", qos, "own")
		other.Expect("own")
	}
	c.Disconnect()
	other.Put("a", 1, "other")
	s.KillAndRestart()
	c = s.session("id")
	c.Expect("other")
	c.Subscribe("+", 1).Put("a", 1, "overlap").Expect("overlap")
}

// [MQTT-3.3.2-7], [MQTT-3.3.2-12]
func TestAClientsTopicAliases(t *testing.T) {
	s := start(t)
	watcher, c := s.client().Subscribe("#", 1), s.session("id")
	highest := *c.Granted.TopicAliasMaximum
	for _, step := range []struct {
		alias       uint16
		topic, want string
	}{{1, "a", "a"}, {highest, "b", "b"}, {1, "", "a"}, {highest, "", "b"}, {1, "c", "c"}, {0, "d", "d"}, {1, "", "c"}} {
		c.Publish(message{Topic: step.topic, Alias: step.alias, QoS: 1})
		harness.ExpectEqual(t, "the alias that is passed on", expectDelivery(watcher, step.want, 1, false).Alias, uint16(0))
	}
	c.Disconnect()
	s.session("id").ExpectRefusal(message{Alias: 1, QoS: 1}, mq.ProtocolError, mq.TopicAliasInvalid)
	r := s.raw()
	r.Publish(message{Topic: "a", Alias: highest + 1})
	r.ExpectClosed(mq.TopicAliasInvalid)
}

// [MQTT-3.3.2-11]
func TestTheBrokersTopicAliases(t *testing.T) {
	s := start(t)
	o := s.guest().Persistent("id")
	o.AliasMaximum = 2
	r := o.ConnectRaw(t).Subscribe("+", 1)
	const topics = "a a b a c b c d a a"
	for topic := range strings.FieldsSeq(topics) {
		s.client().Put(topic, 1, topic)
	}
	for range 2 { // the second time they are sent again, on a connection that has no aliases yet
		aliases, shortened := map[uint16]string{}, 0
		for topic := range strings.FieldsSeq(topics) {
			m := r.ExpectMessage(topic)
			if m.Topic == "" {
				m.Topic = aliases[m.Alias]
				shortened++
			}
			if m.Topic != topic || m.Alias > o.AliasMaximum {
				t.Fatalf("got the topic %q with alias %d, want %q", m.Topic, m.Alias, topic)
			}
			if m.Alias > 0 {
				aliases[m.Alias] = topic
			}
		}
		if shortened == 0 {
			t.Fatal("no alias was used")
		}
		r = o.ConnectRaw(t)
	}
}

// [MQTT-3.3.4-9]
func TestTheClientsReceiveMaximumHolds(t *testing.T) {
	s := start(t)
	for qos := byte(1); qos <= 2; qos++ {
		s.run(qosName(qos), func(t *testing.T, s site) {
			o := s.guest().Persistent("id")
			o.ReceiveMaximum = 3
			r := o.ConnectRaw(t).Subscribe("a", qos)
			s.client().Put("a", qos, "1 2 3 4 5")
			r.ExpectMessage("1")
			r.ExpectMessage("2")
			r.ExpectMessage("3")
			r.Ping()

			o.ReceiveMaximum = 1 // which holds for what is sent again too
			r = o.ConnectRaw(t)
			for payload := range strings.FieldsSeq("1 2 3 4 5") {
				id := r.ExpectMessage(payload).ID
				r.Ping()
				if qos == 1 {
					r.Ack(mq.PUBACK, id)
					continue
				}
				r.Ack(mq.PUBREC, id)
				r.ExpectAck(mq.PUBREL, id)
				r.Ping()
				r.Ack(mq.PUBCOMP, id)
			}
		})
	}
}

func TestAClientThatExceedsTheBrokersReceiveMaximumIsClosed(t *testing.T) {
	r := start(t).raw()
	most, stated := r.Connack.Numbers[mq.ReceiveMaximum]
	if !stated {
		t.Fatal("CONNACK has no Receive Maximum")
	}
	r.SendInBackground(mq.V5.Flood(message{Topic: "a", QoS: 2}, most))
	for id := range most {
		r.ExpectAck(mq.PUBREC, uint16(id+1))
	}
	r.Publish(message{Topic: "a", QoS: 2, ID: uint16(most + 1)})
	r.ExpectClosed(mq.ReceiveMaximumExceeded)
}

// [MQTT-3.1.2-24], [MQTT-3.1.2-25]
func TestWhatExceedsTheClientsMaximumPacketSizeIsSkipped(t *testing.T) {
	s := start(t)
	for qos := range byte(3) {
		s.run(qosName(qos), func(t *testing.T, s site) {
			o := s.guest().Persistent("id")
			o.MaxPacketSize, o.ReceiveMaximum = 100, 1
			fits := strings.Repeat("x", 100-len(mq.V5.PublishPacket(message{Topic: "a", QoS: qos})))
			publisher := s.client().Publish(message{Topic: "a", Payload: fits + "x", QoS: qos, Retain: true})
			c, other := o.Connect(t).Subscribe("a", qos), s.client().Subscribe("a", qos)
			publisher.Put("a", qos, fits+"y "+fits)
			c.Expect(fits)
			other.Expect(fits + "x " + fits + "y " + fits)
			c.Disconnect()
			s.session("id").ExpectNoMore()
		})
	}
}

// [MQTT-3.1.2-29], [MQTT-3.4.2-2]
func TestAReasonStringIsLeftOutWhereItIsNotWanted(t *testing.T) {
	s := start(t)
	o, name := s.newUser()
	s.limitTopics(name, "", "")
	refusal := func(r *mq.Raw) mq.Packet {
		t.Helper()
		r.Publish(message{Topic: "forbidden", QoS: 1, ID: 1})
		p := r.Expect(mq.PUBACK)
		p.Expect(t, mq.NotAuthorized)
		return p
	}
	refusal(o.ConnectRaw(t)).Names(t, "forbidden")

	const requestProblemInformation = 0x17
	r := o.Dial(t)
	r.Send(mq.Frame(byte(mq.CONNECT), mq.V5.Greeting(), []byte{0xc2, 0, 0}, mq.V5.Properties(requestProblemInformation, 0),
		mq.Text("id"), mq.Text(o.User), mq.Text(o.Password)))
	r.Expect(mq.CONNACK)
	harness.ExpectEqual(t, "the reason", refusal(r).Reason, "")

	o.MaxPacketSize = 30
	if p := refusal(o.ConnectRaw(t)); p.Size > 30 {
		t.Fatalf("got %d bytes", p.Size)
	}
}
