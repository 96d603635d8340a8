package mqttload

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"runnel/internal/mqtt/packet"
)

const (
	// version is the newest that all the common brokers speak.
	version = packet.V311
	// keepAliveSeconds outlasts a round, so that no client has to ping.
	keepAliveSeconds = 4 * 60 * 60

	// The read buffer starts small, for the sake of idle connections, and grows while reads fill it.
	minReadBytes, maxReadBytes = 1 << 10, 64 << 10
)

// Broker is how to reach a broker.
type Broker struct {
	Address        string
	TLS            *tls.Config // nil for a plain connection
	User, Password string
	// Timeout is how long the broker may make no progress.
	Timeout time.Duration
}

// conn is a connection that has logged in. One goroutine at a time may use it.
type conn struct {
	socket  net.Conn
	timeout time.Duration

	in         []byte
	start, end int    // in[start:end] has been read and not yet parsed
	out        []byte // packets that go out before the next read at the latest
}

// connect logs in. The socket is closed when ctx ends, which interrupts any read or write.
func (b Broker) connect(ctx context.Context, clientID string, clean bool) (*conn, error) {
	dialer := &net.Dialer{Timeout: b.Timeout}
	dial := dialer.DialContext
	if b.TLS != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: b.TLS}).DialContext
	}
	socket, err := dial(ctx, "tcp", b.Address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { socket.Close() })

	c := &conn{socket: socket, timeout: b.Timeout, in: make([]byte, minReadBytes)}
	login := packet.Connect{Version: version, ClientID: clientID, CleanStart: clean, KeepAlive: keepAliveSeconds, Username: b.User, Password: b.Password}
	c.out = login.Append(c.out)
	var answer packet.Connack
	p, err := c.next(packet.TypeConnack)
	err = cmp.Or(err, answer.Decode(p, version))
	if err == nil && answer.Reason.Failed() {
		err = fmt.Errorf("the broker refused the login with return code %d", p.Body[1])
	}
	if err != nil {
		socket.Close()
		return nil, fmt.Errorf("connecting to %s: %w", b.Address, err)
	}
	return c, nil
}

// visit logs in with a clean session and leaves, which deletes any session of that client.
func (b Broker) visit(ctx context.Context, clientID string) error {
	c, err := b.connect(ctx, clientID, true)
	if err == nil {
		c.close()
	}
	return err
}

// Check logs in and leaves.
func (b Broker) Check(ctx context.Context) error { return b.visit(ctx, newName()) }

func (c *conn) subscribe(filter string, qos byte) error {
	request := packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: filter, QoS: qos}}}
	c.out = request.Append(c.out, version)
	var answer packet.Suback
	p, err := c.next(packet.TypeSuback)
	err = cmp.Or(err, answer.Decode(p, version))
	if err == nil && (len(answer.Reasons) != 1 || answer.Reasons[0] != packet.Reason(qos)) {
		err = fmt.Errorf("the broker did not grant QoS %d", qos)
	}
	if err != nil {
		return fmt.Errorf("subscribing to %s: %w", filter, err)
	}
	return nil
}

// next returns the next packet, which must be of that type. Its body is valid until the following call.
func (c *conn) next(want packet.Type) (packet.Packet, error) {
	for {
		p, size, err := packet.Parse(c.in[c.start:c.end], minReadBytes)
		switch {
		case err == nil && p.Type == want:
			c.start += size
			return p, nil
		case err == nil:
			return p, fmt.Errorf("the broker sent %v in place of %v", p.Type, want)
		case !errors.Is(err, packet.ErrIncomplete):
			return p, fmt.Errorf("the broker sent a bad packet: %w", err)
		}
		if err := c.read(); err != nil {
			return p, err
		}
	}
}

// isDrained reports whether all that was read has been parsed.
func (c *conn) isDrained() bool { return c.start == c.end }

func (c *conn) read() error {
	if err := c.flush(); err != nil {
		return err
	}
	unparsed := c.in[c.start:c.end]
	if c.end == len(c.in) && len(c.in) < maxReadBytes {
		c.in = make([]byte, 4*len(c.in))
	}
	c.start, c.end = 0, copy(c.in, unparsed)
	if err := c.socket.SetReadDeadline(time.Now().Add(c.timeout)); err != nil {
		return err
	}
	n, err := c.socket.Read(c.in[c.end:])
	c.end += n
	switch {
	case n > 0:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the broker sent nothing for %v", c.timeout)
	case errors.Is(err, io.EOF):
		return errors.New("the broker hung up")
	}
	return err
}

func (c *conn) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	if err := c.socket.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return err
	}
	_, err := c.socket.Write(c.out)
	c.out = c.out[:0]
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the broker stopped reading for %v", c.timeout)
	}
	return err
}

// close says goodbye, so that the broker logs no lost connection.
func (c *conn) close() {
	c.out = (&packet.Disconnect{}).Append(c.out, version)
	_ = c.flush()
	c.socket.Close()
}
