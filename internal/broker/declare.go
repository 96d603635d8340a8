package broker

import (
	"cmp"
	"crypto/rand"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/access"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/settings"
)

// QueueSpec describes a queue to declare.
type QueueSpec struct {
	// Name is empty for the broker to choose one.
	Name                           string
	Durable, Exclusive, AutoDelete bool
	// Arguments are stored as they are, and copied. See [settings.ResolveQueue].
	Arguments amqp.Table
	// Classic keeps the virtual host's default type from applying.
	Classic bool
}

// withType gives the virtual host's default type to a spec that has none and can have that.
// A classic queue that exists may be older than the default, and can still be declared.
func (spec *QueueSpec) withType(byDefault string, existing *Queue) *QueueSpec {
	if byDefault == "" || spec.Classic || args.Lookup(spec.Arguments, settings.ArgQueueType).Given() || spec.checkLasting(byDefault) != nil ||
		existing != nil && existing.Settings().Type == settings.TypeClassic {
		return spec
	}
	typed := *spec
	typed.Arguments = args.Without(spec.Arguments, settings.ArgQueueType).With(settings.ArgQueueType, amqp.String(byDefault))
	return &typed
}

// parse checks all that does not depend on what exists, or on who asks.
func (spec *QueueSpec) parse(vhost string) (*definition, *settings.Queue, error) {
	resolved, err := settings.ResolveQueue(settings.Sources{Declared: spec.Arguments})
	if err != nil {
		return nil, nil, err
	}
	d := declared{vhostName: vhost, name: spec.Name, durable: spec.Durable, autoDelete: spec.AutoDelete, arguments: slices.Clone(spec.Arguments)}
	return &definition{declared: d}, resolved, cmp.Or(resolved.Unusable, spec.checkLasting(resolved.Type))
}

// checkLasting refuses what a stream or a quorum queue cannot be.
func (spec *QueueSpec) checkLasting(queueType string) error {
	kind := "a stream"
	if queueType == settings.TypeQuorum {
		kind = "a quorum queue"
	}
	switch {
	case queueType == settings.TypeClassic:
	case !spec.Durable:
		return errs.Invalid.Errorf("durable is false; %s must be durable", kind)
	case spec.Exclusive:
		return errs.Invalid.Errorf("exclusive is true; %s must not be exclusive", kind)
	case spec.AutoDelete:
		return errs.Invalid.Errorf("auto-delete is true; %s must not be auto-delete", kind)
	case spec.Name == "":
		return errs.Invalid.Errorf("the queue name is empty; %s must have a name", kind)
	}
	return nil
}

func (q *Queue) difference(has *settings.Queue, wanted *definition, resolved *settings.Queue) difference {
	if name := has.Difference(resolved); name != "" {
		return argumentDifference(name, &wanted.declared, &q.declared)
	}
	return q.declared.difference(&wanted.declared)
}

// DeclareQueue makes a queue, or checks that the one of that name is as described.
// A new durable queue is durable when it returns.
func (s *Session) DeclareQueue(spec *QueueSpec) (*Queue, error) {
	return s.useQueue(spec.Name, func() (*Queue, error) { return s.declareQueue(spec) })
}

// CheckQueue is a declare that makes nothing, and needs no permission.
func (s *Session) CheckQueue(name string) (*Queue, error) {
	return s.useQueue(name, func() (*Queue, error) { return s.vhost.findQueue(name), nil })
}

// useQueue restarts a queue's x-expires. If that comes too late, it looks for the queue again.
func (s *Session) useQueue(name string, find func() (*Queue, error)) (*Queue, error) {
	for {
		q, err := find()
		if err != nil {
			return nil, err
		}
		if err := s.checkUsable(q, name); err != nil {
			return nil, err
		}
		q.Env.NoteUse()
		if !q.Deleting() || q.survivesDelete() {
			return q, nil
		}
	}
}

// survivesDelete waits for a delete that is under way, which may still fail.
func (q *Queue) survivesDelete() bool {
	c := &q.vhost.broker.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	return q.Exists()
}

func (s *Session) declareQueue(spec *QueueSpec) (*Queue, error) {
	name := spec.Name
	if name == "" {
		name = "amq.gen-" + rand.Text()
	}
	if err := s.permitQueue(access.Configure, name); err != nil {
		return nil, err
	}
	q := s.vhost.findQueue(name)
	wanted, resolved, err := spec.withType(s.vhost.Info().DefaultQueueType, q).parse(s.vhost.name)
	if err := cmp.Or(err, checkNotReserved("queue", spec.Name)); err != nil {
		return nil, err
	}
	wanted.name = name
	if q == nil {
		if err := s.permitDeadLetters(name, resolved); err != nil {
			return nil, err
		}
		if q, err = s.createQueue(wanted, spec.Exclusive); err != nil {
			return nil, err
		}
	}
	if spec.Exclusive && q.owner != s || !spec.Exclusive && q.owner != nil {
		return nil, q.locked()
	}
	return q, q.difference(q.Settings(), wanted, resolved).err(q.String())
}

// DeclareTemporary makes an exclusive queue for the front end's own use, which goes with
// its consumer. It needs no permission, so the name must be one that no client can declare.
func (s *Session) DeclareTemporary(name string) (*Queue, error) {
	return s.createQueue(&definition{declared: declared{vhostName: s.vhost.name, name: name, autoDelete: true}, temporary: true}, true)
}

// createQueue makes a queue, unless another client has just made one of that name.
func (s *Session) createQueue(d *definition, exclusive bool) (*Queue, error) {
	v, b := s.vhost, s.vhost.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if err := v.checkPresent(); err != nil {
		return nil, err
	}
	if q := v.queues[d.name]; q != nil {
		return q, nil
	}
	if err := v.checkQueueLimit(d.name); err != nil && !d.temporary {
		return nil, err
	}
	q := b.newQueue(d, v)
	if err := b.rules().admitQueue(q); err != nil {
		return nil, err
	}
	if err := q.create(d.durable && !exclusive); err != nil {
		return nil, b.shared.StorageError("declare a queue", err)
	}
	if exclusive {
		if s.owned == nil {
			s.owned = make(map[*Queue]struct{})
		}
		q.owner, s.owned[q] = s, struct{}{}
	}
	q.start()
	q.register()
	return q, nil
}

// create gives a new queue its ID, opens it and stores its definition.
func (q *Queue) create(stored bool) (err error) {
	if q.id, err = q.vhost.broker.catalog.newID(stored); err != nil {
		return err
	}
	if err := q.open(); err != nil || !stored {
		return err
	}
	if err := q.storeDefinition(); err != nil {
		_ = q.Close() // it has no files
		return err
	}
	return nil
}
