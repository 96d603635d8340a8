package test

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
)

const defaultFrameMax = 128 * kib

// rawClient is a connection that is driven frame by frame, for what no library
// will do.
type rawClient struct {
	t          *testing.T
	socket     *net.TCPConn
	frameMax   int // a larger frame from the broker fails the test
	unread     []byte
	heartbeats int // how many the broker has sent
}

// dialRaw opens a socket and sends nothing.
func (b *broker) dialRaw(t *testing.T) *rawClient {
	t.Helper()
	return &rawClient{t: t, socket: dialSocket(t, b.amqpAddr), frameMax: amqp.MinFrameMax}
}

// connectRaw logs in without heartbeats, and opens channel 1.
func (b *broker) connectRaw(t *testing.T) *rawClient {
	t.Helper()
	return b.connectRawTuned(t, amqp.ConnectionTuneOk{})
}

// connectRawTuned is connectRaw with limits. Those left at 0, other than the
// heartbeat, are as the broker proposes.
func (b *broker) connectRawTuned(t *testing.T, limits amqp.ConnectionTuneOk) *rawClient {
	t.Helper()
	c := b.dialRaw(t)
	c.greet()
	proposed := c.logIn()
	if limits.FrameMax == 0 {
		limits.FrameMax = proposed.FrameMax
	}
	if limits.ChannelMax == 0 {
		limits.ChannelMax = proposed.ChannelMax
	}
	c.open(limits)
	return c
}

// open ends the handshake of a client that has logged in, and opens channel 1.
func (c *rawClient) open(limits amqp.ConnectionTuneOk) {
	c.t.Helper()
	c.send(0, &limits)
	c.frameMax = int(limits.FrameMax)
	c.call(0, &amqp.ConnectionOpen{VirtualHost: "/"}, &amqp.ConnectionOpenOk{})
	c.call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
}

// greet sends the protocol header and returns the broker's answer.
func (c *rawClient) greet() (start amqp.ConnectionStart) {
	c.t.Helper()
	c.write([]byte(amqp.ProtocolHeader))
	c.expect(&start)
	return start
}

// logIn sends guest's password and returns the broker's proposed limits.
func (c *rawClient) logIn() (tune amqp.ConnectionTune) {
	c.t.Helper()
	c.call(0, startOk("PLAIN", "\x00guest\x00guest"), &tune)
	return tune
}

// startOk is the login of a client that wants to be told if it is refused.
func startOk(mechanism, response string) *amqp.ConnectionStartOk {
	capabilities := amqp.Table{}.With("authentication_failure_close", amqp.Bool(true))
	return &amqp.ConnectionStartOk{
		ClientProperties: amqp.Table{}.With("capabilities", amqp.TableValue(capabilities)),
		Mechanism:        mechanism, Response: response, Locale: "en_US",
	}
}

// frames encodes methods for one channel.
func frames(channel uint16, methods ...amqp.Method) (data []byte) {
	for _, method := range methods {
		data = method.Append(data, channel)
	}
	return data
}

// frame wraps any payload in a sound frame.
func frame(frameType amqp.FrameType, channel uint16, payload string) []byte {
	return append(append(amqp.AppendFrameStart(nil, frameType, channel, len(payload)), payload...), amqp.FrameEnd)
}

// publishStart encodes a publish to the default exchange, up to its body.
func publishStart(channel uint16, queue string, headers amqp.Table, bodySize uint64) []byte {
	header := amqp.ContentHeader{BodySize: bodySize, Properties: amqp.BasicProperties{Headers: headers}.Append(nil)}
	return header.Append(frames(channel, &amqp.BasicPublish{RoutingKey: []byte(queue)}), channel)
}

// publishFrames encodes a whole publish to the default exchange, on channel 1.
func publishFrames(queue string, headers amqp.Table, body []byte) []byte {
	return amqp.AppendBody(publishStart(1, queue, headers, uint64(len(body))), 1, body, amqp.MinFrameMax)
}

func (c *rawClient) write(data []byte) {
	c.t.Helper()
	must(c.t, c.socket.SetWriteDeadline(time.Now().Add(patience)))
	_, err := c.socket.Write(data)
	must(c.t, err)
}

// writeUntilBlocked sends data over and over until the broker stops reading,
// which it must do rather than buffer replies without end.
func (c *rawClient) writeUntilBlocked(data []byte) {
	c.t.Helper()
	for sent := 0; sent < 256*mib; sent += len(data) {
		must(c.t, c.socket.SetWriteDeadline(time.Now().Add(time.Second)))
		if _, err := c.socket.Write(data); errors.Is(err, os.ErrDeadlineExceeded) || isHangUp(err) {
			return
		}
	}
	c.t.Fatal("the broker never stopped reading")
}

