package load

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"runnel/amqp"
)

const (
	clientName = "runnel bench"

	// preferredFrameMax is the default of the common brokers and clients.
	preferredFrameMax = 128 << 10

	// closeTimeout is short because a clean close is only a courtesy.
	closeTimeout = 2 * time.Second
)

func clientProperties() amqp.Table {
	capabilities := amqp.Table{}.
		With("authentication_failure_close", amqp.Bool(true)).
		With("connection.blocked", amqp.Bool(true)).
		With("consumer_cancel_notify", amqp.Bool(true))
	return amqp.Table{}.With("product", amqp.String(clientName)).With("capabilities", amqp.TableValue(capabilities))
}

// dial connects and opens the channel. The socket is closed when ctx ends,
// which interrupts any read or write.
func (b *broker) dial(ctx context.Context, p *port) (*conn, error) {
	dialer := &net.Dialer{Timeout: b.Timeout}
	dial := dialer.DialContext
	if p.TLS != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: p.TLS}).DialContext
	}
	socket, err := dial(ctx, "tcp", p.Address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { socket.Close() })

	c := newConn(socket, b.Timeout)
	if err := c.handshake(p); err != nil {
		socket.Close()
		return nil, fmt.Errorf("connecting to %s: %w", p.Address, err)
	}
	return c, nil
}

func newConn(socket net.Conn, timeout time.Duration) *conn {
	return &conn{socket: socket, timeout: timeout, frameMax: preferredFrameMax, in: make([]byte, amqp.MinFrameMax)}
}

func (c *conn) handshake(p *port) error {
	c.out = append(c.out, amqp.ProtocolHeader...)
	var greeting amqp.ConnectionStart
	if err := c.await(&greeting); err != nil {
		return err
	}
	c.product = describeProduct(greeting.ServerProperties)
	login := amqp.ConnectionStartOk{
		ClientProperties: clientProperties(),
		Mechanism:        p.Login.Mechanism(),
		Response:         p.Login.Response(),
		Locale:           "en_US",
	}
	var tune amqp.ConnectionTune
	if err := c.call(0, &login, &tune); err != nil {
		return err
	}
	if tune.FrameMax != 0 {
		c.frameMax = int(max(min(tune.FrameMax, preferredFrameMax), amqp.MinFrameMax))
	}
	// Heartbeats stay off: every read has a deadline, and an idle connection
	// then needs no goroutine.
	c.out = (&amqp.ConnectionTuneOk{ChannelMax: tune.ChannelMax, FrameMax: uint32(c.frameMax)}).Append(c.out, 0)
	if err := c.call(0, &amqp.ConnectionOpen{VirtualHost: p.VHost}, &amqp.ConnectionOpenOk{}); err != nil {
		return err
	}
	return c.call(channel, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
}

func describeProduct(properties amqp.Table) string {
	var words []string
	for _, name := range []string{"product", "version"} {
		value, _ := properties.Lookup(name)
		if text, ok := value.Bytes(); ok {
			words = append(words, fmt.Sprintf("%.40s", text))
		}
	}
	return strings.Join(words, " ")
}

// reopenChannel ends the channel's consumer and drops deliveries under way.
func (c *conn) reopenChannel() error {
	c.out = (&amqp.ChannelClose{Code: amqp.ReplySuccess}).Append(c.out, channel)
	if err := c.skipTo(amqp.IDChannelCloseOk); err != nil {
		return fmt.Errorf("%v: %w", amqp.IDChannelClose, err)
	}
	return c.call(channel, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
}

// close says goodbye, so that the broker logs no lost connection.
func (c *conn) close() {
	c.timeout = min(c.timeout, closeTimeout)
	c.out = (&amqp.ConnectionClose{Code: amqp.ReplySuccess}).Append(c.out, 0)
	_ = c.skipTo(amqp.IDConnectionCloseOk)
	c.socket.Close()
}

// skipTo discards deliveries up to the method named.
func (c *conn) skipTo(id amqp.MethodID) error {
	for {
		f, err := c.next()
		switch {
		case err != nil:
			return err
		case f.Type != amqp.FrameMethod || f.MethodID() == amqp.IDBasicDeliver:
		case f.MethodID() == id:
			return nil
		default:
			if err := c.handleOther(f); err != nil {
				return err
			}
		}
	}
}
