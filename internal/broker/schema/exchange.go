package schema

import (
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/settings"
)

// TopicType is the only type of exchange that topic permissions apply to.
const TopicType = "topic"

// builtInExchanges are in every virtual host. The one with no name routes to
// the queue that the routing key names.
var builtInExchanges = map[string]string{
	"": "direct", "amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": TopicType,
	"amq.headers": "headers", "amq.match": "headers",
}

// BuiltInExchanges returns those of a virtual host. They have no ID.
func BuiltInExchanges(vhost string) (all []*Exchange) {
	for name, typeName := range builtInExchanges {
		x, _ := newExchange(Declared{VHost: vhost, Name: name, Durable: true}, typeName, false) // the types are valid
		all = append(all, x)
	}
	return all
}

// ErrDefaultExchange refuses a change to the exchange with no name.
var ErrDefaultExchange = errs.Forbidden.Errorf("operation not permitted on the default exchange")

// ExchangeSpec describes an exchange.
type ExchangeSpec struct {
	Name string
	// Type is one of [ExchangeTypes].
	Type                          string
	Durable, AutoDelete, Internal bool
	// Arguments are stored as they are, and copied.
	Arguments amqp.Table
}

// Parse checks all that does not depend on what exists, or on who asks.
func (spec *ExchangeSpec) Parse(vhost string) (*Exchange, error) {
	d := Declared{VHost: vhost, Name: spec.Name, Durable: spec.Durable, AutoDelete: spec.AutoDelete, Arguments: slices.Clone(spec.Arguments)}
	x, err := newExchange(d, spec.Type, spec.Internal)
	if err != nil {
		return nil, err
	}
	return x, x.unusable
}

// Exchange is what was declared about an exchange.
type Exchange struct {
	Declared
	Type string
	Kind
	Internal bool
}

func newExchange(d Declared, typeName string, internal bool) (*Exchange, error) {
	kind, err := parseExchangeKind(typeName, d.Arguments)
	if err != nil {
		return nil, err
	}
	_, err = settings.ResolveExchange(d.Arguments, nil, settings.Policies{})
	return &Exchange{Declared: d, Type: typeName, Kind: kind, Internal: internal}, err
}

// OwnSettings returns what its arguments alone mean.
func (x *Exchange) OwnSettings() *settings.Exchange {
	own, _ := settings.ResolveExchange(x.Arguments, nil, settings.Policies{}) // they are valid
	return own
}

// IdleExchangeArguments names the arguments of a valid exchange that change nothing here.
func IdleExchangeArguments(spec *ExchangeSpec) []string {
	kind, _ := parseExchangeKind(spec.Type, spec.Arguments) // it is valid
	return args.NamesBesides(spec.Arguments, append(kind.usedArguments(), settings.ArgAlternate, settings.LavinAlternate)...)
}

// Difference is for the exchange with those settings. What an operator has changed is no longer the clients' to say.
func (x *Exchange) Difference(resolved *settings.Exchange, wanted *Exchange) Difference {
	switch kind := x.kindDifference(wanted); {
	case kind.Field != "":
		return kind
	case x.Internal != wanted.Internal:
		return flagDifference("internal", wanted.Internal, x.Internal)
	case len(resolved.Changes) == 0 && resolved.OwnAlternate != wanted.OwnSettings().OwnAlternate:
		return Difference{settings.ArgAlternate, wanted.OwnSettings().OwnAlternate.Value(), resolved.OwnAlternate.Value()}
	}
	return x.difference(&wanted.Declared)
}

// Weakness names a setting by which x drops or admits more than wanted would, or "".
func (x *Exchange) Weakness(resolved *settings.Exchange, wanted *Exchange) string {
	alternate := wanted.OwnSettings().OwnAlternate
	switch {
	case x.Routing != wanted.Routing || x.Delays != wanted.Delays:
		return x.kindDifference(wanted).Field
	case wanted.Internal && !x.Internal:
		return "internal"
	case alternate.Given && resolved.OwnAlternate != alternate:
		return settings.ArgAlternate
	}
	return x.weakerFlag(&wanted.Declared)
}

// DelayedQueuePrefix and the exchange's name make the queue's, as in LavinMQ.
const DelayedQueuePrefix = ReservedPrefix + "delayed-"

// DelayedQueue returns the definition of the queue in which a delayed exchange keeps its messages.
func (x *Exchange) DelayedQueue() *Queue {
	return &Queue{Declared: Declared{ID: x.ID, VHost: x.VHost, Name: DelayedQueuePrefix + x.Name, Durable: x.Durable}, Delays: true}
}

// DelayedExchangeName is for the definition of such a queue.
func (d *Queue) DelayedExchangeName() string { return d.Name[len(DelayedQueuePrefix):] }
