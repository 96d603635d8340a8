package schema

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

// IsExchangeType reports whether an exchange can have that type.
func IsExchangeType(name string) bool {
	return name == argDelayed || slices.Contains(ExchangeTypes(), name)
}

// Kind is what an exchange's type and arguments make of it, however they spell that.
type Kind struct {
	// Routing is one of [route.Types].
	Routing string
	HashOn  route.HashOn
	Delays  bool
	Dedup   dedup.Options
	// unusable is a fault in an argument that format 1 stored unchecked. That one has no effect.
	unusable error
}

func parseExchangeKind(typeName string, arguments amqp.Table) (k Kind, _ error) {
	p := args.NewParser(arguments)
	k.Routing = typeName
	switch {
	case !IsExchangeType(typeName):
		return k, errs.Invalid.Errorf("unknown exchange type %s; it must be %s", errs.Quote(typeName), ListExchangeTypes("or"))
	case typeName == dedupType:
		k.Routing = "fanout"
	case typeName != delayedType && typeName != argDelayed:
	case !args.Lookup(arguments, argDelayedType).Given():
		return k, errs.Invalid.Errorf("an exchange of type %s needs the argument %s, which says how it routes", typeName, argDelayedType)
	default:
		k.Routing, k.Delays = p.Choice(argDelayedType, route.Types()...), true
	}
	if k.Routing == route.HashType {
		k.HashOn = route.ParseHashOn(p)
	}
	flag, cache := args.Parser{Table: arguments, Lenient: true}, args.Parser{Table: arguments, Lenient: true}
	k.Delays = flag.Flag(argDelayed) || k.Delays
	if options := dedup.Parse(&cache, typeName == dedupType); cache.Err == nil {
		k.Dedup = options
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
func (k *Kind) usedArguments() []string {
	names := []string{argDelayed, dedup.ArgOn}
	if k.Delays {
		names = append(names, argDelayedType)
	}
	if k.Routing == route.HashType {
		names = append(names, route.HashArguments()...)
	}
	if k.Dedup.Size > 0 {
		names = append(names, dedup.ArgSize, dedup.ArgTTL, dedup.ArgHeader)
	}
	return names
}

// kindDifference lets a declare spell the same kind in another way.
func (x *Exchange) kindDifference(wanted *Exchange) Difference {
	name := x.Dedup.Difference(wanted.Dedup)
	switch {
	case x.Routing == wanted.Routing && x.Delays == wanted.Delays && x.HashOn == wanted.HashOn && name == "":
		return Difference{}
	case x.Type != wanted.Type:
		return Difference{"type", amqp.String(wanted.Type), amqp.String(x.Type)}
	case x.Routing != wanted.Routing:
		name = argDelayedType
	case x.Delays != wanted.Delays:
		name = argDelayed
	case x.HashOn != wanted.HashOn:
		for _, name = range route.HashArguments() {
			if d := argumentDifference(name, &wanted.Declared, &x.Declared); !d.received.Equal(d.current) {
				break
			}
		}
	}
	return argumentDifference(name, &wanted.Declared, &x.Declared)
}
