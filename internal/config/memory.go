package config

import (
	"strings"

	"runnel/internal/units"
)

// ampleMemory is enough for every default to have its full value.
const ampleMemory = 4 * units.GiB

// orAuto lets a limit also be "auto", which is 0 until fitMemory has run.
func orAuto[T int | int64](target *T, f field) field {
	return field{accepts: `"auto", or ` + f.accepts, set: func(text string) (string, bool) {
		if strings.EqualFold(text, "auto") {
			*target = 0
			return "", true
		}
		return f.set(text)
	}}
}

// fitMemory works out the limits that the user has not chosen. found is what the
// process may use, or 0 if that is unknown.
func (l *loader) fitMemory(found int64) {
	cfg, limits, full := &l.cfg, &l.cfg.Limits, Default()
	if found == 0 {
		found = ampleMemory
	}
	fill(l, "limits.memory", &limits.Memory, found)
	share := func(divisor, most int64) int64 { return min(max(limits.Memory/divisor, 1), most) }
	count := func(bytesEach int64, most int) int { return int(share(bytesEach, int64(most))) }

	// Either of these two may be chosen alone, and the other then makes way.
	largest := share(16, full.Limits.MaxMessageSize)
	if l.origins[maxIncomingBytesKey] != "" && limits.MaxIncomingBytes > 0 {
		largest = min(largest, limits.MaxIncomingBytes)
	}
	fill(l, maxMessageSizeKey, &limits.MaxMessageSize, largest)
	fill(l, maxIncomingBytesKey, &limits.MaxIncomingBytes, max(share(8, full.Limits.MaxIncomingBytes), limits.MaxMessageSize))

	connectionBytes := int64(128 * units.KiB)
	if cfg.AMQP.TLSAddr != "" || cfg.MQTT.TLSAddr != "" || cfg.WebSocket.TLSAddr != "" {
		connectionBytes *= 4 // TLS keeps buffers of its own
	}
	fill(l, "limits.max_connections", &limits.MaxConnections, count(connectionBytes, full.Limits.MaxConnections))
	fill(l, "limits.max_consumers", &limits.MaxConsumers, count(16*units.KiB, full.Limits.MaxConsumers))
	fill(l, "limits.max_queues", &limits.MaxQueues, count(32*units.KiB, full.Limits.MaxQueues))
	fill(l, "limits.max_exchanges", &limits.MaxExchanges, count(64*units.KiB, full.Limits.MaxExchanges))
	fill(l, "limits.max_bindings", &limits.MaxBindings, count(8*units.KiB, full.Limits.MaxBindings))
	fill(l, "limits.max_keys", &limits.MaxKeys, count(64, full.Limits.MaxKeys))
	fill(l, "limits.max_users", &limits.MaxUsers, count(64*units.KiB, full.Limits.MaxUsers))
	fill(l, "limits.max_vhosts", &limits.MaxVHosts, count(512*units.KiB, full.Limits.MaxVHosts))
	fill(l, "storage.cache_size", &cfg.Storage.CacheSize, share(32, full.Storage.CacheSize))
}

func fill[T int | int64](l *loader, key string, target *T, auto T) {
	if l.origins[key] == "" || *target == 0 {
		*target = auto
	}
}

// The other shares of the memory have no keys. docs/limits.md lists them all.

// ReadBufferBytes is for reads, and WriteBufferBytes for writes, beyond the small
// buffers that any connection may have.
func (l *Limits) ReadBufferBytes() int64  { return l.Memory / 16 }
func (l *Limits) WriteBufferBytes() int64 { return l.Memory / 16 }

// ReplyBytes is how much may wait for one client that does not read.
func (l *Limits) ReplyBytes() int { return int(min(l.Memory/8192, units.MiB)) }

// ClientStateBytes is for channels and for the arguments of consumers.
func (l *Limits) ClientStateBytes() int64 { return l.Memory / 16 }

// UnackedBytes is for keeping track of unacknowledged deliveries.
func (l *Limits) UnackedBytes() int64 { return l.Memory / 16 }

// DefinitionBytes is for queues, exchanges and bindings.
func (l *Limits) DefinitionBytes() int64 { return l.Memory / 4 }

// MQTTStateBytes is for MQTT's sessions, subscriptions and wills.
func (l *Limits) MQTTStateBytes() int64 { return l.Memory / 8 }

// MQTTWaitingBytes is for QoS 0 messages that wait for their subscribers. The largest message fits.
func (l *Limits) MQTTWaitingBytes() int64 { return l.Memory/32 + max(l.Memory/32, l.MaxMessageSize) }

// LoadedBodyBytes bounds a stored body that must be in memory whole, to be forwarded
// or dead-lettered. Only one that was published under other limits can be larger.
// It also bounds the large bodies of all uplinks together.
func (l *Limits) LoadedBodyBytes() int64 { return max(l.Memory/4, l.MaxMessageSize) }

// RequestBodyBytes bounds the body of an HTTP request, which decoding copies several times.
func (l *Limits) RequestBodyBytes() int64 { return l.Memory / 32 }

// ShownBodyBytes bounds a message's body in an HTTP reply, where a byte may become six.
func (l *Limits) ShownBodyBytes() int64 { return l.Memory / 64 }

// AtOnce returns how many pieces of work may run together, if each is to have that much of the memory.
func (l *Limits) AtOnce(bytesEach int64, most int) int {
	return int(min(max(l.Memory/bytesEach, 1), int64(most)))
}
