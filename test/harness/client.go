package harness

import (
	"net"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/support/testenv"
)

type (
	Table   = amqp091.Table
	Message = amqp091.Publishing
)

// Client is an amqp091-go channel and the connection that it is on.
type Client struct {
	*amqp091.Channel
	T       *testing.T
	Broker  *Broker
	Conn    *amqp091.Connection
	Socket  net.Conn
	Closing chan *amqp091.Error
	markers int // deliveries made by ExpectDeliveryCount itself
}

// Connect opens a connection and a channel. When the test ends the socket is
// dropped, which settles nothing.
func (b *Broker) Connect(t *testing.T) *Client {
	t.Helper()
	c, err := b.Dial(t, amqp091.Config{})
	must(t, err)
	return c
}

func (b *Broker) Dial(t *testing.T, config amqp091.Config) (*Client, error) {
	t.Helper()
	socket := DialSocket(t, b.AMQPAddr)
	config.Dial = func(_, _ string) (net.Conn, error) { return socket, nil }
	if config.Heartbeat == 0 {
		config.Heartbeat = time.Minute // so that a starved test process is not taken for dead
	}
	conn, err := amqp091.DialConfig(b.URL(), config)
	if err != nil {
		return nil, err
	}
	return (&Client{T: t, Broker: b, Conn: conn, Socket: socket}).NewChannel(), nil
}

func DialSocket(t *testing.T, addr string) *net.TCPConn {
	t.Helper()
	socket, err := net.DialTimeout("tcp", addr, testenv.Patience)
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket.(*net.TCPConn)
}

// NewChannel opens another channel on the same connection.
func (c *Client) NewChannel() *Client {
	c.T.Helper()
	channel, err := c.Conn.Channel()
	must(c.T, err)
	return &Client{
		Channel: channel, T: c.T, Broker: c.Broker, Conn: c.Conn, Socket: c.Socket,
		Closing: channel.NotifyClose(make(chan *amqp091.Error, 1)),
	}
}

// Prefetch sets the limit for each consumer that starts afterwards.
func (c *Client) Prefetch(count int) *Client {
	c.T.Helper()
	must(c.T, c.Qos(count, 0, false))
	return c
}

// RoundTrip returns once the broker has handled everything sent so far.
func (c *Client) RoundTrip() {
	c.T.Helper()
	must(c.T, c.NewChannel().Close())
}

// ExpectClosed waits for the broker to close the channel or its connection.
func (c *Client) ExpectClosed(code int, patterns ...string) {
	c.T.Helper()
	ExpectError(c.T, testenv.Receive(c.T, "the broker's close", c.Closing), code, patterns...)
}

// ExpectDeliveryCount checks how many deliveries the channel has had in all,
// where a limit keeps a sentinel from arriving. It sends a marker through a new
// stream, which gives the other consumers their turn, and reads the count from
// the marker's delivery tag.
func (c *Client) ExpectDeliveryCount(want int) {
	c.T.Helper()
	c.RoundTrip()
	side := c.Broker.NewStream(c.T, nil)
	markers := c.ConsumeNoAck(side, "")
	side.Publish(1)
	c.markers++
	if got := int(markers.Expect(1).DeliveryTag) - c.markers; got != want {
		c.T.Fatalf("the channel has had %d deliveries, want %d", got, want)
	}
}

// ExpectRefusal checks for a 406 that leaves the connection open.
func (c *Client) ExpectRefusal(err error, patterns ...string) {
	c.T.Helper()
	ExpectError(c.T, err, amqp091.PreconditionFailed, patterns...)
	c.RoundTrip()
}

func (c *Client) ExpectNoQueue(name string) {
	c.T.Helper()
	_, err := c.NewChannel().QueueDeclarePassive(name, true, false, false, false, nil)
	ExpectError(c.T, err, amqp091.NotFound, name)
}
