package policy

import (
	"cmp"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/settings"
)

var (
	// effectiveKeys change something here.
	effectiveKeys = append(settings.PolicyKeys(), settings.ArgAlternate)
	operatorKeys  = []string{"delivery-limit", "expires", "max-length", "max-length-bytes", "message-ttl", "overflow"}

	// These are RabbitMQ's and LavinMQ's, and are kept so that their policies are taken as they are.
	mirrorKeys       = []string{"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure", "queue-master-locator"}
	memoryKeys       = []string{"max-in-memory-bytes", "max-in-memory-length"}
	idleOperatorKeys = slices.Concat(mirrorKeys, memoryKeys,
		[]string{"delayed-retry-max", "delayed-retry-min", "delayed-retry-type", "member-placement-tag", "queue-version", "target-group-size"})
	idleKeys = slices.Concat(idleOperatorKeys, []string{
		"consumer-disconnected-timeout", "delayed-message", "federation-upstream", "federation-upstream-pattern", "federation-upstream-set",
		"ha-sync-batch-size", "initial-cluster-size", "queue-leader-locator", "queue-mode", "routing-key", "shards-per-node", "stream-filter-size-bytes",
	})

	streamKeys = []string{"initial-cluster-size", "max-age", "stream-bookmark", "stream-max-segment-size-bytes", "stream-retain-for"}
	// foreignKeys keep a policy from a type of queue.
	foreignKeys = map[string][]string{
		settings.TypeClassic: slices.Concat(streamKeys, memoryKeys, []string{"target-group-size"}),
		settings.TypeQuorum:  slices.Concat(streamKeys, mirrorKeys, []string{"queue-mode"}),
		settings.TypeStream: slices.Concat(mirrorKeys, memoryKeys, []string{
			"dead-letter-exchange", "dead-letter-routing-key", "dead-letter-strategy", "delivery-limit", "expires", "message-ttl", "overflow", "queue-mode", "target-group-size",
		}),
	}
	// keysIfNamed do too, unless apply-to names the type. They work here, and not in RabbitMQ.
	keysIfNamed = map[string][]string{
		settings.TypeClassic: {"dead-letter-strategy", "delivery-limit"},
		settings.TypeStream:  {"max-length"},
	}
)

// UnknownKeys names the keys of a definition that a policy of that kind cannot have.
func UnknownKeys(definition amqp.Table, operator bool) []string {
	if operator {
		return args.NamesBesides(definition, slices.Concat(operatorKeys, idleOperatorKeys)...)
	}
	return args.NamesBesides(definition, slices.Concat(effectiveKeys, idleKeys)...)
}

// IdleKeys names those that change nothing here.
func (p *Policy) IdleKeys() []string { return args.NamesBesides(p.Definition, effectiveKeys...) }

func checkDefinition(definition amqp.Table, operator bool) error {
	if len(definition) == 0 {
		return errs.Invalid.Errorf("the definition is empty; give it a key such as max-length")
	}
	if unknown := UnknownKeys(definition, operator); len(unknown) > 0 {
		kind, known := "a policy", effectiveKeys
		if operator {
			kind, known = "an operator policy", operatorKeys
		}
		return errs.Invalid.Errorf("%s is not a key of %s; there are %s", errs.Quote(unknown[0]), kind, strings.Join(slices.Sorted(slices.Values(known)), ", "))
	}
	for key, value := range definition.All() {
		if value.Kind() == amqp.KindVoid {
			return errs.Invalid.Errorf("%s has no value; give it one, or leave it out", key)
		}
	}
	p := args.NewParser(definition)
	p.Name(settings.ArgAlternate)
	return cmp.Or(p.Err, settings.CheckPolicy(definition))
}
