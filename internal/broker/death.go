package broker

import "runnel/amqp"

const headerDeath = "x-death"

// death is one dead-lettering of a message.
type death struct {
	queue                string
	reason               deathReason
	seconds              int64
	exchange, routingKey string
	// rekeyed is as in trail.
	rekeyed bool
}

// recordedIn adds the death to a message's headers, as RabbitMQ does: x-death has
// an entry for each queue and reason, latest first.
func (d *death) recordedIn(properties amqp.BasicProperties) amqp.BasicProperties {
	headers := properties.Headers
	if d.reason == reasonRejected {
		headers = without(headers, PathHeader) // a consumer has acted, so no loop runs by itself
	}
	latest := d.firstEntry(&properties)
	var earlier []amqp.Value
	history, _ := lookup(headers, headerDeath).value.Array()
	for value := range history.All() {
		entry, _ := value.Table()
		if queue, reason := deathOf(entry); queue != d.queue || reason != d.reason.String() {
			earlier = append(earlier, value)
			continue
		}
		count, _ := lookup(entry, "count").value.Int()
		latest = without(entry, "count").With("count", amqp.Int64(count+1))
	}
	history = amqp.Array(nil).With(amqp.TableValue(latest))
	for _, value := range earlier {
		history = history.With(value)
	}
	headers = without(headers, headerDeath).With(headerDeath, amqp.ArrayValue(history))
	if !lookup(headers, "x-first-death-queue").given() {
		headers = d.summarize(headers, "x-first-death-")
	}
	properties.Headers = d.summarize(headers, "x-last-death-")
	return properties
}

func (d *death) firstEntry(properties *amqp.BasicProperties) amqp.Table {
	keys := amqp.Array(nil).With(amqp.String(d.routingKey))
	if !d.rekeyed {
		for key := range copyKeys(without(properties.Headers, headerBCC)) {
			keys = keys.With(amqp.String(string(key)))
		}
	}
	entry := amqp.Table(nil).
		With("count", amqp.Int64(1)).
		With("reason", amqp.String(d.reason.String())).
		With("queue", amqp.String(d.queue)).
		With("time", amqp.Timestamp(d.seconds)).
		With("exchange", amqp.String(d.exchange)).
		With("routing-keys", amqp.ArrayValue(keys))
	if properties.Expiration != "" {
		entry = entry.With("original-expiration", amqp.String(properties.Expiration))
	}
	return entry
}

func (d *death) summarize(headers amqp.Table, prefix string) amqp.Table {
	return without(headers, prefix+"reason", prefix+"queue", prefix+"exchange").
		With(prefix+"reason", amqp.String(d.reason.String())).
		With(prefix+"queue", amqp.String(d.queue)).
		With(prefix+"exchange", amqp.String(d.exchange))
}

func deathOf(entry amqp.Table) (queue, reason string) {
	queue, _ = lookup(entry, "queue").text()
	reason, _ = lookup(entry, "reason").text()
	return queue, reason
}
