package broker

import (
	"strings"

	"runnel/internal/broker/errs"
	"runnel/internal/config"
	"runnel/internal/units"
)

// What definitions take of the memory. A count alone does not bound that: caches,
// arguments and long patterns make one a hundred times as large as another.
const (
	queueBytes    = 5 << 10
	priorityBytes = 32
	exchangeBytes = 1 << 10
	bindingBytes  = 768
	scheduleBytes = 4 << 10
	// The words of a topic pattern are nodes of a tree, where the first few are mostly shared.
	topicWordBytes, sharedTopicWords = 384, 4
	// Text is kept as declared, as stored and as parsed, and is copied again for a list or an export.
	textFactor, freeTextBytes = 6, 128
)

func textCost(bytes int) int64 { return textFactor * int64(max(bytes-freeTextBytes, 0)) }

func (q *Queue) cost() int64 {
	return queueBytes + priorityBytes*q.Settings().MaxPriority + q.CacheBytes() + textCost(len(q.name)+len(q.arguments))
}

func (x *exchange) cost() int64 {
	cost := exchangeBytes + x.seen.Bytes() + textCost(len(x.name)+len(x.arguments))
	if x.delays {
		cost += scheduleBytes
	}
	return cost
}

func (b *binding) cost() int64 {
	cost := bindingBytes + textCost(len(b.Key)+len(b.Arguments))
	if b.source.routing == topicType {
		cost += topicWordBytes * int64(max(strings.Count(b.Key, ".")+1-sharedTopicWords, 0))
	}
	return cost
}

// definitionsBudget always has room for as many plain definitions as the limits allow.
func definitionsBudget(l *config.Limits) int64 {
	return max(l.DefinitionBytes(), queueBytes*int64(l.MaxQueues)+exchangeBytes*int64(l.MaxExchanges)+bindingBytes*int64(l.MaxBindings))
}

// admitBytes counts a new definition of that cost, or refuses it.
func (r *rules) admitBytes(action string, cost int64) error {
	budget := definitionsBudget(r.limits())
	if cost > 0 && r.broker.vhosts.bytes+r.newBytes+cost > budget {
		return errs.Invalid.Errorf("cannot %s: it needs %s, and queues, exchanges, bindings and policies may take %s of the broker's memory in all (limits.memory)",
			action, units.FormatBytes(cost), units.FormatBytes(budget))
	}
	r.newBytes += cost
	return nil
}

// admitPermissionBytes counts what a new or changed permission adds, or refuses it.
func (r *rules) admitPermissionBytes(growth int64) error {
	budget := r.limits().PermissionBytes()
	if growth > 0 && r.broker.access.Bytes()+r.newPermissionBytes+growth > budget {
		return errs.Invalid.Errorf("cannot set the permission: it needs %s, and permissions may take %s of the broker's memory in all (limits.memory)",
			units.FormatBytes(growth), units.FormatBytes(budget))
	}
	r.newPermissionBytes += growth
	return nil
}
