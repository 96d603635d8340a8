package harness

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/test/support/testenv"
)

const DefaultFrameMax = 128 * KiB

// RawClient is a connection that is driven frame by frame, for what no library
// will do.
type RawClient struct {
	T          *testing.T
	Socket     *net.TCPConn
	FrameMax   int // a larger frame from the broker fails the test
	unread     []byte
	Heartbeats int // how many the broker has sent
}

// DialRaw opens a socket and sends nothing.
func (b *Broker) DialRaw(t *testing.T) *RawClient {
	t.Helper()
	return &RawClient{T: t, Socket: DialSocket(t, b.AMQPAddr), FrameMax: amqp.MinFrameMax}
}

// ConnectRaw logs in without heartbeats, and opens channel 1.
func (b *Broker) ConnectRaw(t *testing.T) *RawClient {
	t.Helper()
	return b.ConnectRawTuned(t, amqp.ConnectionTuneOk{})
}

// ConnectRawTuned is ConnectRaw with limits. Those left at 0, other than the
// heartbeat, are as the broker proposes.
func (b *Broker) ConnectRawTuned(t *testing.T, limits amqp.ConnectionTuneOk) *RawClient {
	t.Helper()
	c := b.DialRaw(t)
	c.Greet()
	proposed := c.LogIn()
	if limits.FrameMax == 0 {
		limits.FrameMax = proposed.FrameMax
	}
	if limits.ChannelMax == 0 {
		limits.ChannelMax = proposed.ChannelMax
	}
	c.Open(limits)
	return c
}

// Open ends the handshake of a client that has logged in, and opens channel 1.
func (c *RawClient) Open(limits amqp.ConnectionTuneOk) {
	c.T.Helper()
	c.Send(0, &limits)
	c.FrameMax = int(limits.FrameMax)
	c.Call(0, &amqp.ConnectionOpen{VirtualHost: "/"}, &amqp.ConnectionOpenOk{})
	c.Call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
}

// Greet sends the protocol header and returns the broker's answer.
func (c *RawClient) Greet() (start amqp.ConnectionStart) {
	c.T.Helper()
	c.Write([]byte(amqp.ProtocolHeader))
	c.Expect(&start)
	return start
}

// LogIn sends guest's password and returns the broker's proposed limits.
func (c *RawClient) LogIn() (tune amqp.ConnectionTune) {
	c.T.Helper()
	c.Call(0, StartOk("PLAIN", "\x00guest\x00guest"), &tune)
	return tune
}

// StartOk is the login of a client that wants to be told if it is refused.
func StartOk(mechanism, response string) *amqp.ConnectionStartOk {
	capabilities := amqp.Table{}.With("authentication_failure_close", amqp.Bool(true))
	return &amqp.ConnectionStartOk{
		ClientProperties: amqp.Table{}.With("capabilities", amqp.TableValue(capabilities)),
		Mechanism:        mechanism, Response: response, Locale: "en_US",
	}
}

// Frames encodes methods for one channel.
func Frames(channel uint16, methods ...amqp.Method) (data []byte) {
	for _, method := range methods {
		data = method.Append(data, channel)
	}
	return data
}

// Frame wraps any payload in a sound frame.
func Frame(frameType amqp.FrameType, channel uint16, payload string) []byte {
	return append(append(amqp.AppendFrameStart(nil, frameType, channel, len(payload)), payload...), amqp.FrameEnd)
}

// PublishStart encodes a publish to the default exchange, up to its body.
func PublishStart(channel uint16, queue string, headers amqp.Table, bodySize uint64) []byte {
	header := amqp.ContentHeader{BodySize: bodySize, Properties: amqp.BasicProperties{Headers: headers}.Append(nil)}
	return header.Append(Frames(channel, &amqp.BasicPublish{RoutingKey: []byte(queue)}), channel)
}

// PublishFrames encodes a whole publish to the default exchange, on channel 1.
func PublishFrames(queue string, headers amqp.Table, body []byte) []byte {
	return amqp.AppendBody(PublishStart(1, queue, headers, uint64(len(body))), 1, body, amqp.MinFrameMax)
}

func (c *RawClient) Write(data []byte) {
	c.T.Helper()
	must(c.T, c.Socket.SetWriteDeadline(time.Now().Add(testenv.Patience)))
	_, err := c.Socket.Write(data)
	must(c.T, err)
}

// WriteUntilBlocked sends data over and over until the broker stops reading,
// which it must do rather than buffer replies without end.
func (c *RawClient) WriteUntilBlocked(data []byte) {
	c.T.Helper()
	for sent := 0; sent < 256*MiB; sent += len(data) {
		must(c.T, c.Socket.SetWriteDeadline(time.Now().Add(time.Second)))
		if _, err := c.Socket.Write(data); errors.Is(err, os.ErrDeadlineExceeded) || IsHangUp(err) {
			return
		}
	}
	c.T.Fatal("the broker never stopped reading")
}

func (c *RawClient) Send(channel uint16, method amqp.Method) {
	c.T.Helper()
	c.Write(Frames(channel, method))
}

