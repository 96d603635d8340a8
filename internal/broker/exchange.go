package broker

import (
	"cmp"
	"strings"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/broker/access"
	"runnel/internal/broker/dedup"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/route"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
)

// exchange routes messages by its bindings.
type exchange struct {
	schema.Exchange
	// delayedQueue is the name of its hidden queue, and seen its cache, if it has them.
	delayedQueue string
	seen         *dedup.Cache
	// settings is replaced under catalog.mu.
	settings atomic.Pointer[settings.Exchange]

	// VHost.mu guards these. The table holds the outgoing bindings again, for routing.
	outgoing, incoming bindingSet
	table              route.Table[destination]
	// mqtt is set on amq.topic once the virtual host has been used over MQTT.
	mqtt    *mqttRoute
	deleted bool
}

// newExchange takes an operator's changes that are valid. The caller holds catalog.mu, or is alone.
func (b *Broker) newExchange(d *schema.Exchange, changes amqp.Table) *exchange {
	x := &exchange{Exchange: *d, table: newTable(d), seen: dedup.New(d.Dedup, b.shared.Config.Limits.CacheBytes())}
	x.resolve(b.Policies(), changes)
	return x
}

func newTable(d *schema.Exchange) route.Table[destination] {
	table, _ := route.NewTable[destination](d.Routing) // the type is valid
	return table
}

func (x *exchange) cost() int64 { return x.Cost(x.seen.Bytes()) }

// resolve takes an operator's changes that are valid. The caller holds catalog.mu, or is alone.
func (x *exchange) resolve(policies *policy.Set, changes amqp.Table) {
	resolved, _ := settings.ResolveExchange(x.Arguments, changes, policies.ForExchange(x.VHost, x.Name))
	x.settings.Store(resolved)
}

// CheckExchange is a declare that makes nothing, and needs no permission.
func (s *Session) CheckExchange(name string) error {
	switch {
	case name == "":
		return schema.ErrDefaultExchange
	case s.vhost.findExchange(name) == nil:
		return s.vhost.notFound("exchange", name)
	}
	return nil
}

// DeclareExchange makes an exchange, or checks that the one of that name is as described.
func (s *Session) DeclareExchange(spec *schema.ExchangeSpec) error {
	v := s.vhost
	if spec.Name == "" {
		return schema.ErrDefaultExchange
	}
	if err := s.permitExchange(access.Configure, spec.Name); err != nil {
		return err
	}
	wanted, err := spec.Parse(v.name)
	if err != nil {
		return err
	}
	x := v.findExchange(spec.Name)
	if x == nil {
		if err := cmp.Or(s.permitAlternate(wanted), schema.CheckNotReserved("exchange", spec.Name)); err != nil {
			return err
		}
		if x, err = v.createExchange(wanted); err != nil {
			return err
		}
	}
	return x.Difference(x.settings.Load(), wanted).Err(v.describe("exchange", x.Name))
}

// createExchange adds one, unless another client has just made one of that name.
func (v *VHost) createExchange(x *schema.Exchange) (*exchange, error) {
	b := v.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if err := v.checkPresent(); err != nil {
		return nil, err
	}
	if existing := v.exchanges[x.Name]; existing != nil {
		return existing, nil
	}
	if err := b.rules().AdmitExchange(x); err != nil {
		return nil, err
	}
	var err error
	x.ID, err = b.catalog.newID(x.Durable)
	if err == nil && x.Stored() {
		err = b.catalog.put(x.Key(), x.Encode(nil))
	}
	if err != nil {
		return nil, b.shared.StorageError("declare an exchange", err)
	}
	return v.addExchange(x, nil), nil
}

// addExchange makes an exchange known. The caller holds catalog.mu, or is alone.
func (v *VHost) addExchange(d *schema.Exchange, changes amqp.Table) *exchange {
	x := v.broker.newExchange(d, changes)
	v.addDelayedQueue(x)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.exchanges[x.Name] = x
	v.broker.catalog.exchanges++
	v.broker.vhosts.bytes += x.cost()
	return x
}

// DeleteExchange removes an exchange and its bindings. Deleting one that is not there succeeds.
func (s *Session) DeleteExchange(name string, ifUnused bool) error {
	v := s.vhost
	if name == "" {
		return schema.ErrDefaultExchange
	}
	if strings.HasPrefix(name, schema.ReservedPrefix) {
		return errs.Forbidden.Errorf("deletion of system %s not allowed", v.describe("exchange", name))
	}
	if err := s.permitExchange(access.Configure, name); err != nil {
		return err
	}
	v.broker.catalog.mu.Lock()
	defer v.broker.catalog.mu.Unlock()
	x := v.exchanges[name]
	if x == nil {
		return nil
	}
	if ifUnused && len(x.outgoing) > 0 {
		return errs.Invalid.Errorf("%s in use", v.describe("exchange", name))
	}
	return v.removeExchange(x)
}

// removeExchange deletes x, if it is still there. The caller holds catalog.mu.
func (v *VHost) removeExchange(x *exchange) error {
	b := v.broker
	if v.exchanges[x.Name] != x {
		return nil
	}
	if x.Stored() {
		if err := b.catalog.store.Delete(x.Key()); err != nil {
			return b.shared.StorageError("delete an exchange", err)
		}
	}
	v.mu.Lock()
	delete(v.exchanges, x.Name)
	x.deleted = true
	v.mu.Unlock()
	b.catalog.exchanges--
	b.vhosts.bytes -= x.cost()
	v.dropDelayedQueue(x)
	v.dropBindings(x.outgoing)
	v.dropBindings(x.incoming)
	return nil
}
