package load

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"runnel/amqp"
)

// fakeBroker is just enough of a broker, in memory, to run every workload and
// to misbehave on request. Set its options before calling start.
type fakeBroker struct {
	frameMax    int
	firstOffset int
	noClassic   bool
	noTracking  bool
	noFiltering bool
	onPublish   func(c *fakeConn, tag uint64) (confirm bool)
	onStore     func(body []byte) (stored [][]byte)

	mu        sync.Mutex // guards the rest, and every fakeConn
	queues    map[string]*fakeQueue
	bookmarks map[string]int
	acks      []amqp.BasicAck
}

type fakeQueue struct {
	bodies    [][]byte
	filters   []amqp.Value
	consumers map[*fakeConn]bool
}

type fakeConn struct {
	*fakeBroker
	out  []byte
	wake chan struct{}

	published uint64
	target    *fakeQueue
	bodySize  int
	filter    amqp.Value
	body      []byte

	source           *fakeQueue
	tag              string
	wanted           amqp.Value
	prefetch, next   int
	delivered, acked uint64
}

func (b *fakeBroker) start(t *testing.T) Target {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	b.queues, b.bookmarks = map[string]*fakeQueue{}, map[string]int{}
	b.frameMax = max(b.frameMax, amqp.MinFrameMax)
	go func() {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			go b.serve(socket)
		}
	}()
	t.Cleanup(func() {
		listener.Close()
		b.mu.Lock()
		defer b.mu.Unlock()
		if len(b.queues) > 0 {
			t.Errorf("%d queues were left behind", len(b.queues))
		}
	})
	return Target{URL: "amqp://" + listener.Addr().String(), Timeout: 30 * time.Second}
}

func (b *fakeBroker) serve(socket net.Conn) {
	defer socket.Close()
	if _, err := io.ReadFull(socket, make([]byte, len(amqp.ProtocolHeader))); err != nil {
		return
	}
	c := &fakeConn{fakeBroker: b, wake: make(chan struct{}, 1)}
	done := make(chan struct{})
	defer close(done)
	c.send(0, &amqp.ConnectionStart{VersionMinor: 9, Mechanisms: "PLAIN"})
	go c.writeUntil(done, socket)

	reader := &conn{socket: socket, timeout: time.Hour, frameMax: b.frameMax}
	for {
		f, err := reader.next()
		if err != nil {
			return
		}
		b.mu.Lock()
		c.handle(f)
		b.mu.Unlock()
	}
}

func (c *fakeConn) writeUntil(done <-chan struct{}, socket net.Conn) {
	for {
		select {
		case <-done:
			return
		case <-c.wake:
		}
		c.mu.Lock()
		c.deliver()
		out := c.out
		c.out = nil
		c.mu.Unlock()
		if _, err := socket.Write(out); err != nil {
			return
		}
	}
}

func (c *fakeConn) notify() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *fakeConn) send(channel uint16, m amqp.Method) {
	c.out = m.Append(c.out, channel)
	c.notify()
}

