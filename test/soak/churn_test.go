//go:build soak

package soak

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

// No name comes twice in this file, so whatever the broker keeps by name adds up.

const churnBytes = 100

// echo publishes two messages, and returns a consumer's first, leaving both unsettled.
func (c *client) echo(exchange, key, queue, tag string, number int64) (amqp091.Delivery, error) {
	m := numbered(number, churnBytes)
	if err := errors.Join(c.Confirm(false), c.publishConfirmed(exchange, key, m, m)); err != nil {
		return amqp091.Delivery{}, err
	}
	deliveries, err := c.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return amqp091.Delivery{}, err
	}
	d := <-deliveries
	if got, err := numberOf(d, churnBytes); got != number {
		return d, errors.Join(fmt.Errorf("%q gave message %d, want %d", queue, got, number), err)
	}
	return d, nil
}

// churnTemporaryQueue leaves a queue, its bindings and an exchange for the broker to remove.
func churnTemporaryQueue(c *client, round int64) error {
	name, exclusive := fmt.Sprint("temporary-", round), round%2 == 0
	kind := []string{"direct", "fanout", "topic", "headers"}[rand.N(4)]
	_, err := c.QueueDeclare(name, false, !exclusive, exclusive, false, nil)
	err = errors.Join(err,
		c.ExchangeDeclare(name, kind, false, true, false, false, nil),
		c.QueueBind(name, name, name, false, nil),
		c.QueueBind(name, name+".*.#", "jobs", false, nil),
	)
	if err != nil {
		return err
	}
	c.tally.add("exclusive and auto-delete queues, each with an exchange", 1)
	_, err = c.echo(name, name, name, name, round)
	return err
}

// churnDurableQueue deletes a queue or a stream under its consumer.
func churnDurableQueue(c *client, round int64) error {
	name, kind := fmt.Sprint("durable-", round), []string{"classic", "stream"}[round%2]
	if err := errors.Join(c.declare(name, table{"x-queue-type": kind}), c.QueueBind(name, name+".#", "jobs", false, nil)); err != nil {
		return err
	}
	d, err := c.echo("jobs", name, name, name, round)
	if err != nil {
		return err
	}
	c.tally.add("durable "+kind+" queues declared and deleted", 1)
	err = d.Ack(false)
	_, deleteErr := c.QueueDelete(name, false, false, false)
	return errors.Join(err, deleteErr)
}

// churnExpiringQueue abandons a queue that holds a message.
func churnExpiringQueue(c *client, round int64) error {
	name := fmt.Sprint("expiring-", round)
	c.tally.add("queues left to expire", 1)
	return errors.Join(c.declare(name, table{"x-expires": 1000}), c.Publish("", name, false, false, numbered(round, churnBytes)))
}

// churnChannel uses a connection that lasts, so nothing may wait for its end to be freed.
func churnChannel(c *client, s *stream, round int64) error {
	name := fmt.Sprint("visitor-", round)
	channel, err := c.conn.Channel()
	if err != nil {
		return err
	}
	c.tally.add("channels on one connection, each with a consumer", 1)
	arguments := table{"x-stream-offset": -5, "x-stream-filter": table{"site": name}}
	tag := name
	if round%4 == 0 { // a tracked tag, which displaces the bookmark of an earlier one
		delete(arguments, "x-stream-offset")
		c.tally.add("bookmarks displaced", 1)
	}
	if _, err := channel.Consume(s.name, tag, false, false, false, false, arguments); err != nil {
		return err
	}
	switch round % 3 {
	case 0:
		return errors.Join(channel.Cancel(tag, false), channel.Close())
	case 1:
		return channel.Close()
	}
	var refusal *amqp091.Error
	if _, err := channel.QueueDeclarePassive(name, false, false, false, false, nil); !errors.As(err, &refusal) || refusal.Code != amqp091.NotFound {
		return errors.Join(fmt.Errorf("the missing queue %q did not close the channel with 404", name), err)
	}
	return nil
}

// churnConsumer uses a channel that lasts, and a queue and an exchange that do.
func churnConsumer(c *client, s *stream, round int64) error {
	name := fmt.Sprint("passer-", round)
	c.tally.add("consumers and bindings on one channel", 1)
	_, err := c.Consume(s.name, name, true, false, false, false, table{"x-stream-offset": "next", "x-stream-filter": name})
	return errors.Join(err,
		c.QueueBind("work", name+".*", "jobs", false, nil),
		c.QueueUnbind("work", name+".*", "jobs", nil),
		c.Cancel(name, false),
	)
}

// abandonMessage leaves in the middle of a large body.
func abandonMessage(e endpoint) error {
	const channel, sent = 1, 64 * kib
	c, err := e.connect()
	if err != nil {
		return err
	}
	c.tally.add("messages abandoned half sent", 1)
	header := amqp.ContentHeader{BodySize: 2 * sent, Properties: amqp.BasicProperties{}.Append(nil)}
	frames := header.Append((&amqp.BasicPublish{RoutingKey: []byte("work")}).Append(nil, channel), channel)
	_, err = c.socket.Write(amqp.AppendBody(frames, channel, make([]byte, sent), amqp.MinFrameMax))
	return errors.Join(err, reset(c.socket))
}

// abandonHandshake leaves after part or all of the protocol header.
func abandonHandshake(e endpoint) error {
	socket, err := e.dial()
	if err != nil {
		return err
	}
	e.tally.add("handshakes abandoned", 1)
	_, err = socket.Write([]byte(amqp.ProtocolHeader)[:rand.N(len(amqp.ProtocolHeader)+1)])
	return errors.Join(err, reset(socket))
}
