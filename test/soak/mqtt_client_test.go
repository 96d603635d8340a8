//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/coder/websocket"

	"runnel/internal/mqtt/packet"
	"runnel/test/support/testenv"
)

// overWebSocket upgrades a socket, which its owner can still reset.
func overWebSocket(socket net.Conn, subprotocol string) (net.Conn, error) {
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return socket, nil }}
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}, Subprotocols: []string{subprotocol}}
	frames, _, err := websocket.Dial(context.Background(), "ws://"+socket.RemoteAddr().String(), options) //nolint:bodyclose // the library owns it
	if err != nil {
		return nil, err
	}
	return websocket.NetConn(context.Background(), frames, websocket.MessageBinary), nil
}

// session is what an MQTT client keeps from one connection to the next.
type session struct {
	packet.Connect
	// handle gets each message, and one of QoS 2 only once. It may be nil.
	handle     func(packet.Publish) error
	unreleased map[uint16]bool
}

func newSession(id string, version packet.Version) *session {
	return &session{
		Connect:    packet.Connect{Version: version, ClientID: id, CleanStart: true, KeepAlive: 600, Username: "guest", Password: "guest"},
		unreleased: map[uint16]bool{},
	}
}

// persistent makes the session outlive its connection, in version 5 by so long.
func (s *session) persistent(expiry time.Duration) *session {
	s.CleanStart = false
	s.Properties = s.Properties.WithNumber(packet.SessionExpiry, uint32(expiry.Seconds()))
	return s
}

// mqttClient answers deliveries whenever it waits for something.
type mqttClient struct {
	*session
	transport net.Conn
	socket    *net.TCPConn
	tally     *tally
	input     []byte
}

func (e endpoint) connectMQTT(s *session) (*mqttClient, error) {
	socket, transport, err := e.open("mqtt")
	if err != nil {
		return nil, err
	}
	c := &mqttClient{session: s, transport: transport, socket: socket, tally: e.tally}
	answer, err := c.call(s.Append(nil), packet.TypeConnack)
	if err != nil {
		return nil, err
	}
	var connack packet.Connack
	if err := connack.Decode(answer, s.Version); err != nil || connack.Reason.Failed() {
		return nil, errors.Join(err, fmt.Errorf("got CONNACK %q", answer.Body))
	}
	e.tally.add("MQTT connections", 1)
	return c, nil
}

// visitMQTT connects, does some work, and leaves with DISCONNECT or a reset.
func (e endpoint) visitMQTT(s *session, work func(*mqttClient) error) error {
	c, err := e.connectMQTT(s)
	if err != nil {
		return err
	}
	if err := work(c); err != nil {
		return err
	}
	if rand.N(2) == 0 {
		return c.reset()
	}
	if err := c.send(new(packet.Disconnect).Append(nil, c.Version)); err != nil {
		return err
	}
	return c.awaitHangUp()
}

func (c *mqttClient) reset() error {
	err := reset(c.socket)
	_ = c.transport.Close() // frees what a WebSocket holds
	return err
}

func (c *mqttClient) awaitHangUp() error {
	defer c.socket.Close()
	defer c.transport.Close()
	if _, err := io.Copy(io.Discard, c.transport); errors.Is(err, os.ErrDeadlineExceeded) {
		return errors.New("the broker does not hang up")
	}
	return nil
}

func (c *mqttClient) send(data []byte) error {
	if err := c.socket.SetDeadline(time.Now().Add(testenv.Patience)); err != nil {
		return err
	}
	_, err := c.transport.Write(data)
	return err
}

func (c *mqttClient) ack(kind packet.Type, id uint16) []byte {
	return (&packet.Ack{Type: kind, ID: id}).Append(nil, c.Version)
}

func (c *mqttClient) read() (packet.Packet, error) {
	for {
		p, size, err := packet.Parse(c.input, packet.MaxBytes)
		if err == nil {
			c.input = c.input[size:]
		}
		if !errors.Is(err, packet.ErrIncomplete) {
			return p, err
		}
		c.input = slices.Grow(c.input, kib)
		count, err := c.transport.Read(c.input[len(c.input):cap(c.input)])
		if err != nil {
			return p, err
		}
		c.input = c.input[:len(c.input)+count]
	}
}

