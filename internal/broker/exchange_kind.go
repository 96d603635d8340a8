package broker

import (
	"cmp"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/dedup"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/route"
)

// These types of exchange stand for one of [route.Types] and an argument. LavinMQ
// exports a delayed exchange with the name of that argument as its type.
const (
	delayedType = "x-delayed-message"
	dedupType   = "x-message-deduplication"

	argDelayed     = "x-delayed-exchange"
	argDelayedType = "x-delayed-type"
)

// ExchangeTypes returns the types that an exchange can be declared with.
func ExchangeTypes() []string { return append(route.Types(), delayedType, dedupType) }

func isExchangeType(name string) bool {
	return name == argDelayed || slices.Contains(ExchangeTypes(), name)
}

// exchangeKind is what an exchange's type and arguments make of it, however they spell that.
type exchangeKind struct {
	// routing is one of [route.Types].
	routing string
	hashOn  route.HashOn
	delays  bool
	dedup   dedup.Options
	// unusable is a fault in an argument that format 1 stored unchecked. That one has no effect.
	unusable error
}

func parseExchangeKind(typeName string, arguments amqp.Table) (k exchangeKind, _ error) {
	p := args.NewParser(arguments)
	k.routing = typeName
	switch {
	case !isExchangeType(typeName):
		return k, errs.Invalid.Errorf("unknown exchange type %s; it must be %s", errs.Quote(typeName), ListExchangeTypes("or"))
	case typeName == dedupType:
		k.routing = "fanout"
	case typeName != delayedType && typeName != argDelayed:
	case !args.Lookup(arguments, argDelayedType).Given():
		return k, errs.Invalid.Errorf("an exchange of type %s needs the argument %s, which says how it routes", typeName, argDelayedType)
	default:
		k.routing, k.delays = p.Choice(argDelayedType, route.Types()...), true
	}
	if k.routing == route.HashType {
		k.hashOn = route.ParseHashOn(p)
	}
	flag, cache := args.Parser{Table: arguments, Lenient: true}, args.Parser{Table: arguments, Lenient: true}
	k.delays = flag.Flag(argDelayed) || k.delays
	if options := dedup.Parse(&cache, typeName == dedupType); cache.Err == nil {
		k.dedup = options
	}
	k.unusable = cmp.Or(flag.Err, cache.Err)
	return k, p.Err
}

// ListExchangeTypes names them all in a sentence, with "and" or "or" before the last.
func ListExchangeTypes(conjunction string) string {
	names := ExchangeTypes()
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " " + conjunction + " " + names[last]
}

// usedArguments names those that have an effect.
func (k *exchangeKind) usedArguments() []string {
	names := []string{argDelayed, dedup.ArgOn}
	if k.delays {
		names = append(names, argDelayedType)
	}
	if k.routing == route.HashType {
		names = append(names, route.HashArguments()...)
	}
	if k.dedup.Size > 0 {
		names = append(names, dedup.ArgSize, dedup.ArgTTL, dedup.ArgHeader)
	}
	return names
}

// kindDifference lets a declare spell the same kind in another way.
func (x *exchange) kindDifference(wanted *exchange) difference {
	name := x.dedup.Difference(wanted.dedup)
	switch {
	case x.routing == wanted.routing && x.delays == wanted.delays && x.hashOn == wanted.hashOn && name == "":
		return difference{}
	case x.typeName != wanted.typeName:
		return difference{"type", amqp.String(wanted.typeName), amqp.String(x.typeName)}
	case x.routing != wanted.routing:
		name = argDelayedType
	case x.delays != wanted.delays:
		name = argDelayed
	case x.hashOn != wanted.hashOn:
		for _, name = range route.HashArguments() {
			if d := argumentDifference(name, &wanted.declared, &x.declared); !d.received.Equal(d.current) {
				break
			}
		}
	}
	return argumentDifference(name, &wanted.declared, &x.declared)
}
