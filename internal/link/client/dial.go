package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

const (
	defaultDialTimeout = 30 * time.Second // for TCP, TLS and the login together
	defaultHeartbeat   = 10 * time.Second
	closeTimeout       = 5 * time.Second
)

// A Conn is an open connection.
type Conn struct {
	*amqp091.Connection
	socket net.Conn
}

// Dial connects and logs in. ctx bounds only that, not the connection's life.
func (e Endpoint) Dial(ctx context.Context) (*Conn, error) {
	uri, err := e.resolve()
	if err != nil {
		return nil, err
	}
	secure, err := tlsConfig(uri)
	if err != nil {
		return nil, err
	}
	config, err := e.libraryConfig(uri)
	if err != nil {
		return nil, err
	}
	timeout := cmp.Or(time.Duration(max(uri.ConnectionTimeout, 0))*time.Millisecond, defaultDialTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	conn, err := open(ctx, address(uri), secure, config)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", e, cmp.Or(context.Cause(ctx), err))
	}
	return conn, nil
}

// Login is Dial for a socket that is connected, and has any TLS. Closing that ends the wait.
func (e Endpoint) Login(socket net.Conn) (*Conn, error) {
	uri, err := e.resolve()
	if err != nil {
		return nil, err
	}
	config, err := e.libraryConfig(uri)
	if err != nil {
		return nil, err
	}
	connection, err := handshake(socket, nil, config)
	if err != nil {
		return nil, err
	}
	return &Conn{connection, socket}, nil
}

func (e Endpoint) libraryConfig(uri amqp091.URI) (config amqp091.Config, err error) {
	config = amqp091.Config{
		Vhost: uri.Vhost, Locale: "en_US", ChannelMax: uri.ChannelMax, FrameSize: 128 << 10,
		Heartbeat:  cmp.Or(e.Heartbeat, defaultHeartbeat),
		Properties: amqp091.Table{"product": "runnel", "connection_name": e.Name},
	}
	maps.Copy(config.Properties, e.Properties)
	if parsed, _ := ParseURL(e.URL); parsed.Query().Has("heartbeat") {
		config.Heartbeat, _ = time.ParseDuration(parsed.Query().Get("heartbeat") + "s") // ParseURL has checked it
	}
	config.SASL, err = logins(uri)
	return config, err
}

func open(ctx context.Context, address string, secure *tls.Config, config amqp091.Config) (*Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return nil, failed.Err // without the address again
	} else if err != nil {
		return nil, err
	}
	disarm := context.AfterFunc(ctx, func() { socket.Close() })
	connection, err := handshake(socket, secure, config)
	inTime := disarm()
	if err != nil || !inTime {
		socket.Close()
		return nil, cmp.Or(err, ctx.Err())
	}
	return &Conn{connection, socket}, nil
}

func handshake(socket net.Conn, secure *tls.Config, config amqp091.Config) (*amqp091.Connection, error) {
	if secure != nil {
		encrypted := tls.Client(socket, secure)
		if err := encrypted.Handshake(); err != nil {
			return nil, fmt.Errorf("the TLS handshake failed: %w", err)
		}
		socket = encrypted
	}
	connection, err := amqp091.Open(socket, config)
	if errors.Is(err, amqp091.ErrSASL) {
		return nil, fmt.Errorf("%w: the broker does not offer this way to log in; for EXTERNAL it must trust the client certificate's authority", Explain(err))
	}
	if fault, ok := errors.AsType[*amqp091.Error](err); ok && !fault.Server && fault.Code != amqp091.AccessRefused {
		return nil, fmt.Errorf("no AMQP greeting came (%s); check the port, amqp:// or amqps://, and any client certificate", fault.Reason)
	}
	return connection, Explain(err)
}

// Abort closes the socket, which ends every call that waits on the connection.
func (c *Conn) Abort() { c.socket.Close() }

// Close says goodbye, but does not wait long for a broker that has stopped reading.
func (c *Conn) Close() error {
	defer time.AfterFunc(closeTimeout, c.Abort).Stop()
	defer c.Abort()
	return c.Connection.Close()
}

// Explain words an error of amqp091 as the broker did, and keeps it for errors.As.
func Explain(err error) error {
	if fault, ok := errors.AsType[*amqp091.Error](err); ok && fault != nil {
		return explained{fault}
	}
	return err
}

type explained struct{ fault *amqp091.Error }

func (e explained) Unwrap() error { return e.fault }

func (e explained) Error() string {
	if e.fault.Server || e.fault.Code == amqp091.AccessRefused {
		return e.fault.Reason
	}
	return "the connection was lost: " + e.fault.Reason
}
