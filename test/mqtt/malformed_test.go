package mqtt

import (
	"math/rand/v2"
	"slices"
	"testing"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// eitherFault is for where the standard forbids something without saying which of the two it is.
var eitherFault = []byte{mq.MalformedPacket, mq.ProtocolError}

type badPacket struct {
	name  string
	bytes []byte
	codes []byte
}

func badPackets(v mq.Version) []badPacket {
	malformed, protocol := []byte{mq.MalformedPacket}, []byte{mq.ProtocolError}
	badTopic := append([]byte{mq.TopicNameInvalid}, eitherFault...)
	id, topic, none := mq.Uint16(1), mq.Text("a"), v.Properties()
	publish := func(topic string) []byte { return v.PublishPacket(message{Topic: topic, Payload: "bad"}) }
	all := []badPacket{
		{"packet type 0", []byte{0, 0}, eitherFault},
		{"a length of five bytes", []byte{0x30, 0x80, 0x80, 0x80, 0x80, 0x01}, malformed},
		{"a second CONNECT", mq.Options{Version: v, ID: "again"}.ConnectPacket(), protocol},
		{"CONNACK", mq.Frame(0x20, []byte{0, 0}, none), eitherFault},
		{"SUBACK", mq.Frame(0x90, id, none, []byte{0}), eitherFault},
		{"UNSUBACK", mq.Frame(0xb0, id, none), eitherFault},
		{"PINGRESP", mq.Frame(0xd0), eitherFault},
		{"AUTH", mq.Frame(0xf0), eitherFault},
		{"PINGREQ with flags", mq.Frame(0xc1), malformed},
		{"PINGREQ with a body", mq.Frame(0xc0, []byte{0}), eitherFault},
		{"DISCONNECT with flags", mq.Frame(0xe1), malformed},
		{"PUBLISH with QoS 3", mq.Frame(0x36, topic, id, none), malformed},
		{"PUBLISH with DUP at QoS 0", mq.Frame(0x38, topic, none), eitherFault},
		{"PUBLISH with ID 0", mq.Frame(0x32, topic, mq.Uint16(0), none), eitherFault},
		{"PUBLISH without an ID", mq.Frame(0x32, topic), malformed},
		{"PUBLISH without anything", mq.Frame(0x30), malformed},
		{"a topic longer than its packet", mq.Frame(0x30, []byte{0, 9, 'a'}), malformed},
		{"an empty topic", publish(""), badTopic},
		{"a topic with +", publish("a/+"), badTopic},
		{"a topic with #", publish("a#"), badTopic},
		{"a topic with U+0000", publish("a\x00"), malformed},
		{"a topic that is not UTF-8", publish("a\xff"), malformed},
		{"a topic with a surrogate", publish("\xed\xa0\x80"), malformed},
		{"a topic with an overlong slash", publish("a\xc0\xaf"), malformed},
		{"PUBACK with flags", mq.Frame(0x42, id), malformed},
		{"PUBACK cut short", mq.Frame(0x40, []byte{1}), malformed},
		{"PUBREL without flags", mq.Frame(0x60, id), malformed},
		{"SUBSCRIBE without flags", mq.Frame(0x80, id, none, topic, []byte{0}), malformed},
		{"SUBSCRIBE with ID 0", mq.Frame(0x82, mq.Uint16(0), none, topic, []byte{0}), eitherFault},
		{"SUBSCRIBE without a filter", mq.Frame(0x82, id, none), eitherFault},
		{"SUBSCRIBE without options", mq.Frame(0x82, id, none, topic), malformed},
		{"SUBSCRIBE with QoS 3", mq.Frame(0x82, id, none, topic, []byte{3}), eitherFault},
		{"SUBSCRIBE with reserved bits", mq.Frame(0x82, id, none, topic, []byte{v.Pick(0x04, 0x40)}), malformed},
		{"a filter that is not UTF-8", mq.Frame(0x82, id, none, mq.Text("\xff"), []byte{0}), malformed},
		{"UNSUBSCRIBE without flags", mq.Frame(0xa0, id, none, topic), malformed},
		{"UNSUBSCRIBE without a filter", mq.Frame(0xa2, id, none), eitherFault},
	}
	if v != mq.V5 {
		return append(all, badPacket{"PUBACK with a code", mq.Frame(0x40, id, []byte{0}), nil}, badPacket{"DISCONNECT with a code", mq.Frame(0xe0, []byte{0}), nil})
	}
	with := func(list ...byte) []byte { return mq.Frame(0x30, topic, v.Properties(list...)) }
	subscribe := func(s subscription) []byte { return v.SubscribePacket(1, s) }
	return append(all, []badPacket{
		{"PUBLISH without properties", mq.Frame(0x30, topic), malformed},
		{"properties longer than their packet", mq.Frame(0x30, topic, []byte{9, 1, 1}), malformed},
		{"a property cut short", with(mq.MessageExpiry, 0, 0), malformed},
		{"an unknown property", with(0x7f, 0), malformed},
		{"a property of another packet", with(mq.SessionExpiry, 0, 0, 0, 1), eitherFault},
		{"a property twice", with(mq.ContentType, 0, 1, 'a', mq.ContentType, 0, 1, 'b'), protocol},
		{"a user property that is not UTF-8", with(mq.UserProperty, 0, 1, 'a', 0, 1, 0xff), malformed},
		{"a subscription identifier in PUBLISH", with(mq.SubscriptionID, 1), eitherFault},
		{"a response topic with a wildcard", with(mq.ResponseTopic, 0, 1, '#'), badTopic},
		{"topic alias 0", with(mq.TopicAlias, 0, 0), []byte{mq.TopicAliasInvalid, mq.ProtocolError}},
		{"subscription identifier 0", mq.Frame(0x82, id, v.Properties(mq.SubscriptionID, 0), topic, []byte{0}), protocol},
		{"retain handling 3", subscribe(subscription{Filter: "a", RetainHandling: 3}), eitherFault},
		{"no local on a shared subscription", subscribe(subscription{Filter: "$share/group/a", NoLocal: true}), protocol},
		{"a session expiry after one of 0", mq.Frame(0xe0, []byte{0}, v.Properties(mq.SessionExpiry, 0, 0, 0, 9)), protocol},
	}...)
}

func TestABadPacketClosesOnlyItsConnection(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		bystander := s.client().Subscribe("#", 1)
		good := s.version.PublishPacket(message{Topic: "a", Payload: "good"})
		for _, bad := range badPackets(s.version) {
			t.Run(bad.name, func(t *testing.T) {
				r := s.guest().ConnectRaw(t)
				r.Send(good, bad.bytes, s.version.PublishPacket(message{Topic: "a", Payload: "after"}))
				if answer := r.ExpectClosed(bad.codes...); s.version == mq.V5 && answer.Reason == "" {
					t.Error("no reason was given")
				}
			})
			bystander.Expect("good")
		}
		bystander.ExpectNoMore()
	})
}

