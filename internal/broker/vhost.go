package broker

import (
	"sync"

	"runnel/amqp"
)

// VHost is a namespace of queues and exchanges. It is safe for concurrent use.
type VHost struct {
	broker *Broker
	name   string

	// mu guards the maps and all bindings. Changing them takes Broker.definitionsMu
	// first, so its holder may read them without mu.
	mu        sync.RWMutex
	queues    map[string]*Queue
	exchanges map[string]*exchange
}

func newVHost(b *Broker, name string) *VHost {
	v := &VHost{broker: b, name: name, queues: make(map[string]*Queue), exchanges: make(map[string]*exchange)}
	for exchangeName, kind := range builtInExchanges {
		x, _ := newExchange(declared{vhostName: name, name: exchangeName, durable: true}, kind, false) // the kinds are valid
		v.exchanges[exchangeName] = x
	}
	return v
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

// Session is one client's use of a virtual host. It is for one goroutine at a time.
type Session struct {
	vhost  *VHost
	router router
	// owned holds its exclusive queues. Broker.definitionsMu guards it.
	owned map[*Queue]struct{}
}

// NewSession starts a session, which the caller must close.
func (v *VHost) NewSession() *Session {
	return &Session{vhost: v}
}

// Close deletes the session's exclusive queues.
func (s *Session) Close() {
	b := s.vhost.broker
	b.definitionsMu.Lock()
	owned := s.owned
	s.owned = nil
	b.definitionsMu.Unlock()
	for q := range owned {
		_, _ = q.delete(conditions{}) // an exclusive queue is not stored, so nothing can fail
	}
}
