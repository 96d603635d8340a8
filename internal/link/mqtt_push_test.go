package link

import (
	"bufio"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker"
	"runnel/internal/broker/message"
	"runnel/internal/config"
	"runnel/internal/mqtt/packet"
	mq "runnel/test/support/mqtttest"
	"runnel/test/support/testenv"
)

func TestAnMQTTPushKeepsTopicsAndProperties(t *testing.T) {
	inEachVersion(t, func(t *testing.T, site, far *mqttBox, version string) {
		guest := mq.Options{Addr: far.direct, Version: mq.V5, User: "guest", Password: "guest"}
		screen := guest.Connect(t).Subscribe("#", 1)
		entry := pushTo(far.relay.Addr(), version)
		entry.RoutingKeyPrefix = "plant.v2/"
		site.forward(entry)
		sensor := guest
		sensor.Addr = site.direct
		sensor.Connect(t).Publish(mq.Message{
			Topic: "fw/v1.2", Payload: "ready", Retain: true, ContentType: "text/plain", User: []mq.Pair{{Key: "b", Value: "1"}, {Key: "a", Value: "2"}},
		})
		got := screen.Next()
		if got.Topic != "plant.v2/fw/v1.2" || got.Payload != "ready" || got.QoS != 1 {
			t.Errorf("got %+v", got)
		}
		hasProperties := got.ContentType == "text/plain" && got.Property("a") == "2" && got.Property(message.OriginHeader) == site.broker.Site()
		if hasProperties != (version == config.MQTT5) {
			t.Errorf("got %+v", got)
		}
		guest.Connect(t).Subscribe("plant.v2/#", 1).Expect("ready")
		if status := site.awaitSent(1); status.Protocol != "mqtt" || status.SentBytes == 0 || status.ReceivedBytes == 0 {
			t.Errorf("the status is %+v", status)
		}
	})
}

func TestAnMQTTPushThatGoesSilentInMidDrainDeliversAllInOrder(t *testing.T) {
	inEachVersion(t, func(t *testing.T, site, far *mqttBox, version string) {
		const waiting = 10_000
		site.emit("s", waiting)
		site.uplinks.timing.heartbeat, site.uplinks.timing.silence = 100*time.Millisecond, 400*time.Millisecond
		entry := pushTo(far.relay.Addr(), version)
		entry.MaxInFlight = 100
		far.relay.Set(testenv.Link{Delay: 20 * time.Millisecond})
		site.forward(entry)
		site.await("the drain to begin", func(s Status) bool { return s.Forwarded > 100 })
		far.relay.Set(testenv.Link{Stalled: true})
		if status := site.awaitState(Down, "silent"); status.Lag == 0 {
			t.Fatal("all had gone before the silence")
		}
		far.relay.Set(testenv.Link{})
		site.awaitSent(waiting)
		far.expectAllInOrder(waiting)
	})
}

func TestAnMQTTPushLosesNothingToPowerCutsAtEitherEnd(t *testing.T) {
	inEachVersion(t, func(t *testing.T, site, far *mqttBox, version string) {
		random := rand.New(rand.NewPCG(3, 4))
		entry := pushTo(far.relay.Addr(), version)
		entry.MaxInFlight = 20
		for _, victim := range []*mqttBox{far, site, far, site} {
			before := far.count("q")
			far.syncSlowly()
			site.emit("s", 150)
			site.forward(entry)
			eventually(t, "messages to be on their way", func() bool { return far.count("q") > before+10 })
			victim.loseItsPower(far.relay, random)
		}
		site.forward(entry)
		site.awaitDrained()
		far.expectAllInOrder(site.published)
	})
}

func TestAMessageThatAnMQTTBrokerRefusesIsHeldOrDeadLettered(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, site, far *mqttBox, version string) {
		far.allowTopics(`^good`)
		site.emit("good", 1)
		site.emit("bad", 1)
		entry := pushTo(far.relay.Addr(), version)
		site.forward(entry)
		site.awaitState(Held, map[string]string{config.MQTT5: "not authorized (0x87)", config.MQTT311: "ends each connection"}[version])
		far.allowTopics(`^good|^bad$`)
		site.awaitSent(2)

		site.declare("dead", nil)
		site.forward()
		for _, key := range []string{"bad.too", "good", "good.no+topic", "good"} {
			site.emit(key, 1)
		}
		entry.DeadLetter = "dead"
		site.forward(entry)
		site.awaitDrained()
		site.expectBodies("dead", 3, 5)
		far.expectBodies("q", 1, 2, 4, 6)
	})
}

