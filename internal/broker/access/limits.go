package access

import (
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/order"
)

// The names of the limits, which are RabbitMQ's.
const (
	MaxConnections = "max-connections"
	MaxChannels    = "max-channels"
	MaxQueues      = "max-queues"
)

// UserLimits and VHostLimits name those that each may have.
var (
	UserLimits  = []string{MaxChannels, MaxConnections}
	VHostLimits = []string{MaxConnections, MaxQueues}
)

// Limits are those of a user or a virtual host. A negative one is none. They are replaced whole, never changed.
type Limits map[string]int64

// Reached returns a limit, and whether one more than count would pass it.
func (l Limits) Reached(name string, count int) (limit int64, reached bool) {
	limit, set := l[name]
	return limit, set && limit >= 0 && int64(count) >= limit
}

// Check refuses a name that is not among the known ones.
func (l Limits) Check(known []string) error {
	for name := range l {
		if !slices.Contains(known, name) {
			return refusal("%.64q is not a limit here; there are %s", name, strings.Join(known, " and "))
		}
	}
	return nil
}

// AddTo returns a stored definition with the limits, if there are any.
func (l Limits) AddTo(entry amqp.Table) amqp.Table {
	if len(l) == 0 {
		return entry
	}
	var encoded amqp.Table
	for _, name := range order.Keys(l) {
		encoded = encoded.With(name, amqp.Int64(l[name]))
	}
	return entry.With("limits", amqp.TableValue(encoded))
}

// LimitsIn returns those of a valid stored definition, or nil.
func LimitsIn(entry amqp.Table) Limits {
	field, _ := entry.Lookup("limits")
	encoded, _ := field.Table()
	if len(encoded) == 0 {
		return nil
	}
	limits := make(Limits)
	for name, value := range encoded.All() {
		limits[string(name)], _ = value.Int()
	}
	return limits
}
