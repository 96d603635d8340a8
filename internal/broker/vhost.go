package broker

import (
	"sync"
	"sync/atomic"

	"runnel/amqp"
)

// VHost is a namespace of queues and exchanges. It is safe for concurrent use.
type VHost struct {
	broker *Broker
	name   string
	info   atomic.Pointer[VHostInfo]
	// deleted is set, under Broker.definitionsMu, from when nothing more may be declared.
	deleted atomic.Bool

	// mu guards the maps and all bindings. Changing them takes Broker.definitionsMu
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
	for exchangeName, kind := range builtInExchanges {
		x, _ := newExchange(declared{vhostName: name, name: exchangeName, durable: true}, kind, false) // the kinds are valid
		v.exchanges[exchangeName] = x
	}
	return v
}

// Name returns the virtual host's name.
func (v *VHost) Name() string { return v.name }

// Info returns what is defined about it. The tags must not be modified.
func (v *VHost) Info() VHostInfo { return *v.info.Load() }

// checkPresent refuses to add to a deleted virtual host. The caller holds definitionsMu.
func (v *VHost) checkPresent() error {
	if v.deleted.Load() {
		return noVHost(v.name)
	}
	return nil
}

func (v *VHost) findQueue(name string) *Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.queues[name]
}

// describe names a queue or an exchange in a reply text.
func (v *VHost) describe(kind, name string) string {
	return kind + " " + quoted(name) + " in vhost " + quoted(v.name)
}

func (v *VHost) notFound(kind, name string) error {
	return amqp.Errorf(amqp.NotFound, "no %s", v.describe(kind, name))
}

func (v *VHost) inequivalent(kind, name, field string, received, current amqp.Value) error {
	return refusal("inequivalent arg '%s' for %s: received %s but current is %s", field, v.describe(kind, name), received, current)
}

// checkSame refuses a declare whose flags are not those of what exists.
func (v *VHost) checkSame(kind string, current *declared, durable, autoDelete bool) error {
	switch {
	case durable != current.durable:
		return v.inequivalent(kind, current.name, "durable", amqp.Bool(durable), amqp.Bool(current.durable))
	case autoDelete != current.autoDelete:
		return v.inequivalent(kind, current.name, "auto_delete", amqp.Bool(autoDelete), amqp.Bool(current.autoDelete))
	}
	return nil
}
