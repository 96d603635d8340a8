package config

import (
	"math"
	"slices"
	"strings"
	"time"

	"runnel/internal/units"
)

// The sections that are lists of tables. Only the file can set them.
const (
	defaultsKey = "streams.defaults"
	forwardKey  = "forward"
)

func isListSection(section string) bool { return section == defaultsKey || section == forwardKey }

// The keys that are checked against each other.
const (
	maxMessageSizeKey   = "limits.max_message_size"
	maxIncomingBytesKey = "limits.max_incoming_bytes"
)

const maxRetainFor = 64

// A setting binds a dotted key to the field that it fills.
type setting struct {
	key string
	field
}

// settings lists every key outside the lists of tables, with its range.
func (c *Config) settings() []setting {
	const million, billion = 1_000_000, 1_000_000_000
	return slices.Concat([]setting{
		{"data_dir", pathField(&c.DataDir, "folder")},
		{"definitions_file", fileField(&c.DefinitionsFile)},
		{"definitions_mode", choiceField(&c.DefinitionsMode, DefinitionsImport, DefinitionsApply)},
		{"site", orEmptyFor("the host name", &c.Site, labelField(&c.Site))},

		{"amqp.addr", addrField(&c.AMQP.Addr, "5672")},
		{"amqp.tls_addr", optionalAddrField(&c.AMQP.TLSAddr, "5671")},
		{"amqp.heartbeat", orZero(&c.AMQP.Heartbeat, secondsField(&c.AMQP.Heartbeat, math.MaxUint16*time.Second))},
		{"amqp.frame_max", sizeField(&c.AMQP.FrameMax, 4*units.KiB, units.MiB)},

		{"http.addr", optionalAddrField(&c.HTTP.Addr, "15672")},
		{"http.tls_addr", optionalAddrField(&c.HTTP.TLSAddr, "15671")},

		{"tls.cert_file", fileField(&c.TLS.CertFile)},
		{"tls.key_file", fileField(&c.TLS.KeyFile)},
		{"tls.client_ca_file", fileField(&c.TLS.ClientCAFile)},
		{"tls.require_client_cert", boolField(&c.TLS.RequireClientCert)},

		{"admin.socket", orEmptyFor("the default", &c.Admin.Socket, pathField(&c.Admin.Socket, "socket"))},

		{"log.level", choiceField(&c.Log.Level, "debug", "info", "warn", "error")},
		{"log.format", choiceField(&c.Log.Format, LogText, LogJSON)},

		{"storage.sync", choiceField(&c.Storage.Sync, SyncAlways, SyncInterval)},
		{"storage.sync_interval", durationField(&c.Storage.SyncInterval, time.Millisecond, time.Hour)},
		{"storage.segment_size", sizeField(&c.Storage.SegmentSize, 4*units.KiB, units.GiB)},
		{"storage.reserve", orZero(&c.Storage.Reserve, sizeField(&c.Storage.Reserve, 4*units.KiB, units.TiB))},
		{"storage.budget", orZero(&c.Storage.Budget, sizeField(&c.Storage.Budget, 64*units.KiB, 1024*units.TiB))},
		{"storage.cache_size", orAuto(&c.Storage.CacheSize, sizeField(&c.Storage.CacheSize, 256*units.KiB, units.GiB))},
		{"storage.max_open_files", countField(&c.Storage.MaxOpenFiles, 8, million)},
		{"storage.compress_after", orZero(&c.Storage.CompressAfter, durationField(&c.Storage.CompressAfter, time.Millisecond, 292*units.Year))},
		{"storage.when_full", choiceField(&c.Storage.WhenFull, WhenFullBlock, WhenFullDropOldest)},

		{"streams.commit_on_close", boolField(&c.Streams.CommitOnClose)},
		{"streams.max_bookmarks", countField(&c.Streams.MaxBookmarks, 1, million)},
		{"streams.max_producers", countField(&c.Streams.MaxProducers, 1, 1<<16)},

		{"limits.memory", orAuto(&c.Limits.Memory, sizeField(&c.Limits.Memory, 32*units.MiB, 1024*units.TiB))},
		{maxMessageSizeKey, orAuto(&c.Limits.MaxMessageSize, sizeField(&c.Limits.MaxMessageSize, units.KiB, 512*units.MiB))},
		{maxIncomingBytesKey, orAuto(&c.Limits.MaxIncomingBytes, sizeField(&c.Limits.MaxIncomingBytes, units.KiB, units.TiB))},
		{"limits.max_connections", orAuto(&c.Limits.MaxConnections, countField(&c.Limits.MaxConnections, 1, million))},
		{"limits.max_channels", countField(&c.Limits.MaxChannels, 1, math.MaxUint16)},
		{"limits.max_consumers", orAuto(&c.Limits.MaxConsumers, countField(&c.Limits.MaxConsumers, 1, billion))},
		{"limits.max_queues", orAuto(&c.Limits.MaxQueues, countField(&c.Limits.MaxQueues, 1, billion))},
		{"limits.max_exchanges", orAuto(&c.Limits.MaxExchanges, countField(&c.Limits.MaxExchanges, 1, billion))},
		{"limits.max_bindings", orAuto(&c.Limits.MaxBindings, countField(&c.Limits.MaxBindings, 1, billion))},
		{"limits.max_keys", orAuto(&c.Limits.MaxKeys, countField(&c.Limits.MaxKeys, 1, billion))},
		{"limits.max_users", orAuto(&c.Limits.MaxUsers, countField(&c.Limits.MaxUsers, 1, million))},
		{"limits.max_vhosts", orAuto(&c.Limits.MaxVHosts, countField(&c.Limits.MaxVHosts, 1, million))},
		{"limits.max_filter_terms", countField(&c.Limits.MaxFilterTerms, 1, million)},
		{"limits.handshake_timeout", durationField(&c.Limits.HandshakeTimeout, 10*time.Millisecond, 10*time.Minute)},
	}, c.MQTT.settings(), c.WebSocket.settings(), c.Replication.settings())
}

// settings lists the keys of one [[streams.defaults]] entry.
func (d *StreamDefaults) settings() []setting {
	return []setting{
		{defaultsKey + ".pattern", patternField(&d.Pattern)},
		{defaultsKey + ".max_age", orZero(&d.MaxAge, secondsField(&d.MaxAge, 292*units.Year))},
		{defaultsKey + ".max_length", orZero(&d.MaxLength, countField(&d.MaxLength, 1, math.MaxInt64))},
		{defaultsKey + ".max_length_bytes", orZero(&d.MaxLengthBytes, sizeField(&d.MaxLengthBytes, units.KiB, 1024*units.TiB))},
		{defaultsKey + ".retain_for", listField(&d.RetainFor, "a list of bookmark names", maxRetainFor, nameField)},
	}
}

// allSettings lists every key that a file may hold, bound to fields that nobody reads.
func allSettings() []setting {
	return slices.Concat(new(Config).settings(), new(StreamDefaults).settings(), new(Forward).settings())
}

func findSetting(settings []setting, key string) (setting, bool) {
	for _, s := range settings {
		if s.key == key {
			return s, true
		}
	}
	return setting{}, false
}

// splitKey splits "storage.sync" into its section and its name.
func splitKey(key string) (section, name string) {
	dot := strings.LastIndexByte(key, '.')
	return key[:max(dot, 0)], key[dot+1:]
}

func joinKey(section, name string) string {
	if section == "" {
		return name
	}
	return section + "." + name
}
