// Package config holds runnel's settings and reads them from a TOML file,
// RUNNEL_* variables and flags. config.toml, at the root of the repository,
// explains each setting.
package config

import (
	"path/filepath"
	"time"

	"runnel/internal/units"
)

// The values of Storage.Sync.
const (
	// SyncAlways confirms a message, and shows it to stream consumers, once it is synced.
	SyncAlways = "always"
	// SyncInterval does so once it is written, and syncs every Storage.SyncInterval.
	SyncInterval = "interval"
)

// The values of Storage.WhenFull.
const (
	// WhenFullBlock blocks publishers rather than drop messages that are kept for a reader.
	WhenFullBlock = "block"
	// WhenFullDropOldest drops the oldest of those messages instead.
	WhenFullDropOldest = "drop-oldest"
)

// The values of DefinitionsMode, which are named for the commands that do the same.
const (
	DefinitionsImport = "import"
	DefinitionsApply  = "apply"
)

// The values of Log.Format.
const (
	LogText = "text"
	LogJSON = "json"
)

// Config is every setting. Sizes are in bytes.
type Config struct {
	DataDir         string
	DefinitionsFile string // "" for none
	DefinitionsMode string
	Site            string // see SiteName
	AMQP            AMQP
	HTTP            HTTP
	MQTT            MQTT
	WebSocket       WebSocket
	TLS             TLS
	Admin           Admin
	Log             Log
	Storage         Storage
	Streams         Streams
	Limits          Limits
	Forward         []Forward
	Replication     Replication
}

// AMQP is the [amqp] section.
type AMQP struct {
	Addr      string
	TLSAddr   string        // "" turns AMQP over TLS off
	Heartbeat time.Duration // whole seconds; 0 proposes none
	FrameMax  int
}

// HTTP is the [http] section.
type HTTP struct {
	Addr    string // "" turns HTTP off
	TLSAddr string // "" turns HTTPS off
}

// TLS is the [tls] section, which both TLS listeners use.
type TLS struct {
	CertFile          string
	KeyFile           string
	ClientCAFile      string
	RequireClientCert bool
}

// Admin is the [admin] section.
type Admin struct {
	Socket string // see Config.AdminSocket
}

// Log is the [log] section.
type Log struct {
	Level  string // "debug", "info", "warn" or "error"
	Format string // LogText or LogJSON
}

// Storage is the [storage] section.
type Storage struct {
	Sync          string // SyncAlways or SyncInterval
	SyncInterval  time.Duration
	SegmentSize   int64
	Reserve       int64 // free space to leave alone
	Budget        int64 // most bytes in the data folder; 0 is no limit
	CacheSize     int64
	MaxOpenFiles  int
	CompressAfter time.Duration // 0 never compresses
	WhenFull      string        // WhenFullBlock or WhenFullDropOldest
}

// Streams is the [streams] section.
type Streams struct {
	CommitOnClose bool
	MaxBookmarks  int // per stream
	MaxProducers  int // per stream
	Defaults      []StreamDefaults
}

// StreamDefaults is the retention of the streams whose names match Pattern.
// A limit of 0 is unset, and a stream's own arguments win limit by limit.
type StreamDefaults struct {
	Pattern        string
	MaxAge         time.Duration
	MaxLength      int64
	MaxLengthBytes int64
	RetainFor      []string // bookmark names
}

// Limits is the [limits] section.
type Limits struct {
	Memory           int64 // what the broker may use in all; see memory.go
	MaxMessageSize   int64
	MaxIncomingBytes int64 // in all half-received messages; at least MaxMessageSize
	MaxConnections   int
	MaxChannels      int // per connection
	MaxConsumers     int // in the whole broker
	MaxQueues        int
	MaxExchanges     int
	MaxBindings      int
	MaxKeys          int // in all streams with x-stream-keep-last
	MaxUsers         int
	MaxVHosts        int
	MaxFilterTerms   int // in one consumer's filter
	HandshakeTimeout time.Duration
}

// Default returns the settings of a broker that has no config file, and ample memory.
func Default() Config {
	return Config{
		DataDir:         "runnel-data",
		DefinitionsMode: DefinitionsImport,
		AMQP:            AMQP{Addr: ":5672", Heartbeat: 60 * time.Second, FrameMax: 128 * units.KiB},
		HTTP:            HTTP{Addr: "127.0.0.1:15672"},
		Log:             Log{Level: "info", Format: LogText},
		Storage: Storage{
			Sync:          SyncAlways,
			SyncInterval:  time.Second,
			SegmentSize:   8 * units.MiB,
			Reserve:       64 * units.MiB,
			CacheSize:     4 * units.MiB,
			MaxOpenFiles:  256,
			CompressAfter: time.Hour,
			WhenFull:      WhenFullBlock,
		},
		Streams: Streams{CommitOnClose: true, MaxBookmarks: 10000, MaxProducers: 10000},
		Limits: Limits{
			Memory:           ampleMemory,
			MaxMessageSize:   128 * units.MiB,
			MaxIncomingBytes: 256 * units.MiB,
			MaxConnections:   4096,
			MaxChannels:      2047,
			MaxConsumers:     65536,
			MaxQueues:        65536,
			MaxExchanges:     65536,
			MaxBindings:      262144,
			MaxKeys:          1 << 26,
			MaxUsers:         10000,
			MaxVHosts:        1024,
			MaxFilterTerms:   4096,
			HandshakeTimeout: 10 * time.Second,
		},
		Replication: Replication{MinCopies: 1, EtcdPrefix: "/runnel"},
	}
}

// AdminSocket returns the path of the socket that commands on this machine use.
func (c Config) AdminSocket() string {
	if c.Admin.Socket != "" {
		return c.Admin.Socket
	}
	return filepath.Join(c.DataDir, "admin.sock")
}

// DefaultsFor returns the first entry whose pattern matches a stream's name,
// or the zero value.
func (s Streams) DefaultsFor(name string) StreamDefaults {
	for _, d := range s.Defaults {
		if matchGlob(d.Pattern, name) {
			return d
		}
	}
	return StreamDefaults{}
}
