package broker

import (
	"cmp"
	"maps"
	"slices"

	"runnel/amqp"
)

// ExchangeInfo describes an exchange. Its Arguments must not be modified.
type ExchangeInfo struct {
	Name, Type                    string
	Durable, AutoDelete, Internal bool
	// BuiltIn says that every virtual host has it.
	BuiltIn   bool
	Arguments amqp.Table
}

func (x *exchange) info() ExchangeInfo {
	return ExchangeInfo{x.name, x.kind, x.durable, x.autoDelete, x.internal, x.id == 0, x.arguments}
}

// Exchange describes the exchange of that name.
func (v *VHost) Exchange(name string) (ExchangeInfo, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if x := v.exchanges[name]; x != nil {
		return x.info(), true
	}
	return ExchangeInfo{}, false
}

// Exchanges describes all exchanges, by name.
func (v *VHost) Exchanges() []ExchangeInfo {
	v.mu.RLock()
	all := make([]ExchangeInfo, 0, len(v.exchanges))
	for _, x := range v.exchanges {
		all = append(all, x.info())
	}
	v.mu.RUnlock()
	slices.SortFunc(all, func(a, b ExchangeInfo) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Bindings describes all bindings but the default exchange's, by source,
// destination and routing key. Their arguments are sorted by name.
func (v *VHost) Bindings() []Binding {
	var all []Binding
	v.mu.RLock()
	for _, x := range v.exchanges {
		for b := range x.outgoing {
			all = append(all, Binding{x.name, b.destination.declared().name, b.destination.exchange != nil, b.routingKey, amqp.Table(b.arguments)})
		}
	}
	v.mu.RUnlock()
	slices.SortFunc(all, func(a, b Binding) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Destination, b.Destination),
			cmp.Compare(a.RoutingKey, b.RoutingKey), slices.Compare(a.Arguments, b.Arguments))
	})
	return all
}

// QueueNames returns the names of all queues, in order.
func (v *VHost) QueueNames() []string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Sorted(maps.Keys(v.queues))
}
