package broker

import (
	"cmp"
	"fmt"
	"slices"
)

// Skipped is a sound definition that an import leaves out, and why.
type Skipped string

func (s Skipped) Error() string { return string(s) }

// Unsafe is Skipped for a definition without which messages could be lost, or
// access be wider than the file says.
type Unsafe string

func (u Unsafe) Error() string { return string(u) }

// differs judges a definition whose name is taken. The one that the broker has
// wins, since replacing a queue would lose its messages. field names any
// difference, and weaker one that is for the worse.
func differs(field, weaker string, listedEarlier bool) (Effect, error) {
	const stays = "it exists with another %s, and stays as it is"
	switch {
	case field == "":
		return Unchanged, nil
	case listedEarlier:
		return 0, errListedTwice
	case weaker != "":
		return 0, Unsafe(fmt.Sprintf(stays, weaker))
	}
	return 0, Skipped(fmt.Sprintf(stays, field))
}

func (d *declared) flagDifference(other *declared) string {
	switch {
	case d.durable != other.durable:
		return "value of durable"
	case d.autoDelete != other.autoDelete:
		return "value of auto_delete"
	}
	return ""
}

// weakerFlag names the flag by which d goes sooner than wanted would, or "".
func (d *declared) weakerFlag(wanted *declared) string {
	switch {
	case wanted.durable && !d.durable:
		return "value of durable"
	case d.autoDelete && !wanted.autoDelete:
		return "value of auto_delete"
	}
	return ""
}

func (x *exchange) difference(other *exchange) string {
	switch {
	case x.kind != other.kind:
		return "type"
	case x.internal != other.internal:
		return "value of internal"
	case x.alternate != other.alternate:
		return argAlternate
	}
	return x.flagDifference(&other.declared)
}

// weakness names a setting by which x drops or admits more than wanted would, or "".
func (x *exchange) weakness(wanted *exchange) string {
	switch {
	case x.kind != wanted.kind:
		return "type"
	case wanted.internal && !x.internal:
		return "value of internal"
	case wanted.alternate.given && x.alternate != wanted.alternate:
		return argAlternate
	}
	return x.weakerFlag(&wanted.declared)
}

// weakness names a setting by which q keeps less than wanted would, or "".
func (q *Queue) weakness(wanted *definition) string {
	has, _ := parseSettings(q.Arguments()) // they are in force, with any change of retention
	wants := &wanted.settings
	lower := func(has, wants int64) bool { return has != unset && (wants == unset || has < wants) }
	for _, field := range [...]struct {
		name   string
		weaker bool
	}{
		{argQueueType, wants.queueType == typeStream && has.queueType != typeStream},
		{argMaxLength, lower(has.maxLength, wants.maxLength)},
		{argMaxLengthBytes, lower(has.maxLengthBytes, wants.maxLengthBytes)},
		{argMaxAge, lower(cmp.Or(int64(has.maxAge), unset), cmp.Or(int64(wants.maxAge), unset))},
		{argRetainFor, slices.ContainsFunc(wants.retainFor, func(name string) bool { return !slices.Contains(has.retainFor, name) })},
		{argMessageTTL, lower(has.messageTTLMillis, wants.messageTTLMillis)},
		{argExpires, lower(has.expiresMillis, wants.expiresMillis)},
		{argDeliveryLimit, lower(has.deliveryLimit, wants.deliveryLimit)},
		{argDeadExchange, wants.deadExchange.given && has.deadExchange != wants.deadExchange},
		{argDeadKey, wants.deadExchange.given && has.deadKey != wants.deadKey},
		{argOverflow, wants.overflow != dropHead && has.overflow == dropHead},
	} {
		if field.weaker {
			return field.name
		}
	}
	return q.weakerFlag(&wanted.declared)
}