func TestAFullQueueBehindMQTTIsWaitedFor(t *testing.T) {
	t.Parallel()
	far := newMQTTBox(t, amqp091.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	site := newMQTTBox(t, nil)
	site.declare("dead", nil)
	site.emit("s", 2)
	entry := pushTo(far.relay.Addr(), "")
	entry.DeadLetter = "dead"
	site.forward(entry)
	site.awaitState(Held, "quota exceeded (0x97)")
	_, err := far.QueuePurge("q", false)
	must(t, err)
	site.awaitSent(2)
	far.expectBodies("q", 2)
	site.expectBodies("dead")
}

func TestAMessageOverTheFarSidesPacketSizeIsNotSent(t *testing.T) {
	t.Parallel()
	far := newMQTTBox(t, asStream, func(o *broker.Options) { o.Config.Limits.MaxMessageSize = 1024 })
	site := newMQTTBox(t, asStream)
	site.send("", "q", amqp091.Publishing{Body: make([]byte, 1<<20)})
	site.forward(pushTo(far.relay.Addr(), ""))
	if status := site.awaitState(Held, "and the far side takes"); status.SentBytes > 10_000 || far.relay.Accepted() > 1 {
		t.Errorf("after %d connections the status is %+v", far.relay.Accepted(), status)
	}
}

func TestAnMQTTLinkSaysWhyItCannotLogIn(t *testing.T) {
	t.Parallel()
	far := newMQTTBox(t, asStream)
	site := newMQTTBox(t, asStream)
	for url, want := range map[string]string{"mqtt://guest:wrong@" + far.direct: "(0x86)", "mqtt://guest:guest@" + far.addr: "check the port"} {
		entry := pushTo("", "")
		entry.URLs = []config.Secret{config.Secret(url)}
		site.forward(entry)
		site.awaitState(Down, want)
	}
	entry := pushTo(testenv.NewRelay(t, "").Addr(), "")
	entry.URLs = append(entry.URLs, pushTo(far.direct, "").URLs...)
	site.emit("s", 1)
	site.forward(entry)
	far.expectBodies("q", 1)
}

// scriptedBroker is an MQTT broker whose connections a test drives.
type scriptedBroker struct {
	t        *testing.T
	addr     string
	arrivals chan *scriptedConn
}

type scriptedConn struct {
	net.Conn
	t       *testing.T
	input   *bufio.Reader
	connect packet.Connect
}

func newScriptedBroker(t *testing.T) *scriptedBroker {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	b := &scriptedBroker{t, listener.Addr().String(), make(chan *scriptedConn, 100)}
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			b.arrivals <- &scriptedConn{Conn: socket, t: t, input: bufio.NewReader(socket)}
		}
	}()
	return b
}

// next returns a connection whose CONNECT has come.
func (b *scriptedBroker) next() *scriptedConn {
	b.t.Helper()
	c := testenv.Receive(b.t, "a connection", b.arrivals)
	b.t.Cleanup(func() { c.Close() })
	must(b.t, c.connect.Decode(c.read()))
	return c
}

func (c *scriptedConn) accept(limits packet.Properties) *scriptedConn {
	c.say((&packet.Connack{Properties: limits}).Append(nil, c.connect.Version))
	return c
}

func (c *scriptedConn) say(data []byte) {
	_, err := c.Write(data)
	must(c.t, err)
}

func (c *scriptedConn) read() packet.Packet {
	c.t.Helper()
	must(c.t, c.SetReadDeadline(time.Now().Add(patience)))
	for data, size := []byte(nil), 0; ; {
		more := make([]byte, max(size-len(data), 1))
		_, err := io.ReadFull(c.input, more)
		must(c.t, err)
		data = append(data, more...)
		var p packet.Packet
		if p, size, err = packet.Parse(data, packet.MaxBytes); !errors.Is(err, packet.ErrIncomplete) {
			must(c.t, err)
			return p
		}
	}
}

