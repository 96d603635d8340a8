package config

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "runnel.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, text string, environ ...string) Config {
	t.Helper()
	cfg, warnings, err := Load(Sources{File: writeFile(t, text), Environ: environ})
	if err != nil || len(warnings) > 0 {
		t.Fatalf("error %v, warnings %q", err, warnings)
	}
	return cfg
}

func TestNoSourcesGiveTheDefaults(t *testing.T) {
	cfg, warnings, err := Load(Sources{Environ: []string{"HOME=/home/pi", "RUNNEL_CONFIG="}})
	if err != nil || len(warnings) > 0 || !reflect.DeepEqual(cfg, Default()) {
		t.Errorf("got %+v, %q, %v", cfg, warnings, err)
	}
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	path := writeFile(t, "data_dir = 'file'\namqp.addr = 'file:1'\nhttp.addr = 'file:2'")
	cfg, _, err := Load(Sources{
		Environ: []string{"RUNNEL_DATA_DIR=variable", "RUNNEL_AMQP_ADDR=variable:1", "RUNNEL_CONFIG=" + path},
		Flags:   []Flag{{Name: "--data-dir", Key: "data_dir", Value: "flag"}},
	})
	if err != nil || cfg.DataDir != "flag" || cfg.AMQP.Addr != "variable:1" || cfg.HTTP.Addr != "file:2" {
		t.Errorf("got %+v, %v", cfg, err)
	}
}

func TestFileFlagBeatsItsVariable(t *testing.T) {
	if got := mustLoad(t, "data_dir = 'a'", "RUNNEL_CONFIG=missing.toml").DataDir; got != "a" {
		t.Errorf("data_dir = %q", got)
	}
}

