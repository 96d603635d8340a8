package mqtt

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/front/wire"
	"runnel/internal/mqtt/packet"
	"runnel/test/support/clocktest"
	"runnel/test/support/memfs"
)

const patience = 30 * time.Second

// rig is a server on a disk in memory, with a clock that stands still.
type rig struct {
	t        testing.TB
	config   config.Config
	fs       *memfs.FS
	clock    *clocktest.Source
	broker   *broker.Broker
	server   *Server
	listener net.Listener
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t testing.TB, changes ...func(*config.Config)) *rig {
	r := &rig{t: t, config: config.Default(), fs: memfs.New(), clock: clocktest.New()}
	r.config.DataDir, r.config.MQTT.AnonymousUser, r.config.Storage.SegmentSize = "/data", "guest", 32<<10
	for _, change := range changes {
		change(&r.config)
	}
	r.start()
	t.Cleanup(r.stop)
	return r
}

func (r *rig) start() {
	logger := slog.New(slog.DiscardHandler)
	var err error
	r.broker, err = broker.Open(broker.Options{Config: r.config, Logger: logger, FS: r.fs, Clock: r.clock})
	must(r.t, err)
	r.server = New(r.broker, Options{Config: r.config, Logger: logger})
	r.listener, err = net.Listen("tcp", "127.0.0.1:0")
	must(r.t, err)
	listener, take := r.listener, r.server.Take
	go func() { _ = wire.Accept(listener, logger, take) }()
}

func (r *rig) stop() {
	r.listener.Close()
	for _, c := range r.server.all() {
		c.Evict(errShutdown)
		wire.CloseNow(c.socket.Conn)
	}
	r.server.Shutdown()
	_ = r.broker.Close() // some tests break the disk
}

// restartOn goes on with what a power cut has left.
func (r *rig) restartOn(left *memfs.FS) {
	r.stop()
	r.fs = left
	r.clock.Reboot(0)
	r.start()
}

func (r *rig) cutPower() { r.restartOn(r.fs.PowerCut(rand.New(rand.NewPCG(1, 1)))) }

func (r *rig) vhost() *broker.VHost {
	v, _ := r.broker.VHost("/")
	return v
}

func (r *rig) totals() mqttstore.Totals {
	totals, _ := r.broker.MQTTTotals()
	return totals
}

func (r *rig) counters() mqttstore.Counters {
	_, counters := r.broker.MQTTTotals()
	return counters
}

// bind declares a durable queue that gets all of amq.topic.
func (r *rig) bind(name, queueType string) {
	session := r.vhost().NewSession()
	defer session.Close()
	_, err := session.DeclareQueue(&schema.QueueSpec{Name: name, Durable: true, Arguments: amqp.Table(nil).With("x-queue-type", amqp.String(queueType))})
	must(r.t, errors.Join(err, session.Bind(&schema.Binding{Source: "amq.topic", Destination: name, RoutingKey: "#"})))
}

func (r *rig) eventually(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting for %s; the totals are %+v", what, r.totals())
		}
	}
}

// client speaks version 5.
type client struct {
	t      testing.TB
	socket net.Conn
	input  []byte
	buffer []byte
	lastID uint16
}

var none packet.Properties

func persistent(id string) packet.Connect {
	return packet.Connect{ClientID: id, Properties: none.WithNumber(packet.SessionExpiry, mqttstore.Never)}
}

func (r *rig) dial(connect packet.Connect) (*client, packet.Connack, error) {
	socket, err := net.Dial("tcp", r.listener.Addr().String())
	if err != nil {
		return nil, packet.Connack{}, err
	}
	r.t.Cleanup(func() { socket.Close() })
	c := &client{t: r.t, socket: socket, buffer: make([]byte, 64<<10)}
	connect.Version = packet.V5
	c.send(connect.Append(nil))
	var answer packet.Connack
	p, err := c.next()
	if err == nil {
		err = answer.Decode(p, packet.V5)
	}
	return c, answer, err
}

func (r *rig) connect(connect packet.Connect) *client {
	r.t.Helper()
	c, answer, err := r.dial(connect)
	if err != nil || answer.Reason.Failed() {
		r.t.Fatalf("could not connect: %+v, %v", answer, err)
	}
	return c
}

// leave returns once the broker has seen the client go.
func (r *rig) leave(c *client) {
	before := r.totals().Connected
	c.socket.Close()
	r.eventually("the client to be gone", func() bool { return r.totals().Connected < before })
}

func (c *client) send(packets []byte) { _, _ = c.socket.Write(packets) } // the next read tells

func (c *client) next() (packet.Packet, error) {
	for {
		p, size, err := packet.Parse(c.input, packet.MaxBytes)
		if !errors.Is(err, packet.ErrIncomplete) {
			c.input = c.input[size:]
			return p, err
		}
		_ = c.socket.SetReadDeadline(time.Now().Add(patience))
		n, err := c.socket.Read(c.buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.t.Error("nothing came")
		}
		if err != nil {
			return p, err
		}
		c.input = append(c.input, c.buffer[:n]...)
	}
}

func (c *client) expect(want packet.Type) packet.Packet {
	c.t.Helper()
	p, err := c.next()
	if err != nil || p.Type != want {
		c.t.Fatalf("got %v %q, %v; want %v", p.Type, p.Body, err, want)
	}
	return p
}

// ping shows that all before it has been handled, and that nothing else has come.
func (c *client) ping() {
	c.t.Helper()
	c.send(packet.AppendPingreq(nil))
	c.expect(packet.TypePingresp)
}

func (c *client) subscribe(filter string, qos byte) packet.Reason {
	c.t.Helper()
	c.send((&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, QoS: qos}}}).Append(nil, packet.V5))
	var answer packet.Suback
	must(c.t, answer.Decode(c.expect(packet.TypeSuback), packet.V5))
	return answer.Reasons[0]
}

func atLeastOnce(name, payload string) packet.Publish {
	return packet.Publish{Topic: []byte(name), Payload: []byte(payload), QoS: 1}
}

// publish sends messages of QoS 0 and 1 together, and waits for their acknowledgements.
func (c *client) publish(messages ...packet.Publish) {
	c.t.Helper()
	var packets []byte
	for _, m := range messages {
		c.lastID = c.lastID%60000 + 1
		m.ID = c.lastID
		packets = m.Append(packets, packet.V5)
	}
	c.send(packets)
	for _, m := range messages {
		var ack packet.Ack
		if m.QoS > 0 && (ack.Decode(c.expect(packet.TypePuback), packet.V5) != nil || ack.Reason.Failed()) {
			c.t.Fatalf("got %+v", ack)
		}
	}
}

func (c *client) ack(t packet.Type, id uint16) {
	c.send((&packet.Ack{Type: t, ID: id}).Append(nil, packet.V5))
}

func (c *client) peek() (m packet.Publish) {
	c.t.Helper()
	must(c.t, m.Decode(c.expect(packet.TypePublish), packet.V5))
	return m
}

// receive expects a message that starts with a text, and acknowledges it.
func (c *client) receive(start string) packet.Publish {
	c.t.Helper()
	m := c.peek()
	if !bytes.HasPrefix(m.Payload, []byte(start)) {
		c.t.Fatalf("got %.40q on %s, want %q", m.Payload, m.Topic, start)
	}
	if m.QoS == 1 {
		c.ack(packet.TypePuback, m.ID)
	}
	return m
}
