package broker

import (
	"cmp"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
	"runnel/internal/order"
)

// ExchangeInfo describes an exchange. Its Arguments must not be modified.
type ExchangeInfo struct {
	Name, Type                    string
	Durable, AutoDelete, Internal bool
	// BuiltIn says that every virtual host has it.
	BuiltIn   bool
	Arguments amqp.Table
	Policies  settings.Policies
	// Delays says that it is a delayed exchange. Delayed counts the messages that it
	// holds, and DelayedHeld is why some that are due cannot leave, or "".
	Delays      bool
	Delayed     int64
	DelayedHeld string
}

func (x *exchange) info() ExchangeInfo {
	resolved := x.settings.Load()
	return ExchangeInfo{
		Name: x.Name, Type: x.Type, Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal,
		BuiltIn: x.ID == 0, Arguments: resolved.Arguments, Policies: resolved.Policies, Delays: x.Delays,
	}
}

// Exchange describes the exchange of that name.
func (v *VHost) Exchange(name string) (ExchangeInfo, bool) {
	x := v.findExchange(name)
	if x == nil {
		return ExchangeInfo{}, false
	}
	info := x.info()
	v.addDelayed(&info)
	return info, true
}

// Exchanges describes all exchanges, by name.
func (v *VHost) Exchanges() []ExchangeInfo {
	v.mu.RLock()
	all := make([]ExchangeInfo, 0, len(v.exchanges))
	for _, x := range v.exchanges {
		all = append(all, x.info())
	}
	v.mu.RUnlock()
	for i := range all {
		v.addDelayed(&all[i])
	}
	order.Sort(all, func(a, b ExchangeInfo) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Bindings describes all bindings but the default exchange's, by source,
// destination and routing key. Their arguments are sorted by name.
func (v *VHost) Bindings() []schema.Binding {
	var all []schema.Binding
	v.mu.RLock()
	for _, x := range v.exchanges {
		all = x.outgoing.appendTo(all)
	}
	v.mu.RUnlock()
	return sortBindings(all)
}

// ExchangeBindings is Bindings for those that lead from an exchange or to it.
func (v *VHost) ExchangeBindings(name string) []schema.Binding {
	var all []schema.Binding
	v.mu.RLock()
	if x := v.exchanges[name]; x != nil {
		all = x.outgoing.appendTo(slices.DeleteFunc(x.incoming.appendTo(nil), func(b schema.Binding) bool { return b.Source == name }))
	}
	v.mu.RUnlock()
	return sortBindings(all)
}

// Bindings is [VHost.Bindings] for those that lead to the queue.
func (q *Queue) Bindings() []schema.Binding {
	q.vhost.mu.RLock()
	all := q.bindings.appendTo(nil)
	q.vhost.mu.RUnlock()
	return sortBindings(all)
}

func (s *bindingSet) appendTo(all []schema.Binding) []schema.Binding {
	for b := range *s {
		all = append(all, schema.Binding{
			Source: b.source.Name, Destination: b.Destination.declared().Name, ToExchange: b.Destination.exchange != nil,
			RoutingKey: b.Key, Arguments: amqp.Table(b.Arguments),
		})
	}
	return all
}

func sortBindings(all []schema.Binding) []schema.Binding {
	order.Sort(all, func(a, b schema.Binding) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Destination, b.Destination),
			cmp.Compare(a.RoutingKey, b.RoutingKey), slices.Compare(a.Arguments, b.Arguments))
	})
	return all
}

// CountBindings returns how many lead from an exchange.
func (v *VHost) CountBindings(name string) int {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if x := v.exchanges[name]; x != nil {
		return len(x.outgoing)
	}
	return 0
}

// QueueNames returns the names of all queues, in order.
func (v *VHost) QueueNames() []string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.DeleteFunc(order.Keys(v.queues), func(name string) bool { return v.queues[name].internal })
}

// Inspect returns a queue for an operator, even one that is exclusive or could not be opened.
func (v *VHost) Inspect(name string) (*Queue, error) {
	if q := v.findQueue(name); q != nil {
		return q, nil
	}
	return nil, v.notFound("queue", name)
}

// Queues describes the queues and streams of all virtual hosts, ordered by host and name.
func (b *Broker) Queues() []queue.Info {
	queues := b.sortedQueues()
	infos := make([]queue.Info, len(queues))
	for i, q := range queues {
		infos[i] = q.Info()
	}
	return infos
}

func (b *Broker) sortedQueues() []*Queue {
	queues := b.listedQueues()
	slices.SortFunc(queues, func(a, b *Queue) int {
		return cmp.Or(strings.Compare(a.def.VHost, b.def.VHost), strings.Compare(a.def.Name, b.def.Name))
	})
	return queues
}

// Consumers describes the consumers of all queues, ordered by virtual host, queue and tag.
func (b *Broker) Consumers() []queue.ConsumerInfo {
	var infos []queue.ConsumerInfo
	for _, q := range b.sortedQueues() {
		infos = append(infos, q.Consumers()...)
	}
	return infos
}

// Bookmarks describes the bookmarks of all streams, ordered by virtual host, stream and name.
func (b *Broker) Bookmarks() []queue.BookmarkInfo {
	var infos []queue.BookmarkInfo
	for _, q := range b.sortedQueues() {
		infos = append(infos, q.Bookmarks()...)
	}
	return infos
}
