package broker

import (
	"sync"
	"sync/atomic"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/schema"
)

// VHost is a namespace of queues and exchanges. It is safe for concurrent use.
type VHost struct {
	broker *Broker
	name   string
	info   atomic.Pointer[schema.VHost]
	// deleted is set, under catalog.mu, from when nothing more may be declared.
	deleted atomic.Bool
	mqtt    mqttState
	// connections counts its sessions that have a client. sessionSet.mu guards it.
	connections int

	// mu guards the maps and all bindings. Changing them takes catalog.mu
	// first, so its holder may read them without mu.
	mu        sync.RWMutex
	queues    map[string]*Queue
	exchanges map[string]*exchange
	// deletedQueues holds, by ID, those that live on to send their dead letters.
	deletedQueues map[uint64]*Queue
}

func newVHost(b *Broker, name string) *VHost {
	v := &VHost{broker: b, name: name, queues: make(map[string]*Queue), exchanges: make(map[string]*exchange)}
	v.deletedQueues = make(map[uint64]*Queue)
	for _, x := range schema.BuiltInExchanges(name) {
		v.exchanges[x.Name] = b.newExchange(x, nil)
	}
	return v
}

// Name returns the virtual host's name.
func (v *VHost) Name() string { return v.name }

// Info returns what is defined about it. The tags must not be modified.
func (v *VHost) Info() schema.VHost { return *v.info.Load() }

// checkPresent refuses to add to a deleted virtual host. The caller holds catalog.mu.
func (v *VHost) checkPresent() error {
	if v.deleted.Load() {
		return schema.NoVHost(v.name)
	}
	return nil
}

// findQueue returns nil for an internal one too.
func (v *VHost) findQueue(name string) *Queue {
	if q := v.findAnyQueue(name); q != nil && !q.internal {
		return q
	}
	return nil
}

func (v *VHost) findAnyQueue(name string) *Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.queues[name]
}

func (v *VHost) findExchange(name string) *exchange {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.exchanges[name]
}

// describe names a queue or an exchange in an error's text.
func (v *VHost) describe(kind, name string) string {
	return errs.Describe(kind, name, v.name)
}

func (v *VHost) notFound(kind, name string) error {
	return errs.NotFound.Errorf("no %s", v.describe(kind, name))
}