// Call sends a request and decodes the next method, which has to be the reply.
func (c *RawClient) Call(channel uint16, request, reply amqp.Method) {
	c.T.Helper()
	c.Send(channel, request)
	c.Expect(reply)
}

// RoundTrip returns once the broker has handled everything sent so far.
func (c *RawClient) RoundTrip() {
	c.T.Helper()
	c.Call(1, &amqp.BasicQos{}, &amqp.BasicQosOk{})
}

// NextFrame returns the next frame that is not a heartbeat.
func (c *RawClient) NextFrame() (amqp.Frame, error) {
	if err := c.Socket.SetReadDeadline(time.Now().Add(testenv.Patience)); err != nil {
		return amqp.Frame{}, err
	}
	for {
		f, size, err := amqp.ParseFrame(c.unread, c.FrameMax)
		if errors.Is(err, amqp.ErrIncomplete) {
			// Reading no further than the frame leaves the rest with the socket.
			missing := make([]byte, size-len(c.unread))
			if _, err := io.ReadFull(c.Socket, missing); err != nil {
				return f, err
			}
			c.unread = append(c.unread, missing...)
			continue
		}
		if err != nil {
			return f, err
		}
		c.unread = c.unread[size:]
		if f.Type != amqp.FrameHeartbeat {
			return f, nil
		}
		c.Heartbeats++
	}
}

func (c *RawClient) ReadFrame(want amqp.FrameType) amqp.Frame {
	c.T.Helper()
	f, err := c.NextFrame()
	must(c.T, err)
	if f.Type != want {
		c.T.Fatalf("got a frame of type %d, want type %d", f.Type, want)
	}
	return f
}

func (c *RawClient) ReadMethod() amqp.Method {
	c.T.Helper()
	method, err := amqp.DecodeMethod(c.ReadFrame(amqp.FrameMethod).Payload)
	must(c.T, err)
	return method
}

// Expect decodes the next frame, which has to hold this kind of method.
func (c *RawClient) Expect(want amqp.Method) {
	c.T.Helper()
	f := c.ReadFrame(amqp.FrameMethod)
	if f.MethodID() != want.ID() {
		got, _ := amqp.DecodeMethod(f.Payload)
		c.T.Fatalf("got %v %+v, want %v", f.MethodID(), got, want.ID())
	}
	must(c.T, want.Decode(f.Payload))
}

// Consume starts a consumer on channel 1.
func (c *RawClient) Consume(s *Stream, tag string, args amqp.Table) {
	c.T.Helper()
	c.Call(1, &amqp.BasicConsume{Queue: s.Name, ConsumerTag: tag, Arguments: args}, &amqp.BasicConsumeOk{})
}

type RawDelivery struct {
	Headers amqp.Table
	Offset  int64
	Body    []byte
}

func (c *RawClient) ReadDelivery() RawDelivery {
	c.T.Helper()
	c.Expect(&amqp.BasicDeliver{})
	var header amqp.ContentHeader
	must(c.T, header.Decode(c.ReadFrame(amqp.FrameHeader).Payload))
	d := RawDelivery{Headers: header.Properties.Headers()}
	offset, _ := d.Headers.Lookup(OffsetKey)
	d.Offset, _ = offset.Int()
	for uint64(len(d.Body)) < header.BodySize {
		d.Body = append(d.Body, c.ReadFrame(amqp.FrameBody).Payload...)
	}
	return d
}

// Stall starts a no_ack consumer on a stream with a backlog, and stops reading
// once the broker has begun to send it.
func (c *RawClient) Stall(s *Stream, tag string) *RawClient {
	c.T.Helper()
	must(c.T, c.Socket.SetReadBuffer(256*KiB))
	c.Call(1, &amqp.BasicConsume{Queue: s.Name, ConsumerTag: tag, NoAck: true}, &amqp.BasicConsumeOk{})
	c.ReadDelivery()
	return c
}

// Reset ends the connection with a TCP reset.
func (c *RawClient) Reset() {
	c.T.Helper()
	must(c.T, c.Socket.SetLinger(0))
	must(c.T, c.Socket.Close())
}

// ExpectConnectionClose expects one of the reply codes, and then the end of the
// connection.
func (c *RawClient) ExpectConnectionClose(codes ...amqp.ReplyCode) {
	c.T.Helper()
	var reply amqp.ConnectionClose
	c.Expect(&reply)
	if !slices.Contains(codes, reply.Code) {
		c.T.Errorf("got %d %q, want a reply code in %d", reply.Code, reply.Text, codes)
	}
	_, _ = c.Socket.Write(Frames(0, &amqp.ConnectionCloseOk{})) // after a bad frame the broker need not wait for it
	c.ExpectHangUp()
}

// ExpectHangUp expects the broker to close the socket without another word.
func (c *RawClient) ExpectHangUp() {
	c.T.Helper()
	if f, err := c.NextFrame(); !IsHangUp(err) {
		c.T.Fatalf("got frame %+v and error %v, want the socket closed", f, err)
	}
}

func IsHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
