package broker

import (
	"slices"
	"strings"
	"sync"

	"runnel/amqp"
	"runnel/internal/vfs"
)

// VHost is a namespace of queues. It is safe for concurrent use.
type VHost struct {
	broker *Broker
	name   string

	mu     sync.RWMutex
	queues map[string]*Queue
}

func newVHost(b *Broker, name string) *VHost {
	return &VHost{broker: b, name: name, queues: make(map[string]*Queue)}
}

func (v *VHost) find(name string) *Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.queues[name]
}

// Queue returns a queue that clients can use.
func (v *VHost) Queue(name string) (*Queue, error) {
	q := v.find(name)
	if q == nil {
		return nil, v.noQueue(name)
	}
	if q.fault != nil {
		return nil, amqp.Errorf(amqp.NotFound, "queue %s could not be opened; see the broker's log", quoted(name))
	}
	return q, nil
}

func (v *VHost) noQueue(name string) error {
	return amqp.Errorf(amqp.NotFound, "no queue %s in vhost %s", quoted(name), quoted(v.name))
}

// Route appends to queues those that a message goes to.
func (v *VHost) Route(queues []*Queue, exchange, routingKey []byte) ([]*Queue, error) {
	if len(exchange) > 0 {
		return queues, amqp.Errorf(amqp.NotFound, "no exchange %s in vhost %s", quoted(string(exchange)), quoted(v.name))
	}
	v.mu.RLock()
	defer v.mu.RUnlock()
	if q := v.queues[string(routingKey)]; q != nil {
		queues = append(queues, q)
	}
	return queues, nil
}

// Declare makes a queue, or checks that the one of that name is as described.
// A new queue is durable when Declare returns.
func (v *VHost) Declare(declare *amqp.QueueDeclare) (*Queue, error) {
	if declare.Passive {
		return v.Queue(declare.Queue)
	}
	settings, err := parseSettings(declare.Arguments)
	if err != nil {
		return nil, err
	}
	if settings.queueType == typeStream {
		if err := checkStream(declare); err != nil {
			return nil, err
		}
	}
	wanted := &definition{vhost: v.name, name: declare.Queue, arguments: slices.Clone(declare.Arguments), settings: settings}
	q := v.find(declare.Queue)
	if q == nil {
		if q, err = v.create(wanted); err != nil {
			return nil, err
		}
	}
	if name := q.settings.difference(&settings); name != "" {
		return nil, refusal("inequivalent arg '%s' for queue %s in vhost %s: received %s but current is %s",
			name, quoted(q.name), quoted(v.name), lookup(declare.Arguments, name).value, lookup(q.arguments, name).value)
	}
	return v.Queue(q.name)
}

// create makes a queue, unless another client has just made one of that name.
func (v *VHost) create(d *definition) (*Queue, error) {
	b := v.broker
	if d.settings.queueType != typeStream {
		return nil, lookup(d.arguments, argQueueType).refuse(`"stream"`)
	}
	if strings.HasPrefix(d.name, "amq.") {
		return nil, amqp.Errorf(amqp.AccessRefused, "queue name %s starts with the reserved prefix 'amq.'", quoted(d.name))
	}
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if q := v.find(d.name); q != nil {
		return q, nil
	}
	if limit := b.config.Limits.MaxQueues; b.queueCount >= limit {
		return nil, refusal("cannot declare queue %s: the broker has %d queues (limits.max_queues)", quoted(d.name), limit)
	}
	if err := b.repair(); err != nil {
		return nil, b.storageError("declare a queue", err)
	}
	d.id = b.definitions.Sequence() + 1
	q := &Queue{definition: d, broker: b}
	// Opening writes nothing: the queue's folder is made by its first message.
	if err := q.open(q.logDamage); err != nil {
		return nil, b.storageError("declare a queue", err)
	}
	if err := b.definitions.Put(d.key(), d.encode()); err != nil {
		_ = q.close() // it has no files
		return nil, b.storageError("declare a queue", err)
	}
	q.applyRetention()
	b.register(q)
	return q, nil
}

// Delete removes a queue with its messages and bookmarks, and returns how many
// messages it had. As in RabbitMQ, deleting a queue that is not there succeeds.
func (v *VHost) Delete(name string, ifUnused, ifEmpty bool) (int64, error) {
	q, messages, err := v.undefine(name, ifUnused, ifEmpty)
	if q == nil {
		return 0, err
	}
	_ = q.close() // its files are about to go
	if err := vfs.RemoveTree(v.broker.fs, v.broker.folder.queueDir(q.id)); err != nil {
		q.logger().Warn("could not remove a deleted queue's folder; the next start will", "error", err)
	}
	v.broker.disk.check()
	return messages, nil
}

func (v *VHost) undefine(name string, ifUnused, ifEmpty bool) (q *Queue, messages int64, err error) {
	b := v.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if q = v.find(name); q == nil {
		return nil, 0, nil
	}
	messages, consumers := q.Counts()
	if ifUnused && consumers > 0 {
		return nil, 0, refusal("queue %s in vhost %s in use", quoted(name), quoted(v.name))
	}
	if ifEmpty && messages > 0 {
		return nil, 0, refusal("queue %s in vhost %s not empty", quoted(name), quoted(v.name))
	}
	if err := b.definitions.Delete(q.key()); err != nil {
		return nil, 0, b.storageError("delete a queue", err)
	}
	v.mu.Lock()
	delete(v.queues, name)
	v.mu.Unlock()
	b.queueCount--
	q.endConsumers()
	return q, messages, nil
}
