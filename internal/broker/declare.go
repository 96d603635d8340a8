package broker

import (
	"cmp"
	"crypto/rand"

	"runnel/internal/broker/access"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
)

// DeclareQueue makes a queue, or checks that the one of that name is as described.
// A new durable queue is durable when it returns.
func (s *Session) DeclareQueue(spec *schema.QueueSpec) (*Queue, error) {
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

func (s *Session) declareQueue(spec *schema.QueueSpec) (*Queue, error) {
	name := spec.Name
	if name == "" {
		name = "amq.gen-" + rand.Text()
	}
	if err := s.permitQueue(access.Configure, name); err != nil {
		return nil, err
	}
	q := s.vhost.findQueue(name)
	var existing *settings.Queue
	if q != nil {
		existing = q.Settings()
	}
	wanted, resolved, err := spec.WithType(s.vhost.Info().DefaultQueueType, existing).Parse(s.vhost.name)
	if err := cmp.Or(err, schema.CheckNotReserved("queue", spec.Name)); err != nil {
		return nil, err
	}
	wanted.Name = name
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
	return q, q.def.Difference(q.Settings(), wanted, resolved).Err(q.String())
}

// DeclareTemporary makes an exclusive queue for the front end's own use, which goes with
// its consumer. It needs no permission, so the name must be one that no client can declare.
func (s *Session) DeclareTemporary(name string) (*Queue, error) {
	return s.createQueue(&schema.Queue{Declared: schema.Declared{VHost: s.vhost.name, Name: name, AutoDelete: true}, Temporary: true}, true)
}

// createQueue makes a queue, unless another client has just made one of that name.
func (s *Session) createQueue(d *schema.Queue, exclusive bool) (*Queue, error) {
	v, b := s.vhost, s.vhost.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if err := v.checkPresent(); err != nil {
		return nil, err
	}
	if q := v.queues[d.Name]; q != nil {
		return q, nil
	}
	if err := v.checkQueueLimit(d.Name); err != nil && !d.Temporary {
		return nil, err
	}
	q := b.newQueue(d, v)
	if err := b.rules().AdmitQueue(d, q.Settings()); err != nil {
		return nil, err
	}
	if err := q.create(d.Durable && !exclusive); err != nil {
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
	if q.def.ID, err = q.vhost.broker.catalog.newID(stored); err != nil {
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
