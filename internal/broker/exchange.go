package broker

import (
	"cmp"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/access"
)

const (
	kindDirect  = "direct"
	kindFanout  = "fanout"
	kindTopic   = "topic"
	kindHeaders = "headers"

	argAlternate = "alternate-exchange"
)

// builtInExchanges are in every virtual host. The one with no name routes to
// the queue that the routing key names.
var builtInExchanges = map[string]string{
	"": kindDirect, "amq.direct": kindDirect, "amq.fanout": kindFanout, "amq.topic": kindTopic,
	"amq.headers": kindHeaders, "amq.match": kindHeaders,
}

// exchange routes messages by its bindings.
type exchange struct {
	declared
	kind     string
	internal bool
	// alternate gets the messages that no binding matches.
	alternate optionalName

	// VHost.mu guards these. The table holds the outgoing bindings again, for routing.
	outgoing, incoming bindingSet
	table              routingTable
}

func newExchange(d declared, kind string, internal bool) (*exchange, error) {
	x := &exchange{declared: d, kind: kind, internal: internal}
	switch kind {
	case kindDirect:
		x.table = make(directTable)
	case kindFanout:
		x.table = new(fanoutTable)
	case kindTopic:
		x.table = new(topicNode)
	case kindHeaders:
		x.table = make(headersTable)
	default:
		return nil, refusal("unknown exchange type %s; it must be direct, fanout, topic or headers", quoted(kind))
	}
	p := settingsParser{arguments: d.arguments, err: checkArgumentsSize(d.arguments)}
	x.alternate = p.name(argAlternate)
	return x, p.err
}

var errDefaultExchange = amqp.Errorf(amqp.AccessRefused, "operation not permitted on the default exchange")

// DeclareExchange makes an exchange, or checks that the one of that name is as described.
func (s *Session) DeclareExchange(declare *amqp.ExchangeDeclare) error {
	v := s.vhost
	if declare.Exchange == "" {
		return errDefaultExchange
	}
	v.mu.RLock()
	x := v.exchanges[declare.Exchange]
	v.mu.RUnlock()
	if declare.Passive {
		if x == nil {
			return v.notFound("exchange", declare.Exchange)
		}
		return nil
	}
	if err := s.permitExchange(access.Configure, declare.Exchange); err != nil {
		return err
	}
	d := declared{vhostName: v.name, name: declare.Exchange, durable: declare.Durable, autoDelete: declare.AutoDelete, arguments: slices.Clone(declare.Arguments)}
	wanted, err := newExchange(d, declare.Type, declare.Internal)
	if err == nil && x == nil && wanted.alternate.given {
		err = cmp.Or(s.permitExchange(access.Read, wanted.name), s.permitExchange(access.Write, wanted.alternate.name))
	}
	if err == nil && x == nil {
		x, err = v.createExchange(wanted)
	}
	switch {
	case err != nil:
		return err
	case x.kind != wanted.kind:
		return v.inequivalent("exchange", x.name, "type", amqp.String(wanted.kind), amqp.String(x.kind))
	case x.internal != wanted.internal:
		return v.inequivalent("exchange", x.name, "internal", amqp.Bool(wanted.internal), amqp.Bool(x.internal))
	case x.alternate != wanted.alternate:
		return v.inequivalent("exchange", x.name, argAlternate, lookup(d.arguments, argAlternate).value, lookup(x.arguments, argAlternate).value)
	}
	return v.checkSame("exchange", &x.declared, d.durable, d.autoDelete)
}

// createExchange adds x, unless another client has just made one of that name.
func (v *VHost) createExchange(x *exchange) (*exchange, error) {
	b := v.broker
	if strings.HasPrefix(x.name, reservedPrefix) {
		return nil, reserved("exchange", x.name)
	}
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if err := v.checkPresent(); err != nil {
		return nil, err
	}
	if existing := v.exchanges[x.name]; existing != nil {
		return existing, nil
	}
	if limit := b.config.Limits.MaxExchanges; b.exchangeCount >= limit {
		return nil, refusal("cannot declare exchange %s: the broker has %d exchanges (limits.max_exchanges)", quoted(x.name), limit)
	}
	var err error
	if x.id, err = b.newID(x.durable); err == nil && x.stored() {
		err = b.definitions.Put(x.keyWith(exchangePrefix), x.encode())
	}
	if err != nil {
		return nil, b.storageError("declare an exchange", err)
	}
	v.addExchange(x)
	return x, nil
}

// addExchange makes an exchange known. The caller holds definitionsMu, or is alone.
func (v *VHost) addExchange(x *exchange) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.exchanges[x.name] = x
	v.broker.exchangeCount++
}

// DeleteExchange removes an exchange and its bindings. Deleting one that is not there succeeds.
func (s *Session) DeleteExchange(name string, ifUnused bool) error {
	v := s.vhost
	if name == "" {
		return errDefaultExchange
	}
	if strings.HasPrefix(name, reservedPrefix) {
		return amqp.Errorf(amqp.AccessRefused, "deletion of system %s not allowed", v.describe("exchange", name))
	}
	if err := s.permitExchange(access.Configure, name); err != nil {
		return err
	}
	v.broker.definitionsMu.Lock()
	defer v.broker.definitionsMu.Unlock()
	x := v.exchanges[name]
	if x == nil {
		return nil
	}
	if ifUnused && len(x.outgoing) > 0 {
		return refusal("%s in use", v.describe("exchange", name))
	}
	return v.removeExchange(x)
}

// removeExchange deletes x, if it is still there. The caller holds definitionsMu.
func (v *VHost) removeExchange(x *exchange) error {
	b := v.broker
	if v.exchanges[x.name] != x {
		return nil
	}
	if x.stored() {
		if err := b.definitions.Delete(x.keyWith(exchangePrefix)); err != nil {
			return b.storageError("delete an exchange", err)
		}
	}
	v.mu.Lock()
	delete(v.exchanges, x.name)
	v.mu.Unlock()
	b.exchangeCount--
	v.dropBindings(x.outgoing)
	v.dropBindings(x.incoming)
	return nil
}
