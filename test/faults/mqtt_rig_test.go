package faults

import (
	"io"
	"log/slog"
	"maps"
	"math"
	"net"
	"path"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/front/mqtt"
	"runnel/internal/mqtt/packet"
	"runnel/internal/storage/datadir"
)

// mqttLink is the broker's end of a connection. Neither end waits for the other to read.
type mqttLink struct {
	net.Conn
	input chan []byte
	// mu is the rig's, and guards the rest.
	mu     *sync.Mutex
	output []byte
	closed bool
}

func newMQTTLink(mu *sync.Mutex) *mqttLink {
	near, far := net.Pipe()
	input := make(chan []byte, 1024)
	go func() {
		defer far.Close()
		for data := range input {
			_, _ = far.Write(data) // the broker may have hung up
		}
	}()
	return &mqttLink{Conn: near, input: input, mu: mu}
}

func (l *mqttLink) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

func (l *mqttLink) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return 0, io.ErrClosedPipe
	}
	l.output = append(l.output, data...)
	return len(data), nil
}

func (l *mqttLink) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	return l.Conn.Close()
}

// mqttRig is a broker with its MQTT server, and the clients of a model. It needs a bubble.
type mqttRig struct {
	*rig
	server *mqtt.Server
	links  []*mqttLink
	// onBoot is for a machine that is about to start.
	onBoot func()

	// mu guards the model against those who copy it.
	mu    sync.Mutex
	model *mqttModel
}

const (
	mqttSegmentBytes = 4 << 10
	// The queues that get all of the sensors' messages.
	boundStream, boundQueue = "record", "work"
)

func newMQTTMachine() *machine {
	m := newMachine(config.SyncAlways)
	m.config.MQTT.AnonymousUser, m.config.Storage.SegmentSize = "guest", mqttSegmentBytes
	return m
}

// newMQTTRig does not start a broker yet.
func newMQTTRig(t testing.TB, m *machine, model *mqttModel) *mqttRig {
	r := &mqttRig{rig: newRig(t, m), model: model, onBoot: func() {}}
	t.Cleanup(r.closeServer)
	return r
}

func runningMQTTRig(t testing.TB, m *machine) *mqttRig {
	r := newMQTTRig(t, m, newMQTTModel())
	r.boot()
	return r
}

func (r *mqttRig) boot() {
	r.t.Helper()
	r.onBoot()
	r.rig.boot()
	r.server = mqtt.New(r.node.broker, mqtt.Options{Config: r.config, Logger: slog.New(r.node.log)})
}

func (r *mqttRig) closeServer() {
	if r.server != nil {
		r.server.Shutdown()
	}
	for _, l := range r.links {
		if l.input != nil {
			close(l.input)
		}
	}
	r.server, r.links = nil, nil
}

func (r *mqttRig) change(do func(m *mqttModel)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do(r.model)
}

// stop leaves the machine with no broker running, as crash does.
func (r *mqttRig) stop() {
	r.closeServer()
	r.abandon() // the disk may be failing
	r.change(func(m *mqttModel) { *m = *m.clone() })
}

func (r *mqttRig) crash(cause crash, seed uint64) {
	r.mu.Lock()
	next, model := r.after(cause, seeded(seed)), r.model.clone()
	r.mu.Unlock()
	r.disk.SetHook(nil)
	r.stop()
	r.machine, r.model = next, model
}

// bind makes a queue an audience of the sensors.
func (r *mqttRig) bind(spec queueSpec) {
	r.t.Helper()
	r.must(r.node.declare(spec))
	r.must(r.node.session.Bind(&schema.Binding{Source: mqttstore.Exchange, Destination: spec.name, RoutingKey: "s.#"}))
	r.change(func(m *mqttModel) {
		m.audiences[spec.name] = &audience{prefix: "s/", from: len(m.messages), counts: map[int]int{}}
	})
}

// subscriber connects a client that subscribes with QoS 2. Members of a shared subscription are one audience.
func (r *mqttRig) subscriber(id, filter, prefix string) {
	r.change(func(m *mqttModel) {
		c := m.client(id)
		c.filter, c.audience = filter, filter
		if m.audiences[filter] == nil {
			m.audiences[filter] = &audience{prefix: prefix, from: math.MaxInt, counts: map[int]int{}}
		}
	})
	r.connect(id)
}

// connect leaves an earlier connection open, to be taken over.
func (r *mqttRig) connect(id string) {
	l := newMQTTLink(&r.mu)
	r.links = append(r.links, l)
	r.change(func(m *mqttModel) {
		c := m.client(id)
		c.link, c.accepted, c.dozing, c.unread = l, false, false, nil
		l.input <- m.connectPacket(c)
	})
	r.server.Take(l)
}

// device connects with a will, which an earlier one with its ID must not outlast.
func (r *mqttRig) device(id string, qos byte, delay int) {
	r.change(func(m *mqttModel) {
		c := m.client(id)
		c.will, c.willDelay = m.add(mqttMessage{topic: "s/will", qos: qos, optional: true}), delay
	})
	r.connect(id)
}