// call sends a request, if any, and returns the next packet that is no part of a delivery.
func (c *mqttClient) call(request []byte, want packet.Type) (packet.Packet, error) {
	for {
		if len(request) > 0 {
			if err := c.send(request); err != nil {
				return packet.Packet{}, err
			}
		}
		p, err := c.read()
		switch {
		case err != nil || p.Type == want:
			return p, err
		case p.Type == packet.TypePublish:
			request, err = c.receive(p)
		case p.Type == packet.TypePubrel:
			var release packet.Ack
			err = release.Decode(p, c.Version)
			delete(c.unreleased, release.ID)
			request = c.ack(packet.TypePubcomp, release.ID)
		default:
			err = fmt.Errorf("got %v %q, want %v", p.Type, p.Body, want)
		}
		if err != nil {
			return p, err
		}
	}
}

// receive returns the answer to a PUBLISH.
func (c *mqttClient) receive(p packet.Packet) (answer []byte, err error) {
	var m packet.Publish
	if err := m.Decode(p, c.Version); err != nil {
		return nil, err
	}
	if c.handle != nil && (m.QoS < 2 || !c.unreleased[m.ID]) {
		err = c.handle(m)
	}
	switch m.QoS {
	case 1:
		answer = c.ack(packet.TypePuback, m.ID)
	case 2:
		c.unreleased[m.ID] = true
		answer = c.ack(packet.TypePubrec, m.ID)
	}
	return answer, err
}

// receiveUntil looks for deliveries a few times a second, so that some are in flight when it leaves.
func (c *mqttClient) receiveUntil(done func() bool) error {
	for !done() {
		time.Sleep(200 * time.Millisecond)
		if _, err := c.call(packet.AppendPingreq(nil), packet.TypePingresp); err != nil {
			return err
		}
	}
	return nil
}

func (c *mqttClient) subscribe(filter string, qos byte) error {
	request := packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, QoS: qos}}}
	answer, err := c.call(request.Append(nil, c.Version), packet.TypeSuback)
	if err != nil {
		return err
	}
	var suback packet.Suback
	if err := suback.Decode(answer, c.Version); err != nil || suback.Reasons[0].Failed() {
		return errors.Join(err, fmt.Errorf("got SUBACK %q for %s", answer.Body, filter))
	}
	c.tally.add("MQTT subscriptions", 1)
	return nil
}

func (c *mqttClient) unsubscribe(filter string) error {
	request := packet.Unsubscribe{ID: 1, Filters: []string{filter}}
	_, err := c.call(request.Append(nil, c.Version), packet.TypeUnsuback)
	return err
}

// publish returns when the broker has acknowledged messages that are all of QoS 1, or all of 2.
func (c *mqttClient) publish(messages ...packet.Publish) error {
	var publishes, releases []byte
	for i, m := range messages {
		m.ID = uint16(i + 1)
		publishes, releases = m.Append(publishes, c.Version), append(releases, c.ack(packet.TypePubrel, m.ID)...)
	}
	c.tally.add("MQTT messages acknowledged", int64(len(messages)))
	if messages[0].QoS == 1 {
		return c.awaitAcks(publishes, packet.TypePuback, len(messages))
	}
	if err := c.awaitAcks(publishes, packet.TypePubrec, len(messages)); err != nil {
		return err
	}
	return c.awaitAcks(releases, packet.TypePubcomp, len(messages))
}

func (c *mqttClient) awaitAcks(requests []byte, kind packet.Type, count int) error {
	for range count {
		answer, err := c.call(requests, kind)
		if err != nil {
			return err
		}
		var ack packet.Ack
		if err := ack.Decode(answer, c.Version); err != nil || ack.Reason.Failed() {
			return errors.Join(err, fmt.Errorf("got %v %q", kind, answer.Body))
		}
		requests = nil
	}
	return nil
}
