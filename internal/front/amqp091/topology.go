package amqp091

import (
	"cmp"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker"
)

// handleTopology handles the methods of queues, exchanges and bindings.
func (c *connection) handleTopology(ch *channel, method amqp.Method) error {
	var answer amqp.Method
	var noWait bool
	var err error
	switch m := method.(type) {
	case *amqp.QueueDeclare:
		answer, err = c.declareQueue(ch, m)
		noWait = m.NoWait
	case *amqp.QueuePurge:
		answer, err = c.purgeQueue(ch, m)
		noWait = m.NoWait
	case *amqp.QueueDelete:
		return c.deleteQueue(ch, m)
	case *amqp.QueueBind:
		err = c.session.Bind(ch.queueBinding(m.Exchange, m.Queue, m.RoutingKey, m.Arguments))
		answer, noWait = &amqp.QueueBindOk{}, m.NoWait
	case *amqp.QueueUnbind:
		err = c.session.Unbind(ch.queueBinding(m.Exchange, m.Queue, m.RoutingKey, m.Arguments))
		answer = &amqp.QueueUnbindOk{}
	case *amqp.ExchangeDeclare:
		err = c.declareExchange(m)
		answer, noWait = &amqp.ExchangeDeclareOk{}, m.NoWait
	case *amqp.ExchangeDelete:
		err = c.session.DeleteExchange(m.Exchange, m.IfUnused)
		answer, noWait = &amqp.ExchangeDeleteOk{}, m.NoWait
	case *amqp.ExchangeBind:
		err = c.session.Bind(&broker.Binding{Source: m.Source, Destination: m.Destination, ToExchange: true, RoutingKey: m.RoutingKey, Arguments: m.Arguments})
		answer, noWait = &amqp.ExchangeBindOk{}, m.NoWait
	case *amqp.ExchangeUnbind:
		err = c.session.Unbind(&broker.Binding{Source: m.Source, Destination: m.Destination, ToExchange: true, RoutingKey: m.RoutingKey, Arguments: m.Arguments})
		answer, noWait = &amqp.ExchangeUnbindOk{}, m.NoWait
	default:
		err = amqp.Errorf(amqp.CommandInvalid, "%s is not expected from a client", c.method)
	}
	if err != nil {
		return err
	}
	return c.reply(ch, noWait, answer)
}

// queueNamed finds a queue. No name means the last one declared on the channel.
func (c *connection) queueNamed(ch *channel, name string) (*broker.Queue, error) {
	return c.session.Queue(cmp.Or(name, ch.lastQueue))
}

// queueBinding takes the last queue declared for no queue and, with no key either, for the key.
func (ch *channel) queueBinding(exchange, queue, routingKey string, arguments amqp.Table) *broker.Binding {
	if queue == "" {
		queue, routingKey = ch.lastQueue, cmp.Or(routingKey, ch.lastQueue)
	}
	return &broker.Binding{Source: exchange, Destination: queue, RoutingKey: routingKey, Arguments: arguments}
}

func (c *connection) declareExchange(m *amqp.ExchangeDeclare) error {
	if m.Passive {
		return c.session.CheckExchange(m.Exchange)
	}
	return c.session.DeclareExchange(&broker.ExchangeSpec{
		Name: m.Exchange, Type: m.Type, Durable: m.Durable, AutoDelete: m.AutoDelete, Internal: m.Internal, Arguments: m.Arguments,
	})
}

func (c *connection) declareQueue(ch *channel, m *amqp.QueueDeclare) (*amqp.QueueDeclareOk, error) {
	if m.Queue == replyQueue {
		return &amqp.QueueDeclareOk{Queue: m.Queue, ConsumerCount: 1}, nil
	}
	var q *broker.Queue
	var err error
	switch {
	case strings.HasPrefix(m.Queue, replyPrefix):
		// A server may ask whether the client that wants a direct reply is still there.
		q, err = c.session.VHost().Inspect(m.Queue)
	case m.Passive:
		q, err = c.session.CheckQueue(cmp.Or(m.Queue, ch.lastQueue))
	default:
		q, err = c.session.DeclareQueue(&broker.QueueSpec{Name: m.Queue, Durable: m.Durable, Exclusive: m.Exclusive, AutoDelete: m.AutoDelete, Arguments: m.Arguments})
	}
	if err != nil {
		return nil, err
	}
	ch.lastQueue = q.Name()
	messages, consumers := q.Counts()
	return &amqp.QueueDeclareOk{Queue: q.Name(), MessageCount: count32(messages), ConsumerCount: uint32(consumers)}, nil
}

func (c *connection) purgeQueue(ch *channel, m *amqp.QueuePurge) (*amqp.QueuePurgeOk, error) {
	messages, err := c.session.Purge(cmp.Or(m.Queue, ch.lastQueue))
	return &amqp.QueuePurgeOk{MessageCount: count32(messages)}, err
}

// deleteQueue answers before it cancels this connection's consumers, as RabbitMQ
// does. Some libraries would raise the cancel out of the call that deletes.
func (c *connection) deleteQueue(ch *channel, m *amqp.QueueDelete) error {
	c.mu.Lock()
	c.deleting = true
	c.mu.Unlock()
	messages, err := c.session.DeleteQueue(cmp.Or(m.Queue, ch.lastQueue), m.IfUnused, m.IfEmpty)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && !m.NoWait {
		c.queue(&amqp.QueueDeleteOk{MessageCount: count32(messages)}, ch.id)
	}
	for _, consumer := range c.ended {
		consumer.Wake()
	}
	c.deleting, c.ended = false, nil
	return cmp.Or(err, c.flushReplies())
}