func TestEveryVariableSetsItsOwnField(t *testing.T) {
	got := mustLoad(t, "", strings.Fields(`
		RUNNEL_DATA_DIR=/srv/a=b RUNNEL_AMQP_ADDR=[::1]:0 RUNNEL_AMQP_HEARTBEAT=0 RUNNEL_AMQP_FRAME_MAX=4096
		RUNNEL_HTTP_ADDR= RUNNEL_LOG_LEVEL=DEBUG RUNNEL_LOG_FORMAT=json
		RUNNEL_STORAGE_SYNC=interval RUNNEL_STORAGE_SYNC_INTERVAL=250ms RUNNEL_STORAGE_SEGMENT_SIZE=1GiB
		RUNNEL_STORAGE_RESERVE=0MiB RUNNEL_STORAGE_BUDGET=5GB RUNNEL_STORAGE_CACHE_SIZE=256KiB
		RUNNEL_STORAGE_MAX_OPEN_FILES=8 RUNNEL_STREAMS_COMMIT_ON_CLOSE=false RUNNEL_STREAMS_MAX_BOOKMARKS=1
		RUNNEL_LIMITS_MAX_MESSAGE_SIZE=2kB RUNNEL_LIMITS_MAX_INCOMING_BYTES=3kB RUNNEL_LIMITS_MAX_CONNECTIONS=2
		RUNNEL_LIMITS_MAX_CHANNELS=65535 RUNNEL_LIMITS_MAX_CONSUMERS=3 RUNNEL_LIMITS_MAX_QUEUES=4
		RUNNEL_LIMITS_MAX_EXCHANGES=6 RUNNEL_LIMITS_MAX_BINDINGS=7 RUNNEL_LIMITS_MAX_KEYS=11
		RUNNEL_LIMITS_MAX_FILTER_TERMS=5 RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=1m30s
		RUNNEL_DEFINITIONS_FILE=d RUNNEL_DEFINITIONS_MODE=apply RUNNEL_AMQP_TLS_ADDR=:1 RUNNEL_HTTP_TLS_ADDR=:2 RUNNEL_ADMIN_SOCKET=s
		RUNNEL_TLS_CERT_FILE=c RUNNEL_TLS_KEY_FILE=k RUNNEL_TLS_CLIENT_CA_FILE=a RUNNEL_TLS_REQUIRE_CLIENT_CERT=true
		RUNNEL_STORAGE_COMPRESS_AFTER=0 RUNNEL_STORAGE_WHEN_FULL=drop-oldest RUNNEL_STREAMS_MAX_PRODUCERS=8
		RUNNEL_LIMITS_MEMORY=1GB RUNNEL_LIMITS_MAX_USERS=9 RUNNEL_LIMITS_MAX_VHOSTS=10
		RUNNEL_REPLICATION_SECRET=0123456789abcdef RUNNEL_REPLICATION_LISTEN=:3 RUNNEL_REPLICATION_ADVERTISE=a:3
		RUNNEL_REPLICATION_NAME=n RUNNEL_REPLICATION_MIN_COPIES=2 RUNNEL_REPLICATION_ETCD=http://a:1,https://b:2/
		RUNNEL_REPLICATION_ETCD_PREFIX=/p RUNNEL_REPLICATION_ETCD_USER=u RUNNEL_REPLICATION_ETCD_PASSWORD=p
		RUNNEL_REPLICATION_ETCD_CA_FILE=ea RUNNEL_REPLICATION_ETCD_CERT_FILE=ec RUNNEL_REPLICATION_ETCD_KEY_FILE=ek`)...)
	want := Config{
		DataDir:         "/srv/a=b",
		AMQP:            AMQP{Addr: "[::1]:0", TLSAddr: ":1", FrameMax: 4096},
		DefinitionsFile: "d",
		DefinitionsMode: DefinitionsApply,
		HTTP:            HTTP{TLSAddr: ":2"},
		TLS:             TLS{CertFile: "c", KeyFile: "k", ClientCAFile: "a", RequireClientCert: true},
		Admin:           Admin{Socket: "s"},
		Replication: Replication{Secret: "0123456789abcdef", Listen: ":3", Advertise: "a:3", Name: "n", MinCopies: 2,
			Etcd: []string{"http://a:1", "https://b:2"}, EtcdPrefix: "/p", EtcdUser: "u", EtcdPassword: "p",
			EtcdCAFile: "ea", EtcdCertFile: "ec", EtcdKeyFile: "ek"},
		Log: Log{Level: "debug", Format: LogJSON},
		Storage: Storage{Sync: SyncInterval, SyncInterval: 250 * time.Millisecond, SegmentSize: 1 << 30,
			Budget: 5e9, CacheSize: 256 << 10, MaxOpenFiles: 8, WhenFull: WhenFullDropOldest},
		Streams: Streams{MaxBookmarks: 1, MaxProducers: 8},
		Limits: Limits{Memory: 1e9, MaxMessageSize: 2000, MaxIncomingBytes: 3000, MaxConnections: 2, MaxChannels: 65535,
			MaxConsumers: 3, MaxQueues: 4, MaxExchanges: 6, MaxBindings: 7, MaxKeys: 11, MaxUsers: 9, MaxVHosts: 10,
			MaxFilterTerms: 5, HandshakeTimeout: 90 * time.Second},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%+v\nwant\n%+v", got, want)
	}
}

func TestEverySpellingOfAFileMeansTheSame(t *testing.T) {
	const plain = `data_dir = "données"
[storage]
budget = "1 GiB" # shared card
[[streams.defaults]]
pattern = "a*"
max_age = "1D"
[[streams.defaults]]
pattern = "b*"
max_length = 1000
`
	want := Default()
	want.DataDir, want.Storage.Budget = "données", 1<<30
	want.Streams.Defaults = []StreamDefaults{{Pattern: "a*", MaxAge: 24 * time.Hour}, {Pattern: "b*", MaxLength: 1000}}

	crlf := strings.ReplaceAll(plain, "\n", "\r\n")
	asUTF16 := func(order binary.AppendByteOrder, text string) string {
		var data []byte
		for _, word := range utf16.Encode([]rune(text)) {
			data = order.AppendUint16(data, word)
		}
		return string(data)
	}
	for name, text := range map[string]string{
		"plain":            plain,
		"no final newline": strings.TrimSpace(plain),
		"BOM and CRLF":     "\ufeff" + crlf,
		"CR":               strings.ReplaceAll(plain, "\n", "\r"),
		"UTF-16LE":         asUTF16(binary.LittleEndian, "\ufeff"+crlf),
		"UTF-16BE":         asUTF16(binary.BigEndian, "\ufeff"+crlf),
		"indented":         strings.ReplaceAll(plain, "\n", "  \n\t"),
		"dotted and inline": `"data_dir" = """
données"""
storage = {budget = 1_073_741_824}
streams.defaults = [
  {pattern = "a*", max_age = "24h"},
  # [not a header]
  {pattern = "b*", max_length = "1000", max_age = 0},
]`,
	} {
		t.Run(name, func(t *testing.T) {
			if got := mustLoad(t, text); !reflect.DeepEqual(got, want) {
				t.Errorf("got\n%+v\nwant\n%+v", got, want)
			}
		})
	}
}

