package broker

import (
	"cmp"
	"maps"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/access"
)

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

// bindings returns the set of those that lead here.
func (d destination) bindings() *bindingSet {
	if d.queue != nil {
		return &d.queue.bindings
	}
	return &d.exchange.incoming
}

// binding is a value: two binds with the same fields make one binding.
type binding struct {
	source      *exchange
	destination destination
	routingKey  string
	// arguments is a table with its entries sorted.
	arguments string
}

type bindingSet map[binding]struct{}

func (s *bindingSet) add(b *binding) {
	if *s == nil {
		*s = make(bindingSet)
	}
	(*s)[*b] = struct{}{}
}

func (b *binding) stored() bool {
	return b.source.stored() && b.destination.declared().stored()
}

// Binding describes a binding by its names.
type Binding struct {
	Source, Destination string
	// ToExchange says that Destination is an exchange and not a queue.
	ToExchange bool
	RoutingKey string
	Arguments  amqp.Table
}

// Bind adds a binding, if it is not there. One between durable ends is durable when Bind returns.
func (s *Session) Bind(named *Binding) error {
	v, broker := s.vhost, s.vhost.broker
	broker.definitionsMu.Lock()
	defer broker.definitionsMu.Unlock()
	b, missing, err := s.resolve(named)
	if b == nil {
		return cmp.Or(err, missing)
	}
	if _, exists := b.source.outgoing[*b]; exists {
		return nil
	}
	if b.source.kind == kindHeaders {
		if _, err := parseHeadersRule(b); err != nil {
			return err
		}
	}
	if limit := broker.config.Limits.MaxBindings; broker.bindingCount >= limit {
		return refusal("cannot bind: the broker has %d bindings (limits.max_bindings)", limit)
	}
	if b.stored() {
		if err = broker.repair(); err == nil {
			err = broker.definitions.Put(b.encode())
		}
		if err != nil {
			return broker.storageError("bind", err)
		}
	}
	v.addBinding(b)
	return nil
}

// Unbind removes a binding. As in RabbitMQ, it succeeds if that or either end is not there.
func (s *Session) Unbind(named *Binding) error {
	v, broker := s.vhost, s.vhost.broker
	broker.definitionsMu.Lock()
	defer broker.definitionsMu.Unlock()
	b, _, err := s.resolve(named)
	if b == nil {
		return err
	}
	if _, exists := b.source.outgoing[*b]; !exists {
		return nil
	}
	if b.stored() {
		key, _ := b.encode()
		if err := broker.definitions.Delete(key); err != nil {
			return broker.storageError("unbind", err)
		}
	}
	v.dropBindings(bindingSet{*b: {}})
	return nil
}

// resolve finds a binding's ends, or says which is missing. The caller holds definitionsMu.
func (s *Session) resolve(named *Binding) (b *binding, missing, err error) {
	v := s.vhost
	if named.Source == "" || named.ToExchange && named.Destination == "" {
		return nil, nil, errDefaultExchange
	}
	permitDestination := s.permitQueue
	if named.ToExchange {
		permitDestination = s.permitExchange
	}
	if err := cmp.Or(permitDestination(access.Write, named.Destination), s.permitExchange(access.Read, named.Source)); err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(v.checkPresent(), checkArgumentsSize(named.Arguments)); err != nil {
		return nil, nil, err
	}
	b = &binding{source: v.exchanges[named.Source], routingKey: named.RoutingKey, arguments: string(sortedTable(named.Arguments))}
	if b.source == nil {
		return nil, v.notFound("exchange", named.Source), nil
	}
	if err := s.permitTopic(access.Read, b.source, []byte(named.RoutingKey)); err != nil {
		return nil, nil, err
	}
	if named.ToExchange {
		if b.destination.exchange = v.exchanges[named.Destination]; b.destination.exchange == nil {
			return nil, v.notFound("exchange", named.Destination), nil
		}
		return b, nil, nil
	}
	if b.destination.queue = v.queues[named.Destination]; b.destination.queue == nil {
		return nil, v.notFound("queue", named.Destination), nil
	}
	if err := s.checkAccess(b.destination.queue); err != nil {
		return nil, nil, err
	}
	return b, nil, nil
}

// sortedTable makes tables with the same entries equal, since clients send maps in any order.
func sortedTable(table amqp.Table) amqp.Table {
	var entries []argument
	for name, value := range table.All() {
		entries = append(entries, argument{string(name), value})
	}
	slices.SortStableFunc(entries, func(a, b argument) int { return cmp.Compare(a.name, b.name) })
	var sorted amqp.Table
	for _, entry := range entries {
		if nested, ok := entry.value.Table(); ok {
			entry.value = amqp.TableValue(sortedTable(nested))
		}
		sorted = sorted.With(entry.name, entry.value)
	}
	return sorted
}

// addBinding puts a binding to work. The caller holds definitionsMu, or is alone.
func (v *VHost) addBinding(b *binding) {
	v.mu.Lock()
	defer v.mu.Unlock()
	b.source.outgoing.add(b)
	b.destination.bindings().add(b)
	b.source.table.add(b)
	v.broker.bindingCount++
}

// dropBindings removes bindings that are already dead on disk, and then the
// auto-delete exchanges that are left with none. The caller holds definitionsMu.
func (v *VHost) dropBindings(set bindingSet) {
	dropped := slices.Collect(maps.Keys(set))
	v.mu.Lock()
	for i := range dropped {
		b := &dropped[i]
		delete(b.source.outgoing, *b)
		delete(*b.destination.bindings(), *b)
		if v.exchanges[b.source.name] == b.source { // a deleted exchange's table goes as a whole
			b.source.table.remove(b)
		}
	}
	v.mu.Unlock()
	v.broker.bindingCount -= len(dropped)
	for i := range dropped {
		b := &dropped[i]
		if b.stored() {
			key, _ := b.encode()
			v.broker.definitions.Forget(key)
		}
		if b.source.autoDelete && len(b.source.outgoing) == 0 {
			_ = v.removeExchange(b.source) // it has logged why it stays
		}
	}
}

// restoreBinding puts a stored binding to work, and reports whether both its ends still exist.
func (v *VHost) restoreBinding(stored *storedBinding) bool {
	named := Binding{stored.source, stored.destination, stored.toExchange, stored.routingKey, stored.arguments}
	b, _, _ := v.NewSession().resolve(&named)
	if b == nil || int64(b.source.id) != stored.sourceID || int64(b.destination.declared().id) != stored.destinationID {
		return false
	}
	v.addBinding(b)
	return true
}
