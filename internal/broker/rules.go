package broker

import (
	"runnel/internal/broker/plan"
	"runnel/internal/broker/route"
	"runnel/internal/broker/schema"
)

// rules returns those for a lone change. Their user holds catalog.mu, or is alone.
func (b *Broker) rules() *plan.Rules {
	return plan.NewRules(catalogView{&b.catalog, &b.vhosts}, b.access, &b.shared.Config.Limits)
}

// catalogView is the [plan.Catalog] of a broker.
type catalogView struct {
	catalog *catalog
	vhosts  *vhostSet
}

func (c catalogView) VHost(name string) (schema.VHost, bool) {
	if v := c.vhosts.byName[name]; v != nil && !v.deleted.Load() {
		return v.Info(), true
	}
	return schema.VHost{}, false
}

func (c catalogView) Exchange(vhost, name string) plan.Exchange {
	if v := c.vhosts.byName[vhost]; v != nil {
		if x := v.exchanges[name]; x != nil {
			return plan.Exchange{Exchange: &x.Exchange, Settings: x.settings.Load()}
		}
	}
	return plan.Exchange{}
}

func (c catalogView) Queue(vhost, name string) plan.Queue {
	if v := c.vhosts.byName[vhost]; v != nil {
		if q := v.queues[name]; q != nil && !q.internal {
			return plan.Queue{Queue: q.def, Settings: q.Settings(), Exclusive: q.owner != nil}
		}
	}
	return plan.Queue{}
}

func (c catalogView) CheckBinding(b schema.Bound) (exists bool, err error) {
	if v := c.vhosts.byName[b.Source.VHost]; v != nil && v.bindingFor(b).exists() {
		return true, nil
	}
	return false, newTable(b.Source).Check(route.Binding[destination]{Key: b.RoutingKey, Arguments: b.Arguments})
}

func (c catalogView) Usage() plan.Usage {
	return plan.Usage{
		VHosts: len(c.vhosts.byName), Queues: c.catalog.queues, Exchanges: c.catalog.exchanges,
		Bindings: c.catalog.bindings, Bytes: c.vhosts.bytes,
	}
}
