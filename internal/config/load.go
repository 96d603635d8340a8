package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"runnel/internal/units"
)

const (
	variablePrefix = "RUNNEL_"
	fileVariable   = variablePrefix + "CONFIG"
)

// otherVariables are not settings. The last two are for the commands that act as clients.
var otherVariables = []string{fileVariable, variablePrefix + "URL", variablePrefix + "PASSWORD"}

// Sources are the places that settings come from, weakest first.
type Sources struct {
	// File is the config file. If it is "", RUNNEL_CONFIG may name one.
	File string
	// Environ holds NAME=VALUE pairs, as os.Environ returns them.
	Environ []string
	Flags   []Flag
	// Memory is what the process may use, which some defaults follow. 0 means ample.
	Memory int64
}

// Flag is a setting given on the command line.
type Flag struct {
	Name  string // as the user knows it: "--data-dir"
	Key   string // as the file spells it: "data_dir"
	Value string
}

// Load lays the sources over the defaults. The error has a line for each
// mistake, which starts with where it was made. Warnings are about things that
// look wrong but may be meant.
func Load(sources Sources) (cfg Config, warnings []string, err error) {
	l := loader{cfg: Default(), origins: map[string]string{}}
	if sources.File != "" {
		l.readFile(sources.File, "")
	} else if path := Variable(sources.Environ, fileVariable); path != "" {
		l.readFile(path, " named by "+fileVariable)
	}
	l.readVariables(sources.Environ)
	for _, flag := range sources.Flags {
		s, ok := findSetting(l.cfg.settings(), flag.Key)
		if !ok {
			panic("config: flag for the unknown key " + flag.Key)
		}
		l.setFromText(flag.Name, s, flag.Value)
	}
	if len(l.mistakes) == 0 {
		l.fitMemory(sources.Memory)
		l.checkIncomingBytes()
		l.checkTLS()
		l.checkReplication()
		l.checkForwards()
	}
	if len(l.mistakes) > 0 {
		return Config{}, l.warnings, errors.Join(l.mistakes...)
	}
	return l.cfg, l.warnings, nil
}

// A loader collects every mistake, so that one run shows them all.
type loader struct {
	cfg            Config
	origins        map[string]string // where each key was last set
	forwardOrigins []string          // where each of cfg.Forward starts
	warnings       []string
	mistakes       []error
}

func (l *loader) refuse(origin, format string, args ...any) {
	l.mistakes = append(l.mistakes, fmt.Errorf("%s: %w", origin, fmt.Errorf(format, args...)))
}

func (l *loader) setFromText(origin string, s setting, text string) {
	if err := s.read(text); err != nil {
		if s.secret {
			l.refuse(origin, "bad value (not shown): %w", err)
		} else {
			l.refuse(origin, "bad value %s: %w", quote(text), err)
		}
	}
	l.origins[s.key] = origin
}

// checkIncomingBytes refuses limits under which the largest message could never arrive.
func (l *loader) checkIncomingBytes() {
	limits := l.cfg.Limits
	if limits.MaxIncomingBytes >= limits.MaxMessageSize {
		return
	}
	l.refuse(l.origins[maxIncomingBytesKey], "%s (%s) is below %s (%s); raise the first or lower the second",
		maxIncomingBytesKey, units.FormatBytes(limits.MaxIncomingBytes),
		maxMessageSizeKey, units.FormatBytes(limits.MaxMessageSize))
}

func (l *loader) checkTLS() {
	tls := l.cfg.TLS
	hasPair := tls.CertFile != "" && tls.KeyFile != ""
	l.needs("amqp.tls_addr", l.cfg.AMQP.TLSAddr != "", "tls.cert_file and tls.key_file", hasPair)
	l.needs("http.tls_addr", l.cfg.HTTP.TLSAddr != "", "tls.cert_file and tls.key_file", hasPair)
	l.needs("mqtt.tls_addr", l.cfg.MQTT.TLSAddr != "", "tls.cert_file and tls.key_file", hasPair)
	l.needs("websocket.tls_addr", l.cfg.WebSocket.TLSAddr != "", "tls.cert_file and tls.key_file", hasPair)
	l.needs("tls.require_client_cert", tls.RequireClientCert, "tls.client_ca_file", tls.ClientCAFile != "")
}

// needs refuses a key that is set while what it depends on is not.
func (l *loader) needs(key string, isSet bool, needed string, isMet bool) {
	if isSet && !isMet {
		l.refuse(l.origins[key], "%s needs %s", key, needed)
	}
}

// excludes refuses two keys that are both set.
func (l *loader) excludes(key, other string, areBothSet bool) {
	if areBothSet {
		l.refuse(l.origins[key], "%s cannot go with %s (%s); keep one of them", key, other, l.origins[other])
	}
}

// Variable returns the last value that environ gives for name, or "".
func Variable(environ []string, name string) string {
	for _, pair := range slices.Backward(environ) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func variableName(key string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

func (l *loader) readVariables(environ []string) {
	byName := map[string]setting{}
	for _, s := range l.cfg.settings() {
		byName[variableName(s.key)] = s
	}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		if s, ok := byName[name]; ok {
			l.setFromText(name, s, value)
		} else if strings.HasPrefix(name, variablePrefix) && !slices.Contains(otherVariables, name) {
			// Not a mistake: Kubernetes makes RUNNEL_PORT and more for a service named runnel.
			l.warnings = append(l.warnings, "ignoring the unknown variable "+name+"; "+variableFix(name))
		}
	}
}

// quote shows user text safely and briefly.
func quote(text string) string {
	const most = 80
	text = hideLogins(text)
	if len(text) > most {
		return fmt.Sprintf("%.*q...", most, text)
	}
	return fmt.Sprintf("%q", text)
}
