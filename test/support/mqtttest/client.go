package mqtttest

import (
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"runnel/test/support/testenv"
)

// library is one of Paho's two clients for Go.
type library interface {
	connect(Options) (Answer, error)
	// publish returns the answer to the last message.
	publish([]Message) (Answer, error)
	subscribe(Subscription) (Answer, error)
	unsubscribe(filter string) (Answer, error)
	disconnect()
}

// Client is a connection of Paho's, which acknowledges what it receives.
type Client struct {
	T       testing.TB
	Version Version
	Present bool
	// Granted has the properties of CONNACK, in version 5.
	Granted *paho.ConnackProperties

	library library
	socket  *watchedSocket
	ended   chan Answer

	mu       sync.Mutex
	inbox    []Message
	arrived  chan struct{}
	acksOwed int64 // for the messages that the test has taken
}

func (o Options) Connect(t testing.TB) *Client {
	t.Helper()
	c, answer := o.TryConnect(t)
	answer.Expect(t, 0)
	return c
}

// TryConnect needs a CONNACK, but not a welcome. Without an ID it makes one up, except in version 5.
func (o Options) TryConnect(t testing.TB) (*Client, Answer) {
	t.Helper()
	c := &Client{T: t, Version: o.Version, socket: &watchedSocket{Conn: o.dial(t)}, ended: make(chan Answer, 2), arrived: make(chan struct{}, 1)}
	c.library = &paho5{owner: c}
	if o.Version != V5 {
		c.library = &paho3{owner: c}
		if o.ID == "" {
			o.ID = rand.Text()[:20]
		}
	}
	answer, err := c.library.connect(o)
	must(t, err)
	return c, answer
}

// ExpectPresent checks Session Present, which version 3.1 does not have.
func (c *Client) ExpectPresent(want bool) *Client {
	c.T.Helper()
	if c.Present != (want && c.Version != V31) {
		c.T.Fatalf("Session Present is %v", c.Present)
	}
	return c
}

func (c *Client) receive(m Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inbox = append(c.inbox, m)
	select {
	case c.arrived <- struct{}{}:
	default:
	}
}

func (c *Client) end(answer Answer) {
	select {
	case c.ended <- answer:
	default:
	}
}

// Publish returns once the messages of QoS 1 and 2 are acknowledged.
func (c *Client) Publish(messages ...Message) *Client {
	c.T.Helper()
	if answer, err := c.library.publish(messages); err != nil || answer.Code >= Failure {
		c.T.Fatalf("publishing to %.80q: %+v (error: %v)", messages[0].Topic, answer, err)
	}
	return c
}

// Put publishes each word.
func (c *Client) Put(topic string, qos byte, payloads string) *Client {
	c.T.Helper()
	return c.Publish(Messages(topic, qos, payloads)...)
}

// Retain publishes with QoS 1.
func (c *Client) Retain(topic, payload string) *Client {
	c.T.Helper()
	return c.Publish(Message{Topic: topic, Payload: payload, QoS: 1, Retain: true})
}

// ExpectRefusal publishes with QoS 1 or 2. Version 5 must give one of the codes, in
// its answer or in DISCONNECT. The older ones can only refuse by hanging up.
func (c *Client) ExpectRefusal(m Message, codes ...byte) Answer {
	c.T.Helper()
	answer, err := c.library.publish([]Message{m})
	if err != nil {
		return c.ExpectClosed(codes...)
	}
	return answer.Expect(c.T, codes...)
}

func (c *Client) Subscribe(filter string, qos byte) *Client {
	c.T.Helper()
	return c.SubscribeWith(Subscription{Filter: filter, QoS: qos})
}

func (c *Client) SubscribeWith(s Subscription) *Client {
	c.T.Helper()
	c.TrySubscribe(s).Expect(c.T, s.QoS)
	return c
}

func (c *Client) TrySubscribe(s Subscription) Answer {
	c.T.Helper()
	answer, err := c.library.subscribe(s)
	must(c.T, err)
	return answer
}

func (c *Client) Unsubscribe(filter string) Answer {
	c.T.Helper()
	answer, err := c.library.unsubscribe(filter)
	must(c.T, err)
	return answer
}

