package broker

import (
	"cmp"
	"maps"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/route"
)

// Binding describes a binding by its names.
type Binding struct {
	Source, Destination string
	// ToExchange says that Destination is an exchange and not a queue.
	ToExchange bool
	RoutingKey string
	Arguments  amqp.Table
}

// destination is where a binding leads: one of the two is set.
type destination struct {
	queue    *Queue
	exchange *exchange
}

func (d destination) declared() *declared {
	if d.queue != nil {
		return &d.queue.declared
	}
	return &d.exchange.declared
}

// String is what a consistent-hash exchange goes by, and so must never change.
func (d destination) String() string {
	if d.queue != nil {
		return "queue " + d.queue.name
	}
	return "exchange " + d.exchange.name
}

// bindings returns the set of those that lead here.
func (d destination) bindings() *bindingSet {
	if d.queue != nil {
		return &d.queue.bindings
	}
	return &d.exchange.incoming
}

// binding is a value: two binds with the same fields make one binding.
type binding struct {
	source *exchange
	route.Binding[destination]
}

type bindingSet map[binding]struct{}

func (s *bindingSet) add(b *binding) {
	if *s == nil {
		*s = make(bindingSet)
	}
	(*s)[*b] = struct{}{}
}

func (b *binding) stored() bool {
	return b.source.stored() && b.Destination.declared().stored()
}

// Bind adds a binding, if it is not there. One between durable ends is durable when Bind returns.
func (s *Session) Bind(named *Binding) error {
	v, b := s.vhost, s.vhost.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	bound, err := b.rules().findBinding(v, named)
	if err := cmp.Or(s.permitBinding(named), err); err != nil {
		return err
	}
	if exists, err := b.rules().admitBinding(bound); exists || err != nil {
		return err
	}
	if bound.stored() {
		if err := b.catalog.put(bound.encode()); err != nil {
			return b.shared.StorageError("bind", err)
		}
	}
	v.addBinding(bound)
	return nil
}

// Unbind removes a binding. As in RabbitMQ, it succeeds if that or either end is not there.
func (s *Session) Unbind(named *Binding) error {
	v, b := s.vhost, s.vhost.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if err := s.permitBinding(named); err != nil {
		return err
	}
	bound, err := b.rules().findBinding(v, named)
	if errs.Is(err, errs.NotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	if _, exists := bound.source.outgoing[*bound]; !exists {
		return nil
	}
	if bound.stored() {
		key, _ := bound.encode()
		if err := b.catalog.store.Delete(key); err != nil {
			return b.shared.StorageError("unbind", err)
		}
	}
	v.dropBindings(bindingSet{*bound: {}})
	return nil
}

// touchesDefault reports whether one of its ends is the default exchange.
func (b *Binding) touchesDefault() bool { return b.Source == "" || b.ToExchange && b.Destination == "" }

// addBinding puts a binding to work. The caller holds catalog.mu, or is alone.
func (v *VHost) addBinding(b *binding) {
	v.mu.Lock()
	defer v.mu.Unlock()
	b.source.outgoing.add(b)
	b.Destination.bindings().add(b)
	b.source.table.Add(b.Binding)
	v.broker.catalog.bindings++
	v.broker.vhosts.bytes += b.cost()
}

// dropBindings removes bindings that are already dead on disk, and then the
// auto-delete exchanges that are left with none. The caller holds catalog.mu.
func (v *VHost) dropBindings(set bindingSet) {
	dropped := slices.Collect(maps.Keys(set))
	v.mu.Lock()
	for i := range dropped {
		b := &dropped[i]
		delete(b.source.outgoing, *b)
		delete(*b.Destination.bindings(), *b)
		if v.exchanges[b.source.name] == b.source { // a deleted exchange's table goes as a whole
			b.source.table.Remove(b.Binding)
		}
	}
	v.mu.Unlock()
	v.broker.catalog.bindings -= len(dropped)
	for i := range dropped {
		b := &dropped[i]
		v.broker.vhosts.bytes -= b.cost()
		if b.stored() {
			key, _ := b.encode()
			v.broker.catalog.store.Forget(key)
		}
		if b.source.autoDelete && len(b.source.outgoing) == 0 {
			_ = v.removeExchange(b.source) // it has logged why it stays
		}
	}
}
