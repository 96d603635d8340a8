package mqtt

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

func TestTheRoutingKeyIsTheTopicWithSlashAndDotSwapped(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		queue, c := s.bound("queue", "#", nil), s.client().Subscribe("#", 1)
		for topic, key := range map[string]string{
			"site/7/temp": "site.7.temp", "v1.2/temp": "v1/2.temp", "/a//": ".a..", "a b/*/ü": "a b.*.ü", strings.Repeat("t/", 127) + "t": strings.Repeat("t.", 127) + "t",
		} {
			s.client().Put(topic, 1, "out")
			harness.ExpectOrigin(t, queue.Drain("out")[0], "amq.topic", key)
			queue.Route("amq.topic", key, harness.Persistent("in"))
			queue.Drain("in")
			harness.ExpectEqual(t, "the topics", []any{c.Expect("out").Topic, c.Expect("in").Topic}, []any{topic, topic})
		}
	})
}

func TestATopicOver255BytesIsRefusedWithTheReason(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		watcher, long := s.client().Subscribe("#", 1), strings.Repeat("é", 128)
		for qos := byte(1); qos <= 2; qos++ {
			if answer := s.client().ExpectRefusal(message{Topic: long, QoS: qos}, mq.TopicNameInvalid); s.version == mq.V5 {
				answer.Names(t, "255")
			}
		}
		s.AwaitLine(t, "topic", "255")
		o := s.guest().WithWill(long, "m")
		r := o.Dial(t)
		r.Send(o.ConnectPacket())
		r.ExpectRefused(mq.TopicNameInvalid, serverUnavailable, notAuthorized)
		watcher.ExpectNoMore()
	})
}

func TestPropertiesBecomeTheirAMQPKin(t *testing.T) {
	s := start(t)
	queue := s.bound("queue", "a", nil)
	for qos, mode := range []uint8{amqp091.Transient, amqp091.Persistent, amqp091.Persistent} {
		s.client().Publish(message{
			Topic: "a", Payload: "m", QoS: byte(qos), ContentType: "application/json", Correlation: "request-7", Expiry: 600,
			ResponseTopic: "replies/7", User: []mq.Pair{{Key: "unit", Value: "W"}, {Key: "x-stream-filter-value", Value: "peak"}},
		})
		d := queue.AwaitAndDrain("m")[0]
		harness.ExpectEqual(t, "the properties",
			[]any{d.DeliveryMode, d.ContentType, d.CorrelationId, d.Expiration, d.Headers["x-reply-to-topic"], d.Headers["unit"], d.Headers["x-stream-filter-value"]},
			[]any{mode, "application/json", "request-7", "600000", "replies.7", "W", "peak"})
	}
}

func TestAMQPPropertiesBecomeTheirMQTTKin(t *testing.T) {
	s := start(t)
	c, publisher := s.client().Subscribe("a", 2), s.amqp()
	publisher.Route("amq.topic", "a", harness.Message{
		Body: []byte("m"), DeliveryMode: amqp091.Persistent, ContentType: "application/json", CorrelationId: "request-7", Expiration: "600000",
		Headers: table{"unit": "W", "x-reply-to-topic": "replies.7"},
	})
	expectSameButOlder(t, c.Next(), message{
		Topic: "a", Payload: "m", QoS: 1, ContentType: "application/json", Correlation: "request-7", Expiry: 600,
		ResponseTopic: "replies/7", User: []mq.Pair{{Key: "unit", Value: "W"}},
	})
	publisher.Route("amq.topic", "a", harness.Message{Body: []byte("m")})
	mq.ExpectSame(t, c.Next(), message{Topic: "a", Payload: "m"})
}

// A subscriber must close its connection at such a packet [MQTT-1.5.4-1], [MQTT-3.3.2-2], and would do so for ever.
func TestWhatMQTTCannotCarryNeverReachesASubscriber(t *testing.T) {
	s := start(t)
	c, publisher := s.session("id").Subscribe("#", 1), s.amqp()
	for _, key := range []string{"", "a.+", "a.#", "a\x00", "a\xff"} {
		publisher.Route("amq.topic", key, harness.Persistent("no topic"), harness.Message{Body: []byte("no topic")})
	}
	publisher.Route("amq.topic", "a", harness.Message{
		Body: []byte("odd"), DeliveryMode: amqp091.Persistent, ContentType: "\xff",
		Headers: table{"\xff": "v", "k": "\x00", "long": strings.Repeat("x", 70_000), "x-reply-to-topic": "a.#", "nested": table{"a": nil}},
	})
	m := c.Expect("odd")
	texts := fmt.Sprint(m.ContentType, m.ResponseTopic, m.User)
	if strings.Contains(texts, "\xff") || strings.ContainsAny(texts, "\x00#") {
		t.Fatalf("got the properties %.200q", texts)
	}
}

