package link

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"runnel/amqp"
)

// puppet is a far side that logs anyone in, and answers publishes as the test says.
type puppet struct {
	t        *testing.T
	addr     string
	arrivals chan arrival
	// lastWords holds what to say between the uplink's goodbye and the reply to it.
	lastWords chan func()
}

// arrival is a message that reached a puppet.
type arrival struct {
	socket     net.Conn
	channel    uint16
	tag        uint64
	properties amqp.Properties
}

func newPuppet(t *testing.T) *puppet {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	p := &puppet{t: t, addr: listener.Addr().String(), arrivals: make(chan arrival, 2*maxWindow), lastWords: make(chan func(), 1)}
	go func() {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(socket)
		}
	}()
	return p
}

// serve ends when the uplink hangs up.
func (p *puppet) serve(socket net.Conn) {
	defer socket.Close()
	in := bufio.NewReader(socket)
	_, _ = in.Discard(len("AMQP0091"))
	last := arrival{socket: socket}
	last.say(&amqp.ConnectionStart{VersionMinor: 9, Mechanisms: "PLAIN", Locales: "en_US"})
	for {
		start, err := in.Peek(7)
		if err != nil {
			return
		}
		encoded := make([]byte, binary.BigEndian.Uint32(start[3:])+amqp.FrameOverhead)
		if _, err := io.ReadFull(in, encoded); err != nil {
			return
		}
		frame, _, _ := amqp.ParseFrame(encoded, len(encoded))
		last.channel = frame.Channel
		if frame.Type == amqp.FrameMethod && frame.MethodID() == amqp.IDConnectionClose && len(p.lastWords) > 0 {
			(<-p.lastWords)()
		}
		if frame.Type == amqp.FrameHeader {
			last.tag, last.properties = last.tag+1, frame.Payload[12:]
			p.arrivals <- last
		} else if reply := replies[frame.MethodID()]; frame.Type == amqp.FrameMethod && reply != nil {
			last.tag = 0
			last.say(reply)
		}
	}
}

var replies = map[amqp.MethodID]amqp.Method{
	amqp.IDConnectionStartOk: &amqp.ConnectionTune{FrameMax: 128 << 10},
	amqp.IDConnectionOpen:    &amqp.ConnectionOpenOk{},
	amqp.IDConnectionClose:   &amqp.ConnectionCloseOk{},
	amqp.IDChannelOpen:       &amqp.ChannelOpenOk{},
	amqp.IDChannelClose:      &amqp.ChannelCloseOk{},
	amqp.IDConfirmSelect:     &amqp.ConfirmSelectOk{},
}

func (a arrival) say(method amqp.Method) { _, _ = a.socket.Write(method.Append(nil, a.channel)) }

func (a arrival) sayToConnection(method amqp.Method) { arrival{socket: a.socket}.say(method) }

func (a arrival) ack()        { a.say(&amqp.BasicAck{DeliveryTag: a.tag}) }
func (a arrival) ackThrough() { a.say(&amqp.BasicAck{DeliveryTag: a.tag, Multiple: true}) }
func (a arrival) nack()       { a.say(&amqp.BasicNack{DeliveryTag: a.tag}) }

// giveBack returns an empty message, and does not confirm it yet.
func (a arrival) giveBack() { _, _ = a.socket.Write(a.returned()) }

func (a arrival) returned() []byte {
	method := (&amqp.BasicReturn{Code: amqp.NoRoute, Text: []byte("NO_ROUTE")}).Append(nil, a.channel)
	return (&amqp.ContentHeader{Properties: a.properties}).Append(method, a.channel)
}

func (a arrival) producer() string {
	value, _ := a.properties.Headers().Lookup(producerIDHeader)
	id, _ := value.Bytes()
	return string(id)
}

// next returns the next arrival, which must have this sequence number.
func (p *puppet) next(want int) arrival {
	p.t.Helper()
	select {
	case a := <-p.arrivals:
		value, _ := a.properties.Headers().Lookup(producerSeqHeader)
		if got, _ := value.Int(); got != int64(want) {
			p.t.Fatalf("message %d arrived, want %d", got, want)
		}
		return a
	case <-time.After(patience):
		p.t.Fatalf("message %d did not arrive", want)
		panic("unreachable")
	}
}

// take returns the next arrivals, by their sequence numbers.
func (p *puppet) take(first, last int) map[int]arrival {
	p.t.Helper()
	taken := map[int]arrival{}
	for n := first; n <= last; n++ {
		taken[n] = p.next(n)
	}
	return taken
}