func (c *rawClient) send(channel uint16, method amqp.Method) {
	c.t.Helper()
	c.write(frames(channel, method))
}

// call sends a request and decodes the next method, which has to be the reply.
func (c *rawClient) call(channel uint16, request, reply amqp.Method) {
	c.t.Helper()
	c.send(channel, request)
	c.expect(reply)
}

// roundTrip returns once the broker has handled everything sent so far.
func (c *rawClient) roundTrip() {
	c.t.Helper()
	c.call(1, &amqp.BasicQos{}, &amqp.BasicQosOk{})
}

// nextFrame returns the next frame that is not a heartbeat.
func (c *rawClient) nextFrame() (amqp.Frame, error) {
	if err := c.socket.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return amqp.Frame{}, err
	}
	for {
		f, size, err := amqp.ParseFrame(c.unread, c.frameMax)
		if errors.Is(err, amqp.ErrIncomplete) {
			// Reading no further than the frame leaves the rest with the socket.
			missing := make([]byte, size-len(c.unread))
			if _, err := io.ReadFull(c.socket, missing); err != nil {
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
		c.heartbeats++
	}
}

func (c *rawClient) readFrame(want amqp.FrameType) amqp.Frame {
	c.t.Helper()
	f, err := c.nextFrame()
	must(c.t, err)
	if f.Type != want {
		c.t.Fatalf("got a frame of type %d, want type %d", f.Type, want)
	}
	return f
}

func (c *rawClient) readMethod() amqp.Method {
	c.t.Helper()
	method, err := amqp.DecodeMethod(c.readFrame(amqp.FrameMethod).Payload)
	must(c.t, err)
	return method
}

// expect decodes the next frame, which has to hold this kind of method.
func (c *rawClient) expect(want amqp.Method) {
	c.t.Helper()
	f := c.readFrame(amqp.FrameMethod)
	if f.MethodID() != want.ID() {
		got, _ := amqp.DecodeMethod(f.Payload)
		c.t.Fatalf("got %v %+v, want %v", f.MethodID(), got, want.ID())
	}
	must(c.t, want.Decode(f.Payload))
}

// consume starts a consumer on channel 1.
func (c *rawClient) consume(s *stream, tag string, args amqp.Table) {
	c.t.Helper()
	c.call(1, &amqp.BasicConsume{Queue: s.name, ConsumerTag: tag, Arguments: args}, &amqp.BasicConsumeOk{})
}

type rawDelivery struct {
	headers amqp.Table
	offset  int64
	body    []byte
}

func (c *rawClient) readDelivery() rawDelivery {
	c.t.Helper()
	c.expect(&amqp.BasicDeliver{})
	var header amqp.ContentHeader
	must(c.t, header.Decode(c.readFrame(amqp.FrameHeader).Payload))
	d := rawDelivery{headers: header.Properties.Headers()}
	offset, _ := d.headers.Lookup(offsetKey)
	d.offset, _ = offset.Int()
	for uint64(len(d.body)) < header.BodySize {
		d.body = append(d.body, c.readFrame(amqp.FrameBody).Payload...)
	}
	return d
}

// stall starts a no_ack consumer on a stream with a backlog, and stops reading
// once the broker has begun to send it.
func (c *rawClient) stall(s *stream, tag string) *rawClient {
	c.t.Helper()
	must(c.t, c.socket.SetReadBuffer(256*kib))
	c.call(1, &amqp.BasicConsume{Queue: s.name, ConsumerTag: tag, NoAck: true}, &amqp.BasicConsumeOk{})
	c.readDelivery()
	return c
}

// reset ends the connection with a TCP reset.
func (c *rawClient) reset() {
	c.t.Helper()
	must(c.t, c.socket.SetLinger(0))
	must(c.t, c.socket.Close())
}

// expectConnectionClose expects one of the reply codes, and then the end of the
// connection.
func (c *rawClient) expectConnectionClose(codes ...amqp.ReplyCode) {
	c.t.Helper()
	var reply amqp.ConnectionClose
	c.expect(&reply)
	if !slices.Contains(codes, reply.Code) {
		c.t.Errorf("got %d %q, want a reply code in %d", reply.Code, reply.Text, codes)
	}
	_, _ = c.socket.Write(frames(0, &amqp.ConnectionCloseOk{})) // after a bad frame the broker need not wait for it
	c.expectHangUp()
}

// expectHangUp expects the broker to close the socket without another word.
func (c *rawClient) expectHangUp() {
	c.t.Helper()
	if f, err := c.nextFrame(); !isHangUp(err) {
		c.t.Fatalf("got frame %+v and error %v, want the socket closed", f, err)
	}
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
