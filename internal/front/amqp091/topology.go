package amqp091

import (
	"cmp"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/schema"
)

// topology handles the methods of queues, exchanges and bindings.
type topology struct {
	session *broker.Session
}

// handle takes an empty queue name for the last one declared on the channel.
func (t *topology) handle(ch *channel, method amqp.Method) error {
	var answer amqp.Method
	var noWait bool
	var err error
	switch m := method.(type) {
	case *amqp.QueueDeclare:
		answer, err = t.declareQueue(ch, m)
		noWait = m.NoWait
	case *amqp.QueuePurge:
		answer, err = t.purgeQueue(ch, m)
		noWait = m.NoWait
	case *amqp.QueueDelete:
		return t.deleteQueue(ch, m)
	case *amqp.QueueBind:
		err = t.session.Bind(ch.queueBinding(m.Exchange, m.Queue, m.RoutingKey, m.Arguments))
		answer, noWait = &amqp.QueueBindOk{}, m.NoWait
	case *amqp.QueueUnbind:
		err = t.session.Unbind(ch.queueBinding(m.Exchange, m.Queue, m.RoutingKey, m.Arguments))
		answer = &amqp.QueueUnbindOk{}
	case *amqp.ExchangeDeclare:
		err = t.declareExchange(m)
		answer, noWait = &amqp.ExchangeDeclareOk{}, m.NoWait
	case *amqp.ExchangeDelete:
		err = t.session.DeleteExchange(m.Exchange, m.IfUnused)
		answer, noWait = &amqp.ExchangeDeleteOk{}, m.NoWait
	case *amqp.ExchangeBind:
		err = t.session.Bind(&schema.Binding{Source: m.Source, Destination: m.Destination, ToExchange: true, RoutingKey: m.RoutingKey, Arguments: m.Arguments})
		answer, noWait = &amqp.ExchangeBindOk{}, m.NoWait
	case *amqp.ExchangeUnbind:
		err = t.session.Unbind(&schema.Binding{Source: m.Source, Destination: m.Destination, ToExchange: true, RoutingKey: m.RoutingKey, Arguments: m.Arguments})
		answer, noWait = &amqp.ExchangeUnbindOk{}, m.NoWait
	default:
		err = amqp.Errorf(amqp.CommandInvalid, "%s is not expected from a client", method.ID())
	}
	if err != nil {
		return err
	}
	return ch.reply(noWait, answer)
}

// queueBinding takes the last queue declared for no queue and, with no key either, for the key.
func (ch *channel) queueBinding(exchange, queue, routingKey string, arguments amqp.Table) *schema.Binding {
	if queue == "" {
		queue, routingKey = ch.lastQueue, cmp.Or(routingKey, ch.lastQueue)
	}
	return &schema.Binding{Source: exchange, Destination: queue, RoutingKey: routingKey, Arguments: arguments}
}

func (t *topology) declareExchange(m *amqp.ExchangeDeclare) error {
	if m.Passive {
		return t.session.CheckExchange(m.Exchange)
	}
	return t.session.DeclareExchange(&schema.ExchangeSpec{
		Name: m.Exchange, Type: m.Type, Durable: m.Durable, AutoDelete: m.AutoDelete, Internal: m.Internal, Arguments: m.Arguments,
	})
}

func (t *topology) declareQueue(ch *channel, m *amqp.QueueDeclare) (*amqp.QueueDeclareOk, error) {
	if m.Queue == replyQueue {
		return &amqp.QueueDeclareOk{Queue: m.Queue, ConsumerCount: 1}, nil
	}
	var q *broker.Queue
	var err error
	switch {
	case strings.HasPrefix(m.Queue, replyPrefix):
		// A server may ask whether the client that wants a direct reply is still there.
		q, err = t.session.VHost().Inspect(m.Queue)
	case m.Passive:
		q, err = t.session.CheckQueue(cmp.Or(m.Queue, ch.lastQueue))
	default:
		q, err = t.session.DeclareQueue(&schema.QueueSpec{Name: m.Queue, Durable: m.Durable, Exclusive: m.Exclusive, AutoDelete: m.AutoDelete, Arguments: m.Arguments})
	}
	if err != nil {
		return nil, err
	}
	ch.lastQueue = q.Name()
	messages, consumers := q.Counts()
	return &amqp.QueueDeclareOk{Queue: q.Name(), MessageCount: count32(messages), ConsumerCount: uint32(consumers)}, nil
}

func (t *topology) purgeQueue(ch *channel, m *amqp.QueuePurge) (*amqp.QueuePurgeOk, error) {
	messages, err := t.session.Purge(cmp.Or(m.Queue, ch.lastQueue))
	return &amqp.QueuePurgeOk{MessageCount: count32(messages)}, err
}

// deleteQueue answers before it cancels this connection's consumers, as RabbitMQ
// does. Some libraries would raise the cancel out of the call that deletes.
func (t *topology) deleteQueue(ch *channel, m *amqp.QueueDelete) error {
	ch.out.mu.Lock()
	ch.out.deleting = true
	ch.out.mu.Unlock()
	messages, err := t.session.DeleteQueue(cmp.Or(m.Queue, ch.lastQueue), m.IfUnused, m.IfEmpty)

	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	if err == nil && !m.NoWait {
		ch.out.queue(&amqp.QueueDeleteOk{MessageCount: count32(messages)}, ch.id)
	}
	for _, consumer := range ch.out.ended {
		consumer.Wake()
	}
	ch.out.deleting, ch.out.ended = false, nil
	return cmp.Or(err, ch.out.flushReplies())
}