// Poll returns the next message, if it has arrived.
func (c *Client) Poll() (m Message, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.inbox) == 0 {
		return Message{}, false
	}
	m, c.inbox = c.inbox[0], c.inbox[1:]
	if m.QoS > 0 {
		c.acksOwed++
	}
	return m, true
}

func (c *Client) Next() Message {
	c.T.Helper()
	for {
		if m, found := c.Poll(); found {
			return m
		}
		testenv.Receive(c.T, "a message", c.arrived)
	}
}

// Expect takes one message for each word, and returns the last.
func (c *Client) Expect(payloads string) (last Message) {
	c.T.Helper()
	for payload := range strings.FieldsSeq(payloads) {
		last = c.Next()
		if last.Payload != payload {
			c.T.Fatalf("got %.80q on %q (DUP %v), want %.80q", last.Payload, last.Topic, last.Duplicate, payload)
		}
	}
	return last
}

// ExpectNoMore sends the client a marker, on a topic that no wildcard matches, and expects it next.
func (c *Client) ExpectNoMore() *Client {
	c.T.Helper()
	if strays := c.Rest(); len(strays) > 0 {
		c.T.Fatalf("got %d more messages, first %.80q on %q (DUP %v)", len(strays), strays[0].Payload, strays[0].Topic, strays[0].Duplicate)
	}
	return c
}

// Rest returns what comes before such a marker.
func (c *Client) Rest() (messages []Message) {
	c.T.Helper()
	topic := "$marker/" + rand.Text()
	c.Subscribe(topic, 1).Put(topic, 1, "marker")
	for m := c.Next(); m.Topic != topic; m = c.Next() {
		messages = append(messages, m)
	}
	c.awaitAcks()
	c.Unsubscribe(topic)
	return messages
}

// awaitAcks is needed because Paho acknowledges a message after it has handed it over.
func (c *Client) awaitAcks() {
	c.T.Helper()
	testenv.Eventually(c.T, "the library to acknowledge", func() bool { return c.socket.acks.Load() >= c.acksOwed })
}

// Disconnect acknowledges what the test has taken, says goodbye, and waits for the broker to hang up.
func (c *Client) Disconnect() {
	c.T.Helper()
	c.awaitAcks()
	c.socket.linger.Store(true)
	c.library.disconnect()
	c.socket.Close()
}

// Drop is Disconnect without the goodbye.
func (c *Client) Drop() {
	c.T.Helper()
	c.awaitAcks()
	c.socket.linger.Store(true)
	c.socket.Close()
}

// ExpectClosed waits for a hang-up, which in version 5 follows a DISCONNECT with one of these codes.
func (c *Client) ExpectClosed(codes ...byte) Answer {
	c.T.Helper()
	answer := testenv.Receive(c.T, "the broker to hang up", c.ended)
	if c.Version == V5 {
		answer.Expect(c.T, codes...)
	}
	return answer
}

type halfCloser interface{ CloseWrite() error }

// watchedSocket counts the deliveries that a library has finished with.
type watchedSocket struct {
	net.Conn
	acks   atomic.Int64
	linger atomic.Bool // Close waits for the other side's

	mu        sync.Mutex
	unwritten []byte // the start of a packet
}

func (s *watchedSocket) Write(data []byte) (int, error) {
	n, err := s.Conn.Write(data)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unwritten = append(s.unwritten, data[:n]...)
	for len(s.unwritten) > 1 {
		size, width := binary.Uvarint(s.unwritten[1:])
		end := 1 + width + int(size)
		if width <= 0 || end > len(s.unwritten) {
			break
		}
		if kind := Kind(s.unwritten[0]); kind == PUBACK || kind == PUBCOMP {
			s.acks.Add(1)
		}
		s.unwritten = s.unwritten[end:]
	}
	return n, err
}

func (s *watchedSocket) Close() error {
	if half, ok := s.Conn.(halfCloser); ok && s.linger.Load() {
		// Each of these fails only if the connection has ended already.
		_ = half.CloseWrite()
		_ = s.SetReadDeadline(time.Now().Add(testenv.Patience))
		_, _ = io.Copy(io.Discard, s.Conn)
	}
	return s.Conn.Close()
}