// drop ends a connection without a word, and loses what the client has not read.
func (r *mqttRig) drop(id string) {
	r.change(func(m *mqttModel) {
		if c := m.client(id); c.link != nil {
			close(c.link.input)
			c.link.input, c.link, c.accepted = nil, nil, false
		}
	})
}

// disconnect says goodbye. It returns the number of the will that this withdraws, or 0.
func (r *mqttRig) disconnect(id string) (will int) {
	r.change(func(m *mqttModel) {
		if c := m.client(id); c.accepted {
			will, m.messages[c.will].optional = c.will, true
			c.link.input <- new(packet.Disconnect).Append(nil, packet.V5)
		}
	})
	r.drop(id)
	return will
}

func (r *mqttRig) doze(id string) { r.change(func(m *mqttModel) { m.client(id).dozing = true }) }

// send publishes in one write, or at the client's next connection.
func (r *mqttRig) send(id string, messages ...mqttMessage) {
	r.change(func(m *mqttModel) {
		var output []byte
		c := m.client(id)
		for _, message := range messages {
			output = append(output, m.publish(c, message)...)
		}
		if len(output) > 0 {
			c.link.input <- output
		}
	})
}

// step lets the broker do all that it can, and then each client answer. It reports whether any has read something.
func (r *mqttRig) step() (progress bool) {
	synctest.Wait()
	r.change(func(m *mqttModel) {
		for _, c := range m.clients {
			if c.link == nil || c.dozing || len(c.link.output) == 0 {
				continue
			}
			rest, output := m.read(c, c.link.output)
			progress, c.link.output = progress || len(rest) < len(c.link.output), rest
			if len(output) > 0 {
				c.link.input <- output
			}
		}
	})
	return progress
}

func (r *mqttRig) settle() {
	for r.step() {
		continue
	}
}

// wait lets time pass on both clocks.
func (r *mqttRig) wait(d time.Duration) {
	r.settle()
	r.pass(d)
	r.settle()
}

// readUnread has the clients get what the last broker had sent. Their answers reach nobody.
func (r *mqttRig) readUnread() {
	r.change(func(m *mqttModel) {
		for _, c := range m.clients {
			m.read(c, c.unread)
			c.unread, c.accepted = nil, false
		}
	})
}

// reconnect brings back the clients that have sessions, but for some, and ends the devices' connections.
func (r *mqttRig) reconnect(absent ...string) {
	for _, c := range r.model.clients {
		switch {
		case c.will != 0:
			r.drop(c.id)
		case !slices.Contains(absent, c.id):
			r.connect(c.id)
		}
	}
	r.settle()
}

// drain has all sent and delivered, and one more message for every audience.
func (r *mqttRig) drain() {
	r.reconnect()
	r.send("sensor", mqttMessage{topic: "s/rare", qos: 2})
	r.connect("sensor")
	for range 3 {
		r.wait(time.Minute)
	}
	for _, c := range r.model.clients {
		if len(c.pending)+len(c.held) > 0 {
			r.model.fail("%s still waits for answers to %+v and %v", c.id, c.pending, c.held)
		}
	}
}

// losses returns the messages that each audience lacks after a drain.
func (r *mqttRig) losses() map[string][]int {
	r.t.Helper()
	m, lost := r.model, map[string][]int{}
	for name, a := range m.audiences {
		if q, err := r.node.session.Queue(name); err == nil {
			page, err := q.Browse(queue.Selection{}, queue.PageLimits{Messages: queue.MaxPageMessages})
			r.must(err)
			clear(a.counts)
			for _, stored := range page.Messages {
				a.counts[m.numberOf(stored.Body)]++
			}
		}
		if numbers := m.judge(name, a); len(numbers) > 0 {
			lost[name] = numbers
		}
	}
	return lost
}

func (r *mqttRig) store() *mqttstore.Store { return r.node.session.VHost().MQTT() }

func (r *mqttRig) totals() (mqttstore.Totals, mqttstore.Counters) { return r.node.broker.MQTTTotals() }

func (r *mqttRig) retained() map[string]int {
	found := map[string]int{}
	r.must(r.store().EachRetained("", 0, func(info mqttstore.RetainedInfo) bool {
		found[info.Topic] = r.model.numberOf(info.Message.Body)
		return true
	}))
	return found
}

// verify drains, and returns the first promise that is broken.
func (r *mqttRig) verify() error {
	r.drain()
	m, lost := r.model, r.losses()
	for _, name := range slices.Sorted(maps.Keys(lost)) {
		m.fail("%s: message %d, %+v, is lost, of %v", name, lost[name][0], m.messages[lost[name][0]], lost[name])
	}
	m.judgeRetained(r.retained())
	if _, counters := r.totals(); counters.DroppedForRoom > 0 {
		m.fail("%d messages count as dropped for room", counters.DroppedForRoom)
	}
	return m.broken
}

// folderOf returns that of a queue, hidden or not.
func (r *mqttRig) folderOf(name string) string {
	queues := r.node.broker.StoredQueues()
	at := slices.IndexFunc(queues, func(q *broker.Queue) bool { return q.Name() == name })
	return path.Clean(datadir.New(r.disk, dataDir).QueueDir(queues[at].ID()))
}
