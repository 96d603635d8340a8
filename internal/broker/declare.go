package broker

import (
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/vfs"
)

const (
	reservedPrefix = "amq."
	// ReplyQueue is what a client consumes, and names in reply-to, for direct replies.
	ReplyQueue = "amq.rabbitmq.reply-to"
)

// Queue returns a queue that the session may use.
func (s *Session) Queue(name string) (*Queue, error) {
	q := s.vhost.findQueue(name)
	if q == nil {
		return nil, s.vhost.notFound("queue", name)
	}
	if q.fault != nil {
		return nil, amqp.Errorf(amqp.NotFound, "%s could not be opened; see the broker's log", q)
	}
	return q, s.checkAccess(q)
}

func (s *Session) checkAccess(q *Queue) error {
	if q.owner != nil && q.owner != s {
		return q.locked()
	}
	return nil
}

func (q *Queue) locked() error {
	return amqp.Errorf(amqp.ResourceLocked, "cannot obtain exclusive access to locked %s: it belongs to another connection, or exclusive differs from its first declare", q)
}

// Declare makes a queue, or checks that the one of that name is as described.
// A new durable queue is durable when Declare returns.
func (s *Session) Declare(declare *amqp.QueueDeclare) (*Queue, error) {
	// A server may ask whether the client that wants a direct reply is still there.
	if strings.HasPrefix(declare.Queue, ReplyQueue+".") {
		if q := s.vhost.findQueue(declare.Queue); q != nil {
			return q, nil
		}
		return nil, s.vhost.notFound("queue", declare.Queue)
	}
	name := declare.Queue
	if !declare.Passive {
		var err error
		if name, err = s.declareActive(declare); err != nil {
			return nil, err
		}
	}
	q, err := s.Queue(name)
	if err == nil {
		q.noteUse()
	}
	return q, err
}

func (s *Session) declareActive(declare *amqp.QueueDeclare) (name string, err error) {
	v := s.vhost
	settings, err := parseSettings(declare.Arguments)
	if err != nil {
		return "", err
	}
	if err := checkLasting(declare, settings.queueType); err != nil {
		return "", err
	}
	if strings.HasPrefix(declare.Queue, reservedPrefix) {
		return "", reserved("queue", declare.Queue)
	}
	if name = declare.Queue; name == "" {
		name = "amq.gen-" + rand.Text()
	}
	q := v.findQueue(name)
	if q == nil {
		d := declared{vhostName: v.name, name: name, durable: declare.Durable, autoDelete: declare.AutoDelete, arguments: slices.Clone(declare.Arguments)}
		if q, err = s.create(&definition{declared: d, settings: settings}, declare.Exclusive); err != nil {
			return "", err
		}
	}
	if declare.Exclusive && q.owner != s || !declare.Exclusive && q.owner != nil {
		return "", q.locked()
	}
	if field := q.settings.difference(&settings); field != "" {
		return "", v.inequivalent("queue", name, field, lookup(declare.Arguments, field).value, lookup(q.arguments, field).value)
	}
	return name, v.checkSame("queue", &q.declared, declare.Durable, declare.AutoDelete)
}

func reserved(kind, name string) error {
	return amqp.Errorf(amqp.AccessRefused, "%s name %s starts with the reserved prefix '%s'", kind, quoted(name), reservedPrefix)
}

// DeclareReplies makes the queue behind direct reply-to. It goes with its consumer.
func (s *Session) DeclareReplies() (*Queue, error) {
	settings, _ := parseSettings(nil) // no argument, no fault
	d := declared{vhostName: s.vhost.name, name: ReplyQueue + "." + rand.Text(), autoDelete: true}
	return s.create(&definition{declared: d, settings: settings}, true)
}

// create makes a queue, unless another client has just made one of that name.
func (s *Session) create(d *definition, exclusive bool) (*Queue, error) {
	v, b := s.vhost, s.vhost.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if q := v.queues[d.name]; q != nil {
		return q, nil
	}
	if limit := b.config.Limits.MaxQueues; b.queueCount >= limit {
		return nil, refusal("cannot declare queue %s: the broker has %d queues (limits.max_queues)", quoted(d.name), limit)
	}
	var err error
	if d.id, err = b.newID(d.durable && !exclusive); err != nil {
		return nil, b.storageError("declare a queue", err)
	}
	q := b.newQueue(d)
	// Opening writes nothing: the queue's folder is made by its first message.
	if err := q.open(q.logDamage); err != nil {
		return nil, b.storageError("declare a queue", err)
	}
	if d.stored() {
		if err := b.definitions.Put(d.keyWith(queuePrefix), d.encode()); err != nil {
			_ = q.close() // it has no files
			return nil, b.storageError("declare a queue", err)
		}
	}
	if exclusive {
		if q.owner = s; s.owned == nil {
			s.owned = make(map[*Queue]struct{})
		}
		s.owned[q] = struct{}{}
	}
	q.start()
	b.register(q)
	return q, nil
}

// newID returns the ID for a queue or an exchange. The caller holds
// definitionsMu and, if it is to be stored, stores it next.
func (b *Broker) newID(stored bool) (uint64, error) {
	if !stored {
		b.transientCount++
		return transientID | b.transientCount, nil
	}
	err := b.repair()
	return b.definitions.Sequence() + 1, err
}

// Delete removes a queue with all it holds, and returns how many messages it
// had. As in RabbitMQ, deleting a queue that is not there succeeds.
func (s *Session) Delete(name string, ifUnused, ifEmpty bool) (int64, error) {
	q := s.vhost.findQueue(name)
	if q == nil {
		return 0, nil
	}
	if err := s.checkAccess(q); err != nil {
		return 0, err
	}
	return q.delete(func() error {
		messages, consumers := q.Counts()
		if ifUnused && consumers > 0 {
			return refusal("%s in use", q)
		}
		if ifEmpty && messages > 0 {
			return refusal("%s not empty", q)
		}
		return nil
	})
}

var errInUse = errors.New("the queue is in use")

// deleteIfUnused is for a queue that deletes itself. It reports whether the disk let it.
func (q *Queue) deleteIfUnused() bool {
	_, err := q.delete(func() error {
		if _, consumers := q.Counts(); consumers > 0 {
			return errInUse
		}
		return nil
	})
	return err == nil || errors.Is(err, errInUse)
}

// delete removes the queue, if it is still there and allowed has no objection.
func (q *Queue) delete(allowed func() error) (int64, error) {
	messages, removed, err := q.undefine(allowed)
	if !removed {
		return 0, err
	}
	_ = q.close() // its files are about to go
	if err := vfs.RemoveTree(q.fs(), q.dir()); err != nil {
		q.logger().Warn("could not remove a deleted queue's folder; the next start will", "error", err)
	}
	if q.broker.Alarm() != nil {
		q.broker.disk.check()
	}
	return messages, nil
}

func (q *Queue) undefine(allowed func() error) (messages int64, removed bool, err error) {
	v, b := q.vhost, q.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if v.queues[q.name] != q {
		return 0, false, nil
	}
	if err := allowed(); err != nil {
		return 0, false, err
	}
	messages, _ = q.Counts()
	if q.stored() {
		if err := b.definitions.Delete(q.keyWith(queuePrefix)); err != nil {
			return 0, false, b.storageError("delete a queue", err)
		}
	}
	v.mu.Lock()
	delete(v.queues, q.name)
	v.mu.Unlock()
	v.dropBindings(q.bindings)
	if q.owner != nil {
		delete(q.owner.owned, q)
	}
	b.queueCount--
	q.endConsumers()
	return messages, true, nil
}
