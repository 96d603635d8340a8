package broker

import (
	"slices"

	"runnel/amqp"
)

// IdleQueueArguments names the arguments of a valid queue that change nothing here.
func IdleQueueArguments(arguments amqp.Table) []string {
	if queueType, _ := lookup(arguments, argQueueType).text(); queueType == typeStream {
		return namesBesides(arguments, argQueueType, argMaxAge, argMaxLength, argMaxLengthBytes, argSegmentBytes, argRetainFor, argSingleActive)
	}
	return namesBesides(arguments, argQueueType, argMaxLength, argMaxLengthBytes, argMessageTTL, argExpires,
		argDeadExchange, argDeadKey, argDeadStrategy, argOverflow, argDeliveryLimit, argMaxPriority, argSingleActive)
}

// IdleExchangeArguments does the same for an exchange.
func IdleExchangeArguments(arguments amqp.Table) []string {
	return namesBesides(arguments, argAlternate)
}

func namesBesides(table amqp.Table, known ...string) (others []string) {
	for name := range table.All() {
		if !slices.Contains(known, string(name)) {
			others = append(others, string(name))
		}
	}
	return others
}