func (c *fakeConn) handle(f amqp.Frame) {
	switch f.Type {
	case amqp.FrameHeader:
		var header amqp.ContentHeader
		must(header.Decode(bytes.Clone(f.Payload)))
		c.bodySize, c.body = int(header.BodySize), nil
		c.filter, _ = header.Properties.Headers().Lookup("x-stream-filter-value")
	case amqp.FrameBody:
		c.body = append(c.body, f.Payload...)
		if len(c.body) == c.bodySize {
			c.store()
		}
	default:
		method, err := amqp.DecodeMethod(bytes.Clone(f.Payload))
		must(err)
		if reply := c.answer(method); reply != nil {
			c.send(f.Channel, reply)
		}
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (c *fakeConn) answer(method amqp.Method) amqp.Method {
	switch m := method.(type) {
	case *amqp.ConnectionStartOk:
		if m.Response != "\x00guest\x00guest" {
			return &amqp.ConnectionClose{Code: amqp.AccessRefused, Text: "wrong password"}
		}
		c.out = amqp.AppendHeartbeat(c.out)
		return &amqp.ConnectionTune{FrameMax: uint32(c.frameMax)}
	case *amqp.ConnectionTuneOk:
	case *amqp.ConnectionOpen:
		return &amqp.ConnectionOpenOk{}
	case *amqp.ConnectionClose:
		return &amqp.ConnectionCloseOk{}
	case *amqp.ChannelOpen:
		return &amqp.ChannelOpenOk{}
	case *amqp.ChannelClose:
		c.source, c.delivered, c.acked = nil, 0, 0
		return &amqp.ChannelCloseOk{}
	case *amqp.ConfirmSelect:
		return &amqp.ConfirmSelectOk{}
	case *amqp.QueueDeclare:
		if c.noClassic && m.Arguments == nil {
			return &amqp.ChannelClose{Code: amqp.PreconditionFailed, Text: "streams only"}
		}
		c.queues[m.Queue] = &fakeQueue{consumers: map[*fakeConn]bool{}}
		return &amqp.QueueDeclareOk{Queue: m.Queue}
	case *amqp.QueueDelete:
		delete(c.queues, m.Queue)
		return &amqp.QueueDeleteOk{}
	case *amqp.BasicPublish:
		c.target = c.queues[string(m.RoutingKey)]
	case *amqp.BasicQos:
		c.prefetch = int(m.PrefetchCount)
		return &amqp.BasicQosOk{}
	case *amqp.BasicConsume:
		if c.queues[m.Queue] == nil { // A failed round has cleaned up while this was on its way.
			return &amqp.ChannelClose{Code: amqp.NotFound}
		}
		c.consume(m)
		if !m.NoWait {
			return &amqp.BasicConsumeOk{ConsumerTag: m.ConsumerTag}
		}
		c.notify()
	case *amqp.BasicAck:
		c.acks, c.acked = append(c.acks, *m), m.DeliveryTag
		if !c.noTracking {
			c.bookmarks[c.tag] = int(m.DeliveryTag)
		}
		c.notify()
	default:
		panic(fmt.Sprintf("the generator sent %v", method.ID()))
	}
	return nil
}

func (c *fakeConn) store() {
	c.published++
	bodies := [][]byte{c.body}
	if c.onStore != nil {
		bodies = c.onStore(c.body)
	}
	if q := c.target; q != nil {
		for _, body := range bodies {
			q.bodies, q.filters = append(q.bodies, body), append(q.filters, c.filter)
		}
		for consumer := range q.consumers {
			consumer.notify()
		}
	}
	if c.onPublish == nil || c.onPublish(c, c.published) {
		c.send(channel, &amqp.BasicAck{DeliveryTag: c.published})
	}
}

func (c *fakeConn) consume(m *amqp.BasicConsume) {
	c.source, c.tag, c.next = c.queues[m.Queue], m.ConsumerTag, c.bookmarks[m.ConsumerTag]
	c.source.consumers[c] = true
	c.wanted, _ = m.Arguments.Lookup("x-stream-filter")
	start, _ := m.Arguments.Lookup(offsetArgument)
	if offset, ok := start.Int(); ok {
		c.next = int(offset) - c.firstOffset
	}
}

func (c *fakeConn) deliver() {
	for ; c.source != nil && c.next < len(c.source.bodies) && int(c.delivered-c.acked) < c.prefetch; c.next++ {
		if !c.noFiltering && !c.wanted.Equal(c.source.filters[c.next]) {
			continue
		}
		c.delivered++
		body := c.source.bodies[c.next]
		properties, _ := amqp.Properties(nil).AppendWithHeader(nil, offsetArgument, amqp.Int64(int64(c.next+c.firstOffset)))
		c.out = (&amqp.BasicDeliver{ConsumerTag: []byte(c.tag), DeliveryTag: c.delivered}).Append(c.out, channel)
		c.out = (&amqp.ContentHeader{BodySize: uint64(len(body)), Properties: properties}).Append(c.out, channel)
		c.out = amqp.AppendBody(c.out, channel, body, c.frameMax)
	}
}