func TestEveryWayIntoTheExchangeReachesSubscribers(t *testing.T) {
	s := start(t)
	s.session("away").Subscribe("a/b", 1).Disconnect()
	publisher := s.amqp()
	publisher.Route("amq.topic", "a.b", harness.Persistent("confirmed"))
	if publisher.IsReturned("amq.topic", "a.b", harness.Persistent("mandatory")) || !publisher.IsReturned("amq.topic", "a.c", harness.Persistent("unwanted")) {
		t.Error("a subscription does not count as a route, or the lack of one does")
	}
	must(t, publisher.ExchangeBind("amq.topic", "", "amq.fanout", false, nil))
	publisher.Route("amq.fanout", "a.b", harness.Persistent("bound"))
	s.MustCallAPI(t, "POST", "exchanges/%2F/amq.topic/publish", table{
		"routing_key": "a.b", "payload": "http", "payload_encoding": "string", "properties": table{"delivery_mode": 2},
	})
	tx := s.Connect(t)
	must(t, tx.Tx())
	for payload, end := range map[string]func() error{"rolled-back": tx.TxRollback, "committed": tx.TxCommit} {
		must(t, tx.Publish("amq.topic", "a.b", false, false, harness.Persistent(payload)))
		must(t, end())
	}
	publisher.NewQueue(table{"x-max-length": 0, "x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "a.b"}).Put("dead")
	s.KillAndRestart()
	s.session("away").Expect("confirmed mandatory bound http committed dead")
}

// What the broker notes in a message about its first way in must not count a second time.
func TestAnAMQPConsumerCanPublishAnMQTTMessageAgain(t *testing.T) {
	s := start(t)
	queue, c := s.bound("queue", "in", nil), s.client().Subscribe("out", 2)
	r := s.rawSession("id")
	r.Publish(message{Topic: "in", Payload: "m", QoS: 2, ID: 1})
	r.ExpectAck(mq.PUBREC, 1)
	copied := harness.AsPublished(queue.Drain("m")[0])
	queue.Route("amq.topic", "out", copied, copied)
	harness.ExpectEqual(t, "the topic", c.Expect("m m").Topic, "out")
}

func TestForgedMQTTHeadersMakeNoBadPacket(t *testing.T) {
	s := start(t)
	watcher, c := s.client().Subscribe("#", 2), s.amqp()
	m := harness.WithHeaders("odd", table{"x-mqtt-retain": true, "x-mqtt-publish-qos": int32(77), "x-mqtt-properties": []byte{0x23, 0, 1, 0x0b, 5, 0xff}})
	c.Route("amq.topic", "own.a", m)
	got := watcher.Expect("odd")
	harness.ExpectEqual(t, "topic, alias and identifiers", []any{got.Topic, got.Alias, got.SubscriptionIDs}, []any{"own/a", uint16(0), []int(nil)})
	m.Body, m.Headers["x-mqtt-properties"] = []byte("whole"), []byte{0x23, 0, 1, 0x0b, 5}
	c.Route("amq.topic", "own.a", m)
	got = watcher.Expect("whole")
	harness.ExpectEqual(t, "alias and identifiers", []any{got.Alias, got.SubscriptionIDs}, []any{uint16(0), []int(nil)})
}

func TestAQueueThatRefusesAMessageIsNotAcknowledged(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		queue := s.bound("queue", "a", table{"x-max-length": 1, "x-overflow": "reject-publish"})
		s.client().Put("a", 1, "fits")
		for qos := byte(1); qos <= 2; qos++ {
			s.client().ExpectRefusal(message{Topic: "a", QoS: qos}, mq.QuotaExceeded, mq.ImplementationSpecific, mq.Failure)
		}
		queue.Drain("fits")
	})
}

func TestARefusedQoS2PublishMayBeSentAgain(t *testing.T) {
	start(t).inVersions(func(_ *testing.T, s site) {
		queue := s.bound("queue", "a", table{"x-max-length": 1, "x-overflow": "reject-publish"}).Put("fills")
		m, r := message{Topic: "a", Payload: "again", QoS: 2, ID: 1}, s.rawSession("id")
		r.Publish(m)
		if p, err := r.Read(); err == nil && p.Code < mq.Failure {
			s.t.Fatalf("got %v from a full queue", p)
		}
		queue.Drain("fills")
		r, m.Duplicate = s.rawSession("id"), true
		r.Publish(m)
		r.ExpectAck(mq.PUBREC, 1)
		queue.Drain("again")
	})
}

func TestASensorReachesAStreamAProgramAnUplinkAndAReplay(t *testing.T) {
	centre := start(t)
	centre.bound("archive", "#", harness.StreamArgs(nil))
	dashboard := centre.session("dashboard").Subscribe("site.7/#", 2)
	edge := siteOf(harness.StartUplinkEdge(t, harness.UplinkConfig("centre", centre.AMQPAddr), listening))
	stream := edge.bound(harness.UplinkQueue, "site/7.#", harness.StreamArgs(nil))

	sent := []message{fullMessage(2), fullMessage(1), fullMessage(0), {Topic: "site.7/plain", Payload: "plain"}}
	sent = append(sent, mq.Messages("site.7/count", 1, mq.Numbers(1, 200))...)
	edge.client().Publish(sent...)

	program := stream.Prefetch(1000).SubscribeWith(stream.Name, harness.ConsumeFlags{}, harness.From("first"))
	for _, m := range sent {
		d := program.Next()
		harness.ExpectEqual(t, "the body", string(d.Body), m.Payload)
		harness.ExpectOrigin(t, d, "amq.topic", strings.NewReplacer("/", ".", ".", "/").Replace(m.Topic))
	}
	atEdge := edge.client().Subscribe("$stream/"+stream.Name+"@first", 1)
	for _, c := range []*mq.Client{dashboard, atEdge, centre.client().Subscribe("$stream/archive@first/site.7/#", 1)} {
		for _, want := range sent {
			got := c.Next()
			// A replay adds the offset, and counts all that a stream has stored as QoS 1.
			if c != dashboard {
				got.User = slices.DeleteFunc(got.User, func(p mq.Pair) bool { return p.Key == offsetProperty })
				want.QoS = 1
			}
			if c != atEdge {
				harness.ExpectEqual(t, "the login that has delivered it", got.Property("x-delivered-by"), "guest")
				got.User = slices.DeleteFunc(got.User, func(p mq.Pair) bool { return strings.HasPrefix(p.Key, "x-origin") || p.Key == "x-delivered-by" })
			}
			expectSameButOlder(t, got, want)
		}
	}
}