func TestABadFilterIsRefused(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		for _, filter := range []string{"", "a#", "#/a", "a/#/", "a+", "+a/b", "++", "$share/group", "$share/group/", "$share//a", "$share/+/a", "$share/g#/a", "$share/group/a#"} {
			r := s.raw()
			r.Send(s.version.SubscribePacket(1, subscription{Filter: filter}))
			p, err := r.Read()
			refused := slices.Contains(append([]byte{s.version.Pick(mq.Failure, mq.TopicFilterInvalid)}, eitherFault...), p.Code)
			if hungUp := s.version != mq.V5 && harness.IsHangUp(err); !refused && !hungUp {
				t.Errorf("the filter %q got %v (error: %v)", filter, p, err)
			}
		}
	})
}

func TestABadConnectIsRefused(t *testing.T) {
	start(t, "RUNNEL_MQTT_ANONYMOUS_USER=guest").inVersions(func(t *testing.T, s site) {
		v, id := s.version, mq.Text(s.vhost) // without a login, all are in one virtual host
		connect := func(flags byte, properties []byte, payload ...[]byte) []byte {
			return mq.Frame(0x10, v.Greeting(), []byte{flags, 0, 0}, v.Properties(properties...), slices.Concat(payload...))
		}
		will := func(topic string) []byte { return slices.Concat(v.Properties(), mq.Text(topic), mq.Text("m")) }
		all := map[string][]byte{
			"PUBLISH first":           v.PublishPacket(message{Topic: "a"}),
			"PINGREQ first":           mq.Frame(0xc0),
			"HTTP":                    []byte("GET / HTTP/1.1\r\n\r\n"),
			"AMQP":                    []byte("AMQP\x00\x00\x09\x01"),
			"flags in the header":     append([]byte{0x11}, connect(0x02, nil, id)[1:]...),
			"an empty packet":         mq.Frame(0x10),
			"a length of 256 MiB":     {0x10, 0xff, 0xff, 0xff, 0x7f},
			"the reserved flag":       connect(0x03, nil, id),
			"no client ID":            connect(0x02, nil),
			"bytes left over":         connect(0x02, nil, id, id),
			"an ID with U+0000":       connect(0x02, nil, mq.Text("a\x00")),
			"an ID that is not UTF-8": connect(0x02, nil, mq.Text("\xff")),
			"a missing user":          connect(0x82, nil, id),
			"a missing will":          connect(0x06, nil, id),
			"will QoS without a will": connect(0x0a, nil, id),
			"retain without a will":   connect(0x22, nil, id),
			"a will of QoS 3":         connect(0x1e, nil, id, will("a")),
			"a will with a wildcard":  connect(0x06, nil, id, will("a/#")),
			"a will without a topic":  connect(0x06, nil, id, will("")),
		}
		var codes []byte
		if v == mq.V5 {
			codes = append([]byte{mq.TopicNameInvalid, mq.ClientIDNotValid, mq.PacketTooLarge}, eitherFault...)
			all["receive maximum 0"] = connect(0x02, []byte{mq.ReceiveMaximum, 0, 0}, id)
			all["maximum packet size 0"] = connect(0x02, []byte{mq.MaximumPacketSize, 0, 0, 0, 0}, id)
			all["a property twice"] = connect(0x02, []byte{mq.ReceiveMaximum, 0, 1, mq.ReceiveMaximum, 0, 1}, id)
			all["a property of PUBLISH"] = connect(0x02, []byte{mq.TopicAlias, 0, 1}, id)
		} else {
			all["a password without a user"] = connect(0x42, nil, id, mq.Text("secret"))
		}
		for name, packet := range all {
			t.Run(name, func(t *testing.T) {
				r := s.guest().Dial(t)
				r.Send(packet)
				r.ExpectRefused(codes...)
			})
		}
		r := s.guest().Dial(t)
		r.Send(connect(0x06, nil, id, will("a")))
		r.Expect(mq.CONNACK).Expect(t, 0)
	})
}

