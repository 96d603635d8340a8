package broker

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/broker/access"
	"runnel/internal/broker/args"
	"runnel/internal/broker/dedup"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/route"
	"runnel/internal/broker/settings"
)

const (
	argAlternate = settings.ArgAlternate
	// topicType is the only type of exchange that topic permissions apply to.
	topicType = "topic"
)

// builtInExchanges are in every virtual host. The one with no name routes to
// the queue that the routing key names.
var builtInExchanges = map[string]string{
	"": "direct", "amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": topicType,
	"amq.headers": "headers", "amq.match": "headers",
}

var errDefaultExchange = errs.Forbidden.Errorf("operation not permitted on the default exchange")

// ExchangeSpec describes an exchange.
type ExchangeSpec struct {
	Name string
	// Type is one of [ExchangeTypes].
	Type                          string
	Durable, AutoDelete, Internal bool
	// Arguments are stored as they are, and copied.
	Arguments amqp.Table
}

// parse checks all that does not depend on what exists, or on who asks.
func (spec *ExchangeSpec) parse(vhost string) (*exchange, error) {
	d := declared{vhostName: vhost, name: spec.Name, durable: spec.Durable, autoDelete: spec.AutoDelete, arguments: slices.Clone(spec.Arguments)}
	x, err := newExchange(d, spec.Type, spec.Internal)
	if err != nil {
		return nil, err
	}
	return x, x.unusable
}

// exchange routes messages by its bindings.
type exchange struct {
	declared
	typeName string
	exchangeKind
	// delayedQueue is the name of its hidden queue, and seen its cache, if it has them.
	delayedQueue string
	seen         *dedup.Cache
	internal     bool
	// settings is replaced under catalog.mu.
	settings atomic.Pointer[settings.Exchange]

	// VHost.mu guards these. The table holds the outgoing bindings again, for routing.
	outgoing, incoming bindingSet
	table              route.Table[destination]
	// mqtt is set on amq.topic once the virtual host has been used over MQTT.
	mqtt    *mqttRoute
	deleted bool
}

func newExchange(d declared, typeName string, internal bool) (*exchange, error) {
	kind, err := parseExchangeKind(typeName, d.arguments)
	if err != nil {
		return nil, err
	}
	table, _ := route.NewTable[destination](kind.routing) // the type is valid
	x := &exchange{declared: d, typeName: typeName, exchangeKind: kind, internal: internal, table: table}
	resolved, err := settings.ResolveExchange(d.arguments, nil, settings.Policies{})
	x.settings.Store(resolved)
	return x, err
}

// resolve takes an operator's changes that are valid. The caller holds catalog.mu, or is alone.
func (x *exchange) resolve(policies *policy.Set, changes amqp.Table) {
	resolved, _ := settings.ResolveExchange(x.arguments, changes, policies.ForExchange(x.vhostName, x.name))
	x.settings.Store(resolved)
}

// IdleExchangeArguments names the arguments of a valid exchange that change nothing here.
func IdleExchangeArguments(spec *ExchangeSpec) []string {
	kind, _ := parseExchangeKind(spec.Type, spec.Arguments) // it is valid
	return args.NamesBesides(spec.Arguments, append(kind.usedArguments(), argAlternate, settings.LavinAlternate)...)
}

// difference is for the exchange with those settings. What an operator has changed is no longer the clients' to say.
func (x *exchange) difference(resolved *settings.Exchange, wanted *exchange) difference {
	switch kind := x.kindDifference(wanted); {
	case kind.field != "":
		return kind
	case x.internal != wanted.internal:
		return flagDifference("internal", wanted.internal, x.internal)
	case len(resolved.Changes) == 0 && resolved.OwnAlternate != wanted.settings.Load().OwnAlternate:
		return difference{argAlternate, wanted.settings.Load().OwnAlternate.Value(), resolved.OwnAlternate.Value()}
	}
	return x.declared.difference(&wanted.declared)
}

// CheckExchange is a declare that makes nothing, and needs no permission.
func (s *Session) CheckExchange(name string) error {
	switch {
	case name == "":
		return errDefaultExchange
	case s.vhost.findExchange(name) == nil:
		return s.vhost.notFound("exchange", name)
	}
	return nil
}

// DeclareExchange makes an exchange, or checks that the one of that name is as described.
func (s *Session) DeclareExchange(spec *ExchangeSpec) error {
	v := s.vhost
	if spec.Name == "" {
		return errDefaultExchange
	}
	if err := s.permitExchange(access.Configure, spec.Name); err != nil {
		return err
	}
	wanted, err := spec.parse(v.name)
	if err != nil {
		return err
	}
	x := v.findExchange(spec.Name)
	if x == nil {
		if err := cmp.Or(s.permitAlternate(wanted), checkNotReserved("exchange", spec.Name)); err != nil {
			return err
		}
		if x, err = v.createExchange(wanted); err != nil {
			return err
		}
	}
	return x.difference(x.settings.Load(), wanted).err(v.describe("exchange", x.name))
}

// createExchange adds x, unless another client has just made one of that name.
func (v *VHost) createExchange(x *exchange) (*exchange, error) {
	b := v.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if err := v.checkPresent(); err != nil {
		return nil, err
	}
	if existing := v.exchanges[x.name]; existing != nil {
		return existing, nil
	}
	if err := b.rules().admitExchange(x); err != nil {
		return nil, err
	}
	var err error
	x.id, err = b.catalog.newID(x.durable)
	if err == nil && x.stored() {
		err = b.catalog.put(x.keyWith(exchangePrefix), x.encode())
	}
	if err != nil {
		return nil, b.shared.StorageError("declare an exchange", err)
	}
	v.addExchange(x)
	return x, nil
}

// addExchange makes an exchange known. The caller holds catalog.mu, or is alone.
func (v *VHost) addExchange(x *exchange) {
	x.resolve(v.broker.Policies(), x.settings.Load().Changes)
	x.seen = dedup.New(x.dedup, v.broker.shared.Config.Limits.CacheBytes())
	v.addDelayedQueue(x)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.exchanges[x.name] = x
	v.broker.catalog.exchanges++
	v.broker.vhosts.bytes += x.cost()
}

// DeleteExchange removes an exchange and its bindings. Deleting one that is not there succeeds.
func (s *Session) DeleteExchange(name string, ifUnused bool) error {
	v := s.vhost
	if name == "" {
		return errDefaultExchange
	}
	if strings.HasPrefix(name, reservedPrefix) {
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
	if v.exchanges[x.name] != x {
		return nil
	}
	if x.stored() {
		if err := b.catalog.store.Delete(x.keyWith(exchangePrefix)); err != nil {
			return b.shared.StorageError("delete an exchange", err)
		}
	}
	v.mu.Lock()
	delete(v.exchanges, x.name)
	x.deleted = true
	v.mu.Unlock()
	b.catalog.exchanges--
	b.vhosts.bytes -= x.cost()
	v.dropDelayedQueue(x)
	v.dropBindings(x.outgoing)
	v.dropBindings(x.incoming)
	return nil
}
