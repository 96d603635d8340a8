//go:build soak

package soak

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/support/testenv"
)

type table = amqp091.Table

// endpoint is a way in to a broker.
type endpoint struct {
	addr      string
	tls       *tls.Config // or nil
	webSocket bool
	tally     *tally
}

// client is a connection and a channel.
type client struct {
	*amqp091.Channel
	conn   *amqp091.Connection
	socket *net.TCPConn
	tally  *tally
}

func (e endpoint) dial() (*net.TCPConn, error) {
	socket, err := net.Dial("tcp", e.addr)
	if err != nil {
		return nil, err
	}
	return socket.(*net.TCPConn), nil
}

// open returns a socket, and what carries the protocol over it.
func (e endpoint) open(protocol string) (socket *net.TCPConn, transport net.Conn, err error) {
	socket, err = e.dial()
	switch {
	case err != nil:
		return nil, nil, err
	case e.tls != nil:
		e.tally.add("connections over TLS", 1)
		return socket, tls.Client(socket, e.tls), nil
	case e.webSocket:
		e.tally.add("connections over WebSocket", 1)
		transport, err = overWebSocket(socket, protocol)
		return socket, transport, err
	}
	return socket, socket, nil
}

func (e endpoint) connect() (*client, error) {
	socket, transport, err := e.open("amqp")
	if err != nil {
		return nil, err
	}
	login := []amqp091.Authentication{&amqp091.PlainAuth{Username: "guest", Password: "guest"}}
	c := &client{socket: socket, tally: e.tally}
	if c.conn, err = amqp091.Open(transport, amqp091.Config{SASL: login, Vhost: "/", Heartbeat: testenv.Patience, Locale: "en_US"}); err != nil {
		return nil, err
	}
	c.Channel, err = c.conn.Channel()
	return c, err
}

// visit connects, does some work, and leaves with a clean close or a reset.
func (e endpoint) visit(work func(*client) error) error {
	c, err := e.connect()
	if err != nil {
		return err
	}
	if err := work(c); err != nil {
		return err
	}
	if rand.N(2) == 0 {
		e.tally.add("connections reset", 1)
		return reset(c.socket)
	}
	e.tally.add("connections closed cleanly", 1)
	return c.conn.Close()
}

func reset(socket *net.TCPConn) error {
	return errors.Join(socket.SetLinger(0), socket.Close())
}

// publishConfirmed needs a channel in confirm mode.
func (c *client) publishConfirmed(exchange, key string, messages ...amqp091.Publishing) error {
	confirms := make([]*amqp091.DeferredConfirmation, len(messages))
	for i, m := range messages {
		var err error
		if confirms[i], err = c.PublishWithDeferredConfirm(exchange, key, false, false, m); err != nil {
			return err
		}
	}
	for i, confirm := range confirms {
		if !confirm.Wait() {
			return fmt.Errorf("message %s for %q was not confirmed", messages[i].MessageId, key)
		}
	}
	return nil
}

// consumeFor hands over deliveries for a while, and leaves the consumer running.
func (c *client) consumeFor(stay time.Duration, queue, tag string, arguments table, handle func(amqp091.Delivery) error) error {
	const prefetch = 200
	if err := c.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := c.Consume(queue, tag, false, false, false, false, arguments)
	if err != nil {
		return err
	}
	for over := time.After(stay); ; {
		select {
		case <-over:
			return nil
		case d, open := <-deliveries:
			if !open {
				return fmt.Errorf("the broker ended the consumer of %q", queue)
			}
			if err := handle(d); err != nil {
				return err
			}
		}
	}
}

func (c *client) declare(queue string, arguments table) error {
	_, err := c.QueueDeclare(queue, true, false, false, false, arguments)
	return err
}
