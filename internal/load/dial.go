package load

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	"runnel/amqp"
)

const (
	// preferredFrameMax is the default of the common brokers and clients.
	preferredFrameMax = 128 << 10

	// closeTimeout is short because a clean close is only a courtesy.
	closeTimeout = 2 * time.Second
)

var clientProperties = amqp.Table{}.
	With("product", amqp.String("runnel load generator")).
	With("capabilities", amqp.TableValue(amqp.Table{}.
		With("authentication_failure_close", amqp.Bool(true)).
		With("connection.blocked", amqp.Bool(true)).
		With("consumer_cancel_notify", amqp.Bool(true))))

// dial connects and opens the channel. The socket is closed when ctx ends,
// which interrupts any read or write.
func (b *broker) dial(ctx context.Context) (*conn, error) {
	dialer := &net.Dialer{Timeout: b.timeout}
	dial := dialer.DialContext
	if b.tls {
		dial = (&tls.Dialer{NetDialer: dialer}).DialContext
	}
	socket, err := dial(ctx, "tcp", b.address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { socket.Close() })

	c := &conn{socket: socket, timeout: b.timeout, frameMax: preferredFrameMax, in: make([]byte, amqp.MinFrameMax)}
	if err := c.handshake(b); err != nil {
		socket.Close()
		return nil, fmt.Errorf("connecting to %s: %w", b.address, err)
	}
	return c, nil
}

func (c *conn) handshake(b *broker) error {
	c.out = append(c.out, amqp.ProtocolHeader...)
	if err := c.await(&amqp.ConnectionStart{}); err != nil {
		return err
	}
	login := amqp.ConnectionStartOk{
		ClientProperties: clientProperties,
		Mechanism:        "PLAIN",
		Response:         "\x00" + b.user + "\x00" + b.password,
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
	if err := c.call(0, &amqp.ConnectionOpen{VirtualHost: b.virtualHost}, &amqp.ConnectionOpenOk{}); err != nil {
		return err
	}
	return c.call(channel, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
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
			if err := c.unasked(f); err != nil {
				return err
			}
		}
	}
}