func TestBadVariablesAndFlagsAreNamed(t *testing.T) {
	_, _, err := Load(Sources{
		Environ: []string{"RUNNEL_AMQP_HEARTBEAT=30", "RUNNEL_DATA_DIR="},
		Flags:   []Flag{{Name: "--amqp-addr", Key: "amqp.addr", Value: "5673"}},
	})
	const want = `RUNNEL_AMQP_HEARTBEAT: bad value "30": want 0, or a time from 1s to 65535s in whole seconds; did you mean "30s"?
RUNNEL_DATA_DIR: bad value "": want the path of a folder
--amqp-addr: bad value "5673": want HOST:PORT or :PORT; did you mean ":5673"?`
	if err == nil || err.Error() != want {
		t.Errorf("got\n%v\nwant\n%s", err, want)
	}
}

func TestWarnings(t *testing.T) {
	path := writeFile(t, "\n[[streams.defaults]]\npattern = '^logs'")
	_, got, err := Load(Sources{File: path, Environ: []string{
		"RUNNEL_DATADIR=secret", "RUNNEL_MAX_QUEUES=1", "RUNNEL_CONFIG_FILE=x", "RUNNEL_STREAMS_DEFAULTS_MAX_AGE=1D", "RUNNEL_HTTP_PORT=1",
	}})
	want := []string{
		path + `:2: the pattern "^logs" looks like a regular expression, but only * and ? are special`,
		"ignoring the unknown variable RUNNEL_DATADIR; did you mean RUNNEL_DATA_DIR?",
		"ignoring the unknown variable RUNNEL_MAX_QUEUES; did you mean RUNNEL_LIMITS_MAX_QUEUES?",
		"ignoring the unknown variable RUNNEL_CONFIG_FILE; did you mean RUNNEL_CONFIG?",
		"ignoring the unknown variable RUNNEL_STREAMS_DEFAULTS_MAX_AGE; [[streams.defaults]] can be set only in the config file",
		"ignoring the unknown variable RUNNEL_HTTP_PORT; the nearest known one is RUNNEL_HTTP_ADDR",
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and\n%s", err, strings.Join(got, "\n"))
	}
}

func TestUnreadableFiles(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.toml")
	_, _, err := Load(Sources{Environ: []string{"RUNNEL_CONFIG=" + missing}})
	if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), missing+`" named by RUNNEL_CONFIG`) {
		t.Errorf("missing file: %v", err)
	}
	for path, want := range map[string]string{
		t.TempDir(): "is a directory",
		writeFile(t, strings.Repeat("#", maxFileBytes+1)): "larger than the limit of 256 KiB",
	} {
		if _, _, err := Load(Sources{File: path}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add([]byte(withExample(referenceFile(f))))
	for _, text := range badFiles {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		l := loader{cfg: Default(), origins: map[string]string{}}
		l.readTOML("f", string(data))
		for _, err := range l.mistakes {
			if !startsWithLine.MatchString(err.Error()) || strings.Contains(err.Error(), "\n") {
				t.Errorf("not one line that starts with its place: %q", err)
			}
		}
	})
}
