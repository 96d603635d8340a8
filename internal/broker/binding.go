package broker

import (
	"cmp"
	"maps"
	"slices"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/route"
	"runnel/internal/broker/schema"
)

// destination is where a binding leads: one of the two is set.
type destination struct {
	queue    *Queue
	exchange *exchange
}

func (d destination) declared() *schema.Declared {
	if d.queue != nil {
		return &d.queue.def.Declared
	}
	return &d.exchange.Declared
}

// String is what a consistent-hash exchange goes by, and so must never change.
func (d destination) String() string {
	if d.queue != nil {
		return "queue " + d.queue.def.Name
	}
	return "exchange " + d.exchange.Name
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

func (b *binding) definition() schema.Bound {
	return schema.Bound{
		Source: &b.source.Exchange, Destination: b.Destination.declared(), ToExchange: b.Destination.exchange != nil,
		RoutingKey: b.Key, Arguments: b.Arguments,
	}
}

// bindingFor leaves an end nil that is not there yet. The caller holds catalog.mu, or is alone.
func (v *VHost) bindingFor(d schema.Bound) *binding {
	b := &binding{source: v.exchanges[d.Source.Name]}
	b.Key, b.Arguments = d.RoutingKey, d.Arguments
	if d.ToExchange {
		b.Destination.exchange = v.exchanges[d.Destination.Name]
	} else {
		b.Destination.queue = v.queues[d.Destination.Name]
	}
	return b
}

func (b *binding) exists() (exists bool) {
	if b.source != nil {
		_, exists = b.source.outgoing[*b]
	}
	return exists
}

// Bind adds a binding, if it is not there. One between durable ends is durable when Bind returns.
func (s *Session) Bind(named *schema.Binding) error {
	v, b := s.vhost, s.vhost.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	bound, err := b.rules().FindBinding(v.name, named)
	if err := cmp.Or(s.permitBinding(named), err); err != nil {
		return err
	}
	if exists, err := b.rules().AdmitBinding(bound); exists || err != nil {
		return err
	}
	if bound.Stored() {
		if err := b.catalog.put(bound.Encode()); err != nil {
			return b.shared.StorageError("bind", err)
		}
	}
	v.addBinding(bound)
	return nil
}

// Unbind removes a binding. As in RabbitMQ, it succeeds if that or either end is not there.
func (s *Session) Unbind(named *schema.Binding) error {
	v, b := s.vhost, s.vhost.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if err := s.permitBinding(named); err != nil {
		return err
	}
	bound, err := b.rules().FindBinding(v.name, named)
	if errs.Is(err, errs.NotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	present := v.bindingFor(bound)
	if !present.exists() {
		return nil
	}
	if bound.Stored() {
		key, _ := bound.Encode()
		if err := b.catalog.store.Delete(key); err != nil {
			return b.shared.StorageError("unbind", err)
		}
	}
	v.dropBindings(bindingSet{*present: {}})
	return nil
}

// addBinding puts a binding to work. The caller holds catalog.mu, or is alone.
func (v *VHost) addBinding(d schema.Bound) {
	b := v.bindingFor(d)
	v.mu.Lock()
	defer v.mu.Unlock()
	b.source.outgoing.add(b)
	b.Destination.bindings().add(b)
	b.source.table.Add(b.Binding)
	v.broker.catalog.bindings++
	v.broker.vhosts.bytes += d.Cost()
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
		if v.exchanges[b.source.Name] == b.source { // a deleted exchange's table goes as a whole
			b.source.table.Remove(b.Binding)
		}
	}
	v.mu.Unlock()
	v.broker.catalog.bindings -= len(dropped)
	for i := range dropped {
		b := &dropped[i]
		d := b.definition()
		v.broker.vhosts.bytes -= d.Cost()
		if d.Stored() {
			key, _ := d.Encode()
			v.broker.catalog.store.Forget(key)
		}
		if b.source.AutoDelete && len(b.source.outgoing) == 0 {
			_ = v.removeExchange(b.source) // it has logged why it stays
		}
	}
}
