package schema

import (
	"strings"

	"runnel/internal/config"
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

// Cost is the memory that the queue takes, with that many priorities and a cache of that size.
func (d *Queue) Cost(maxPriority, cacheBytes int64) int64 {
	return queueBytes + priorityBytes*maxPriority + cacheBytes + textCost(len(d.Name)+len(d.Arguments))
}

// Cost is the memory that the exchange takes, with a cache of that size.
func (x *Exchange) Cost(cacheBytes int64) int64 {
	cost := exchangeBytes + cacheBytes + textCost(len(x.Name)+len(x.Arguments))
	if x.Delays {
		cost += scheduleBytes
	}
	return cost
}

// Cost is the memory that the binding takes.
func (b Bound) Cost() int64 {
	cost := bindingBytes + textCost(len(b.RoutingKey)+len(b.Arguments))
	if b.Source.Routing == TopicType {
		cost += topicWordBytes * int64(max(strings.Count(b.RoutingKey, ".")+1-sharedTopicWords, 0))
	}
	return cost
}

// Budget is the memory for all definitions. It always has room for as many plain definitions as the limits allow.
func Budget(l *config.Limits) int64 {
	return max(l.DefinitionBytes(), queueBytes*int64(l.MaxQueues)+exchangeBytes*int64(l.MaxExchanges)+bindingBytes*int64(l.MaxBindings))
}
