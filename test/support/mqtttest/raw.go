package mqtttest

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"runnel/test/support/testenv"
)

// Raw is a connection that sends and answers nothing by itself.
type Raw struct {
	T       testing.TB
	Version Version
	Socket  net.Conn
	Connack Packet
	reader  *bufio.Reader
}

// Dial does not send CONNECT.
func (o Options) Dial(t testing.TB) *Raw {
	t.Helper()
	socket := o.dial(t)
	return &Raw{T: t, Version: o.Version, Socket: socket, reader: bufio.NewReader(socket)}
}

// ConnectRaw returns once the broker has accepted the client.
func (o Options) ConnectRaw(t testing.TB) *Raw {
	t.Helper()
	r := o.Dial(t)
	r.Send(o.ConnectPacket())
	r.Connack = r.Expect(CONNACK)
	r.Connack.Expect(t, 0)
	return r
}

// Send writes packets at once.
func (r *Raw) Send(packets ...[]byte) {
	r.T.Helper()
	must(r.T, r.Socket.SetWriteDeadline(time.Now().Add(testenv.Patience)))
	_, err := r.Socket.Write(slices.Concat(packets...))
	must(r.T, err)
}

// SendInBackground is for more than the broker may read before it answers or
// hangs up. A failure shows in what is read.
func (r *Raw) SendInBackground(data []byte) {
	go func() {
		_ = r.Socket.SetWriteDeadline(time.Time{})
		_, _ = r.Socket.Write(data)
	}()
}

// Publish does not wait for an answer.
func (r *Raw) Publish(m Message) {
	r.T.Helper()
	r.Send(r.Version.PublishPacket(m))
}

func (r *Raw) Ack(kind Kind, id uint16) {
	r.T.Helper()
	r.Send(AckPacket(kind, id))
}

func (r *Raw) Read() (Packet, error) { return r.ReadWithin(testenv.Patience) }

func (r *Raw) ReadWithin(limit time.Duration) (Packet, error) {
	if err := r.Socket.SetReadDeadline(time.Now().Add(limit)); err != nil {
		return Packet{}, err
	}
	return r.Version.readPacket(r.reader)
}

// Expect returns the next packet, which must be of one of these kinds.
func (r *Raw) Expect(kinds ...Kind) Packet {
	r.T.Helper()
	p, err := r.Read()
	if err != nil || !slices.Contains(kinds, p.Kind) {
		r.T.Fatalf("got %v (error: %v), want %v", p, err, kinds)
	}
	return p
}

// ExpectAck takes any code that means success.
func (r *Raw) ExpectAck(kind Kind, id uint16) {
	r.T.Helper()
	if p := r.Expect(kind); p.ID != id || p.Code >= Failure {
		r.T.Fatalf("got %v, want success for ID %d", p, id)
	}
}

// ExpectMessage does not acknowledge it.
func (r *Raw) ExpectMessage(payload string) Message {
	r.T.Helper()
	p := r.Expect(PUBLISH)
	if p.Payload != payload {
		r.T.Fatalf("got %v, want the payload %.40q", p, payload)
	}
	return p.Message
}

func (r *Raw) Subscribe(filter string, qos byte) *Raw {
	r.T.Helper()
	r.TrySubscribe(Subscription{Filter: filter, QoS: qos}).Expect(r.T, qos)
	return r
}

func (r *Raw) TrySubscribe(all ...Subscription) Packet {
	r.T.Helper()
	r.Send(r.Version.SubscribePacket(1, all...))
	return r.Expect(SUBACK)
}

// Ping returns once the broker has read all that was sent, and expects nothing else first.
func (r *Raw) Ping() {
	r.T.Helper()
	r.Send(Frame(byte(PINGREQ)))
	r.Expect(PINGRESP)
}

// Disconnect says goodbye, and waits for the broker to hang up.
func (r *Raw) Disconnect() {
	r.T.Helper()
	r.Send(Frame(byte(DISCONNECT)))
	r.AwaitHangUp()
}

// Drop ends the connection without DISCONNECT, and returns what comes until the broker hangs up too.
func (r *Raw) Drop() []Packet {
	r.T.Helper()
	_ = r.Socket.(halfCloser).CloseWrite() // the broker may have been first
	return r.AwaitHangUp()
}

// AwaitHangUp returns the packets that come first.
func (r *Raw) AwaitHangUp() (packets []Packet) {
	r.T.Helper()
	defer r.Socket.Close()
	for {
		p, err := r.Read()
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, errMalformed) {
			r.T.Fatalf("got %v after %d packets, want the broker to hang up", err, len(packets))
		}
		if err != nil {
			return packets
		}
		packets = append(packets, p)
	}
}

// ExpectClosed expects a hang-up next, which in version 5 follows a DISCONNECT with one of these codes.
func (r *Raw) ExpectClosed(codes ...byte) (answer Answer) {
	r.T.Helper()
	if r.Version == V5 {
		answer = r.Expect(DISCONNECT).Expect(r.T, codes...)
	}
	if packets := r.AwaitHangUp(); len(packets) > 0 {
		r.T.Fatalf("got %v, want the broker to hang up", packets)
	}
	return answer
}

// ExpectRefused expects a hang-up, which a CONNACK with one of these codes may precede.
func (r *Raw) ExpectRefused(codes ...byte) {
	r.T.Helper()
	for i, p := range r.AwaitHangUp() {
		if i > 0 || p.Kind != CONNACK || !slices.Contains(codes, p.Code) {
			r.T.Fatalf("got %v, want a hang-up, or a CONNACK with one of % #x", p, codes)
		}
	}
}

// Drain takes deliveries until visit returns false. It acknowledges those of
// QoS 1 in batches, and so is much faster than a library.
func (r *Raw) Drain(visit func(Message) bool) {
	r.T.Helper()
	var acks []byte
	for more := true; more; {
		p, err := r.Read()
		if err != nil || p.Kind != PUBLISH {
			r.T.Fatalf("got %v (error: %v), want PUBLISH", p, err)
		}
		more = visit(p.Message)
		if p.QoS == 1 {
			acks = append(acks, AckPacket(PUBACK, p.ID)...)
		}
		if len(acks) > 0 && (!more || r.reader.Buffered() == 0 || len(acks) >= 1000) {
			r.Send(acks)
			acks = acks[:0]
		}
	}
}

// Discard reads until the connection ends.
func (r *Raw) Discard() error {
	_, err := r.reader.WriteTo(io.Discard)
	return err
}
