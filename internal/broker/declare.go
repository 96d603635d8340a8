package broker

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/access"
)

const (
	reservedPrefix = "amq."
	// ReplyQueue is what a client consumes, and names in reply-to, for direct replies.
	ReplyQueue = "amq.rabbitmq.reply-to"
)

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
	for {
		q := s.vhost.findQueue(declare.Queue)
		if !declare.Passive {
			var err error
			if q, err = s.declareActive(declare); err != nil {
				return nil, err
			}
		}
		if err := s.checkUsable(q, declare.Queue); err != nil {
			return nil, err
		}
		if q.renew() {
			return q, nil
		}
	}
}

func (s *Session) declareActive(declare *amqp.QueueDeclare) (*Queue, error) {
	v := s.vhost
	name := declare.Queue
	if name == "" {
		name = "amq.gen-" + rand.Text()
	}
	if err := s.permitQueue(access.Configure, name); err != nil {
		return nil, err
	}
	settings, err := parseSettings(declare.Arguments)
	if err != nil {
		return nil, err
	}
	if err := checkLasting(declare, settings.queueType); err != nil {
		return nil, err
	}
	if strings.HasPrefix(declare.Queue, reservedPrefix) {
		return nil, reserved("queue", declare.Queue)
	}
	q := v.findQueue(name)
	if q == nil {
		// Dead letters are read from the queue and published in the declarer's name.
		if dead := settings.deadExchange; dead.given {
			if err := cmp.Or(s.permitQueue(access.Read, name), s.permitExchange(access.Write, dead.name), s.permitDeadKey(&settings)); err != nil {
				return nil, err
			}
		}
		d := declared{vhostName: v.name, name: name, durable: declare.Durable, autoDelete: declare.AutoDelete, arguments: slices.Clone(declare.Arguments)}
		if q, err = s.create(&definition{declared: d, settings: settings}, declare.Exclusive); err != nil {
			return nil, err
		}
	}
	if declare.Exclusive && q.owner != s || !declare.Exclusive && q.owner != nil {
		return nil, q.locked()
	}
	if field := q.difference(&settings); field != "" {
		return nil, v.inequivalent("queue", name, field, lookup(declare.Arguments, field).value, lookup(q.arguments, field).value)
	}
	return q, v.checkSame("queue", &q.declared, declare.Durable, declare.AutoDelete)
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
	if err := v.checkPresent(); err != nil {
		return nil, err
	}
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