// [MQTT-3.1.2-1], [MQTT-3.1.2-2]
func TestAnUnknownProtocolIsRefused(t *testing.T) {
	s := start(t).in(mq.V311)
	for _, level := range []byte{0, 2, 6} {
		r := s.guest().Dial(t)
		r.Version = mq.V5 // whose reader takes both forms of CONNACK
		r.Send(mq.Frame(0x10, mq.Text("MQTT"), []byte{level, 2, 0, 0}, mq.Text("id")))
		r.Expect(mq.CONNACK).Expect(t, unacceptableVersion, mq.UnsupportedVersion)
		r.ExpectRefused()
	}
	r := s.guest().Dial(t)
	r.Send(mq.Frame(0x10, mq.Text("MQXX"), []byte{4, 2, 0, 0}, mq.Text("id")))
	r.ExpectRefused(unacceptableVersion)
}

func TestAnAcknowledgementOfTheWrongKindSettlesNothing(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		for _, c := range []struct {
			qos  byte
			kind mq.Kind
		}{{1, mq.PUBREC}, {1, mq.PUBCOMP}, {2, mq.PUBACK}, {2, mq.PUBCOMP}} {
			id := harness.UniqueName("id")
			r := s.rawSession(id).Subscribe(id, 2)
			s.client().Put(id, c.qos, "kept")
			held := r.ExpectMessage("kept").ID
			r.Send(mq.AckPacket(mq.PUBACK, held+1), mq.AckPacket(c.kind, held))
			r.Drop()
			s.rawSession(id).ExpectMessage("kept")
		}
	})
}

func TestDamagedConversationsHarmNobodyElse(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		v, random := s.version, rand.New(rand.NewPCG(uint64(s.version), 0))
		bystander := s.newVhost(t).client()
		full := fullMessage(2)
		full.ID, full.Alias, full.Retain = 1, 1, true
		conversation := slices.Concat(
			v.SubscribePacket(1, subscription{Filter: "site.7/#", QoS: 2, ID: 3}, subscription{Filter: "$share/g/+/b", QoS: 1}, subscription{Filter: "$stream/s@first/#"}),
			v.PublishPacket(message{Topic: "a/b", Payload: "m", QoS: 1, ID: 2, Expiry: 5, User: []mq.Pair{{Key: "k", Value: "v"}}}),
			mq.AckPacket(mq.PUBACK, 1), mq.AckPacket(mq.PUBREC, 2), mq.AckPacket(mq.PUBCOMP, 2), mq.AckPacket(mq.PUBREL, 1),
			mq.Frame(0xa2, mq.Uint16(3), v.Properties(), mq.Text("site.7/#")), v.PublishPacket(full))
		for n := range 150 {
			damaged := slices.Clone(conversation)
			for range 1 + n%3 {
				damaged[random.IntN(150)%len(damaged)] ^= 1 << random.IntN(8)
			}
			r := s.guest().Persistent(qosName(byte(n % 3))).ConnectRaw(t)
			r.Send(damaged)
			r.Drop()
		}
		bystander.ExpectNoMore()
	})
}
