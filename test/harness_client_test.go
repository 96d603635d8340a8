package test

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

type (
	table   = amqp091.Table
	message = amqp091.Publishing
)

// client is an amqp091-go channel and the connection that it is on.
type client struct {
	*amqp091.Channel
	t       *testing.T
	broker  *broker
	conn    *amqp091.Connection
	socket  net.Conn
	closing chan *amqp091.Error
	markers int // deliveries made by expectDeliveryCount itself
}

// connect opens a connection and a channel. When the test ends the socket is
// dropped, which settles nothing.
func (b *broker) connect(t *testing.T) *client {
	t.Helper()
	c, err := b.dial(t, amqp091.Config{})
	must(t, err)
	return c
}

func (b *broker) dial(t *testing.T, config amqp091.Config) (*client, error) {
	t.Helper()
	socket := dialSocket(t, b.amqpAddr)
	config.Dial = func(_, _ string) (net.Conn, error) { return socket, nil }
	if config.Heartbeat == 0 {
		config.Heartbeat = time.Minute // so that a starved test process is not taken for dead
	}
	conn, err := amqp091.DialConfig(b.url(), config)
	if err != nil {
		return nil, err
	}
	return (&client{t: t, broker: b, conn: conn, socket: socket}).newChannel(), nil
}

func dialSocket(t *testing.T, addr string) *net.TCPConn {
	t.Helper()
	socket, err := net.DialTimeout("tcp", addr, patience)
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket.(*net.TCPConn)
}

// newChannel opens another channel on the same connection.
func (c *client) newChannel() *client {
	c.t.Helper()
	channel, err := c.conn.Channel()
	must(c.t, err)
	return &client{
		Channel: channel, t: c.t, broker: c.broker, conn: c.conn, socket: c.socket,
		closing: channel.NotifyClose(make(chan *amqp091.Error, 1)),
	}
}

// prefetch sets the limit for each consumer that starts afterwards.
func (c *client) prefetch(count int) *client {
	c.t.Helper()
	must(c.t, c.Qos(count, 0, false))
	return c
}

// roundTrip returns once the broker has handled everything sent so far.
func (c *client) roundTrip() {
	c.t.Helper()
	must(c.t, c.newChannel().Close())
}

// expectClosed waits for the broker to close the channel or its connection.
func (c *client) expectClosed(code int, patterns ...string) {
	c.t.Helper()
	expectError(c.t, receive(c.t, "the broker's close", c.closing), code, patterns...)
}

// expectDeliveryCount checks how many deliveries the channel has had in all,
// where a limit keeps a sentinel from arriving. It sends a marker through a new
// stream, which gives the other consumers their turn, and reads the count from
// the marker's delivery tag.
func (c *client) expectDeliveryCount(want int) {
	c.t.Helper()
	c.roundTrip()
	side := c.broker.newStream(c.t, nil)
	markers := c.consumeNoAck(side, "")
	side.publish(1)
	c.markers++
	if got := int(markers.expect(1).DeliveryTag) - c.markers; got != want {
		c.t.Fatalf("the channel has had %d deliveries, want %d", got, want)
	}
}

// expectError checks that the broker gave a reply code, and a text that matches
// every pattern.
func expectError(t *testing.T, err error, code int, patterns ...string) {
	t.Helper()
	var reply *amqp091.Error
	if !errors.As(err, &reply) || reply.Code != code {
		t.Fatalf("got error %v, want reply code %d", err, code)
	}
	if !matchesAll(reply.Reason, patterns) {
		t.Errorf("reply text %q does not match all of %q", reply.Reason, patterns)
	}
}

// expectRefusal checks for a 406 that leaves the connection open.
func (c *client) expectRefusal(err error, patterns ...string) {
	c.t.Helper()
	expectError(c.t, err, amqp091.PreconditionFailed, patterns...)
	c.roundTrip()
}

func (c *client) expectNoQueue(name string) {
	c.t.Helper()
	_, err := c.newChannel().QueueDeclarePassive(name, true, false, false, false, nil)
	expectError(c.t, err, amqp091.NotFound, name)
}
