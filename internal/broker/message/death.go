package message

import (
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/storage/seglog"
)

const headerDeath = "x-death"

// Reason is why a message is dead-lettered. The numbers are stored.
type Reason int

const (
	Rejected Reason = iota
	Expired
	MaxLength
	DeliveryLimit
	// ReasonCount is how many there are.
	ReasonCount
)

func (r Reason) String() string {
	return [...]string{"rejected", "expired", "maxlen", "delivery_limit"}[r]
}

// Death is one dead-lettering of a message.
type Death struct {
	Queue       string
	Reason      Reason
	UnixSeconds int64
	// Exchange is where it goes, and Key replaces its routing keys if it is given.
	Exchange string
	Key      args.Name
}

// DeadLetter makes the dead letter of a stored message, but for its body.
func (d *Death) DeadLetter(original *seglog.Record) (m Message, trail Trail) {
	properties, _ := amqp.Properties(original.Header).Decode() // they were validated
	trail = trailOf(properties.Headers)
	properties.Headers = args.Without(properties.Headers, headerTrail)
	traced := d.recordedIn(properties, original, trail.rekeyed)
	// The time to live is taken off, or the message would expire again wherever it goes.
	properties.Expiration, traced.Expiration = "", ""
	m.Header = traced.Append(nil)
	if len(m.Header) > MaxPropertiesBytes {
		// No consumer could be sent it with its history, so it goes without.
		m.Header = properties.Append(nil)
	}
	m.Exchange, m.Key = []byte(d.Exchange), slices.Clone(original.Key)
	if d.Key.Given {
		m.Key = []byte(d.Key.Text)
	}
	_ = m.read(new(amqp.Properties(m.Header).Envelope())) // it passed when it was published
	trail.extend(d.Queue, d.Reason)
	trail.rekeyed = m.HasCopies && (trail.rekeyed || d.Key.Given)
	m.HasCopies = m.HasCopies && !trail.rekeyed
	// Messages die in any order, so most would be taken for repeats.
	m.HasProducer, m.Died = false, true
	return m, trail
}

// LastDeathQueue borrows the name of the queue in which a message last died, if it has.
func LastDeathQueue(headers amqp.Table) []byte {
	name, _ := args.Lookup(headers, "x-last-death-queue").Value.Bytes()
	return name
}

// recordedIn adds the death to a message's headers, as RabbitMQ does: x-death has
// an entry for each queue and reason, latest first.
func (d *Death) recordedIn(properties amqp.BasicProperties, original *seglog.Record, rekeyed bool) amqp.BasicProperties {
	headers := properties.Headers
	if d.Reason == Rejected {
		headers = args.Without(headers, PathHeader) // a consumer has acted, so no loop runs by itself
	}
	latest := d.firstEntry(&properties, original, rekeyed)
	var earlier []amqp.Value
	history, _ := args.Lookup(headers, headerDeath).Value.Array()
	for value := range history.All() {
		entry, _ := value.Table()
		if queue, reason := deathOf(entry); queue != d.Queue || reason != d.Reason.String() {
			earlier = append(earlier, value)
			continue
		}
		count, _ := args.Lookup(entry, "count").Value.Int()
		latest = args.Without(entry, "count").With("count", amqp.Int64(count+1))
	}
	history = amqp.Array(nil).With(amqp.TableValue(latest))
	for _, value := range earlier {
		history = history.With(value)
	}
	headers = args.Without(headers, headerDeath).With(headerDeath, amqp.ArrayValue(history))
	if !args.Lookup(headers, "x-first-death-queue").Given() {
		headers = d.summarize(headers, original, "x-first-death-")
	}
	properties.Headers = d.summarize(headers, original, "x-last-death-")
	return properties
}

func (d *Death) firstEntry(properties *amqp.BasicProperties, original *seglog.Record, rekeyed bool) amqp.Table {
	keys := amqp.Array(nil).With(amqp.String(string(original.Key)))
	if !rekeyed {
		for key := range CopyKeys(args.Without(properties.Headers, headerBCC)) {
			keys = keys.With(amqp.String(string(key)))
		}
	}
	entry := amqp.Table(nil).
		With("count", amqp.Int64(1)).
		With("reason", amqp.String(d.Reason.String())).
		With("queue", amqp.String(d.Queue)).
		With("time", amqp.Timestamp(d.UnixSeconds)).
		With("exchange", amqp.String(string(original.Exchange))).
		With("routing-keys", amqp.ArrayValue(keys))
	if properties.Expiration != "" {
		entry = entry.With("original-expiration", amqp.String(properties.Expiration))
	}
	return entry
}

func (d *Death) summarize(headers amqp.Table, original *seglog.Record, prefix string) amqp.Table {
	return args.Without(headers, prefix+"reason", prefix+"queue", prefix+"exchange").
		With(prefix+"reason", amqp.String(d.Reason.String())).
		With(prefix+"queue", amqp.String(d.Queue)).
		With(prefix+"exchange", amqp.String(string(original.Exchange)))
}

func deathOf(entry amqp.Table) (queue, reason string) {
	queue, _ = args.Lookup(entry, "queue").Text()
	reason, _ = args.Lookup(entry, "reason").Text()
	return queue, reason
}