// message answers the pings that come before it.
func (c *scriptedConn) message() (m packet.Publish) {
	c.t.Helper()
	p := c.read()
	for ; p.Type == packet.TypePingreq; p = c.read() {
		c.say(packet.AppendPingresp(nil))
	}
	must(c.t, m.Decode(p, c.connect.Version))
	return m
}

func (c *scriptedConn) acknowledge(messages ...packet.Publish) {
	for _, m := range messages {
		c.say((&packet.Ack{Type: packet.TypePuback, ID: m.ID}).Append(nil, c.connect.Version))
	}
}

func TestAnMQTTPushKeepsWithinTheFarSidesLimits(t *testing.T) {
	t.Parallel()
	far, site := newScriptedBroker(t), newMQTTBox(t, asStream)
	site.emit("s", 10)
	entry := pushTo(far.addr, "")
	entry.ClientID, entry.MaxInFlight = "thing/7", 5
	site.forward(entry)
	c := far.next().accept(packet.Properties(nil).WithNumber(packet.ReceiveMaximum, 3).WithNumber(packet.ServerKeepAlive, 1))
	if got := c.connect; got.ClientID != "thing/7" || got.Version != packet.V5 || !got.CleanStart || got.KeepAlive != 120 {
		t.Errorf("it connects with %+v", got)
	}
	c.acknowledge(c.message())
	sent := []packet.Publish{c.message(), c.message(), c.message()}
	// Its own heartbeat is a minute.
	if p := c.read(); p.Type != packet.TypePingreq {
		t.Fatalf("got %v, and not a ping", p.Type)
	}
	c.acknowledge(sent[2], sent[0], sent[1])
	for range 6 {
		c.acknowledge(c.message())
	}
	site.awaitSent(10)
}

func TestABrokerThatHangsUpOnVersion5GetsTheOlderOne(t *testing.T) {
	t.Parallel()
	far, site := newScriptedBroker(t), newMQTTBox(t, asStream)
	site.emit("s", 1)
	site.forward(pushTo(far.addr, ""))
	far.next().Close()
	far.next().accept(nil)
	far.next().Close()
	far.next().accept(nil).Close()
	c := far.next().accept(nil)
	c.acknowledge(c.message())
	site.awaitSent(1)
	if !strings.HasPrefix(c.connect.ClientID, site.broker.Site()+"-up-") || c.connect.Version != packet.V311 {
		t.Errorf("it connects with %+v", c.connect)
	}
}

func TestOnlySomeGoodbyesBlameTheMessage(t *testing.T) {
	t.Parallel()
	far, site := newScriptedBroker(t), newMQTTBox(t, asStream)
	site.declare("dead", nil)
	site.emit("s", 2)
	entry := pushTo(far.addr, config.MQTT5)
	entry.DeadLetter = "dead"
	site.forward(entry)
	answer := func(reason packet.Reason) {
		c := far.next().accept(nil)
		if m := c.message(); string(m.Payload) != "1" {
			t.Fatalf("before %s came %q", reason.Describe(), m.Payload)
		}
		c.say((&packet.Disconnect{Reason: reason}).Append(nil, packet.V5))
	}
	for range maxStrikes {
		answer(packet.ShuttingDown)
	}
	answer(packet.SessionTakenOver)
	site.awaitState(Down, "client_id")
	answer(packet.QuotaExceeded)
	site.awaitState(Held, "quota exceeded")
	answer(packet.BadTopic)
	c := far.next().accept(nil)
	c.acknowledge(c.message())
	site.awaitSent(1)
	site.expectBodies("dead", 1)
}

func TestAnMQTTBrokerMayBeSilentWhileALargeMessageTravels(t *testing.T) {
	t.Parallel()
	far, site := newScriptedBroker(t), newMQTTBox(t, asStream)
	site.send("", "q", amqp091.Publishing{Body: make([]byte, 100_000)})
	const silence = time.Second
	site.uplinks.timing.heartbeat, site.uplinks.timing.silence = silence/4, silence
	site.forward(pushTo(far.addr, ""))
	c := far.next().accept(nil)
	m := c.message()
	time.Sleep(silence * 3 / 2) // as if the pings were stuck behind it
	c.acknowledge(m)
	site.await("the message to count as sent", func(s Status) bool { return s.Forwarded == 1 })
	site.awaitState(Down, "silent")
}
