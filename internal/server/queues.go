package server

import (
	"cmp"

	"runnel/amqp"
	"runnel/internal/broker"
)

// queueNamed finds a queue. No name means the last one declared on the channel.
func (c *connection) queueNamed(ch *channel, name string) (*broker.Queue, error) {
	return c.vhost.Queue(cmp.Or(name, ch.lastQueue))
}

func (c *connection) declareQueue(ch *channel, m *amqp.QueueDeclare) error {
	if m.Passive {
		m.Queue = cmp.Or(m.Queue, ch.lastQueue)
	}
	q, err := c.vhost.Declare(m)
	if err != nil {
		return err
	}
	ch.lastQueue = q.Name()
	messages, consumers := q.Counts()
	return c.reply(ch, m.NoWait, &amqp.QueueDeclareOk{Queue: q.Name(), MessageCount: count32(messages), ConsumerCount: uint32(consumers)})
}

func (c *connection) purgeQueue(ch *channel, m *amqp.QueuePurge) error {
	q, err := c.queueNamed(ch, m.Queue)
	if err != nil {
		return err
	}
	messages, err := q.Purge()
	if err != nil {
		return err
	}
	return c.reply(ch, m.NoWait, &amqp.QueuePurgeOk{MessageCount: count32(messages)})
}

func (c *connection) deleteQueue(ch *channel, m *amqp.QueueDelete) error {
	messages, err := c.vhost.Delete(cmp.Or(m.Queue, ch.lastQueue), m.IfUnused, m.IfEmpty)
	if err != nil {
		return err
	}
	return c.reply(ch, m.NoWait, &amqp.QueueDeleteOk{MessageCount: count32(messages)})
}

func (c *connection) get(ch *channel, m *amqp.BasicGet) error {
	q, err := c.queueNamed(ch, m.Queue)
	if err != nil {
		return err
	}
	return amqp.Errorf(amqp.PreconditionFailed, "basic.get cannot read the stream %.80q; use basic.consume", q.Name())
}
