package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"runnel/amqp"
	"runnel/internal/broker/filter"
	"runnel/internal/units"
)

const (
	maxForwards   = 256
	maxLabelBytes = 64
)

// The values of Forward.Direction.
const (
	// Push sends a queue of this broker to the far side.
	Push = "push"
	// Pull brings a queue of the far side here.
	Pull = "pull"
)

// Forward is one [[forward]] entry: a link to another broker.
type Forward struct {
	Name              string
	Direction         string // Push or Pull
	VHost             string
	Queue             string
	URLs              []Secret // see Targets
	PasswordFile      string
	CAFile            string
	CertFile          string
	KeyFile           string
	Exchange          *string // nil stands for each message's own
	RoutingKey        *string // likewise
	RoutingKeyPrefix  string
	Filter            amqp.Table // filter and keys, as the arguments of basic.consume; nil for neither
	MaxBytesPerSecond int64      // 0 is no limit
	KeepUnsent        bool
	Linger            time.Duration
	Heartbeat         time.Duration // whole seconds; 0 is the link's default
	LiveFirst         bool
	DeadLetter        string // a queue of VHost; "" for none
	StartAt           string // where a pull first reads a stream, as x-stream-offset; "" is "first"
	ClientID          string // for MQTT, like the next two; "" has one made up
	MQTTVersion       string // MQTT5, MQTT311 or ""
	MaxInFlight       int    // 0 leaves it to the far side
}

// DefaultForward returns an entry before any of its keys is read.
func DefaultForward() Forward { return Forward{Direction: Push, VHost: "/", KeepUnsent: true} }

// Pulls reports whether Queue is the far side's.
func (f Forward) Pulls() bool { return f.Direction == Pull }

// Destination returns where the link publishes a message. With a prefix, the key may be too long for that.
func (f Forward) Destination(exchange, key string) (string, string) {
	if f.Exchange != nil {
		exchange = *f.Exchange
	}
	if f.RoutingKey != nil {
		key = *f.RoutingKey
	}
	return exchange, f.RoutingKeyPrefix + key
}

// Pushes returns the entries that read a queue of this broker.
func Pushes(entries []Forward) []Forward {
	return slices.DeleteFunc(slices.Clone(entries), Forward.Pulls)
}

// SiteName returns what this box is called in the messages that it sends on.
func (c Config) SiteName() string {
	host, _ := os.Hostname() // it fails only without a kernel to ask
	return cmp.Or(c.Site, host)
}

func (f *Forward) settings() []setting {
	return []setting{
		{"forward.name", labelField(&f.Name)},
		{"forward.direction", choiceField(&f.Direction, Push, Pull)},
		{"forward.vhost", nameField(&f.VHost)},
		{"forward.queue", nameField(&f.Queue)},
		{"forward.url", urlField(&f.URLs)},
		{"forward.password_file", fileField(&f.PasswordFile)},
		{"forward.ca_file", fileField(&f.CAFile)},
		{"forward.cert_file", fileField(&f.CertFile)},
		{"forward.key_file", fileField(&f.KeyFile)},
		{"forward.exchange", overrideField(&f.Exchange)},
		{"forward.routing_key", overrideField(&f.RoutingKey)},
		{"forward.routing_key_prefix", orEmpty(&f.RoutingKeyPrefix, nameField(&f.RoutingKeyPrefix))},
		{filterKey, filterField(&f.Filter)},
		{"forward.keys", keysField(&f.Filter)},
		{"forward.max_bytes_per_second", orZero(&f.MaxBytesPerSecond, sizeField(&f.MaxBytesPerSecond, 100, units.TiB))},
		{"forward.keep_unsent", boolField(&f.KeepUnsent)},
		{"forward.linger", orZero(&f.Linger, durationField(&f.Linger, time.Millisecond, 24*time.Hour))},
		{"forward.heartbeat", secondsField(&f.Heartbeat, 12*time.Hour)},
		{"forward.live_first", boolField(&f.LiveFirst)},
		{"forward.dead_letter", orEmpty(&f.DeadLetter, nameField(&f.DeadLetter))},
		{"forward.start_at", orEmptyFor("the oldest message", &f.StartAt, startField(&f.StartAt))},
		{"forward.client_id", orEmptyFor("one that is made up", &f.ClientID, nameField(&f.ClientID))},
		{"forward.mqtt_version", orEmptyFor("the newer that works", &f.MQTTVersion, choiceField(&f.MQTTVersion, MQTT5, MQTT311))},
		{"forward.max_in_flight", countField(&f.MaxInFlight, 0, maxInFlight)},
	}
}

// labelField takes a name that needs no quoting in a command, a path or a log.
func labelField(target *string) field {
	isOther := func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Digit, unicode.Mark) && !strings.ContainsRune(".-_", r)
	}
	accepts := fmt.Sprintf("up to %d bytes of letters, digits, dots, dashes and underscores", maxLabelBytes)
	return field{accepts: accepts, freeText: true, set: func(text string) (string, bool) {
		*target = text
		return "", text != "" && len(text) <= maxLabelBytes && !strings.ContainsFunc(text, isOther)
	}}
}

func startField(target *string) field {
	return field{accepts: `"first", "next", "current", an offset or an age such as "1h"`, set: func(text string) (string, bool) {
		*target = text
		_, notOffset := strconv.ParseUint(text, 10, 62)
		_, notAge := units.ParseAge(text)
		return "", notOffset == nil || notAge == nil || text == "first" || text == "next" || text == "current"
	}}
}

// overrideField takes a name for which "" and "left out" differ.
func overrideField(target **string) field {
	return field{accepts: fmt.Sprintf("up to %d bytes", maxNameBytes), freeText: true, set: func(text string) (string, bool) {
		*target = &text
		return "", len(text) <= maxNameBytes
	}}
}

func (l *loader) checkForwards() {
	if len(l.cfg.Forward) > maxForwards {
		l.refuse(l.forwardOrigins[maxForwards], "there may be at most %d [[forward]] entries", maxForwards)
		return
	}
	named := map[string]string{}
	for i, f := range l.cfg.Forward {
		origin := l.forwardOrigins[i]
		for _, fault := range f.faults() {
			l.refuse(origin, "this [[forward]] %s", fault)
		}
		if _, err := filter.Parse(f.Filter, l.cfg.Limits.MaxFilterTerms); err != nil {
			l.refuse(origin, "this [[forward]] has a bad filter: %w", err)
		}
		if err := checkKeys(f.Filter, l.cfg.Limits.MaxFilterTerms); err != nil {
			l.refuse(origin, "this [[forward]] has bad keys: %w", err)
		}
		if first, taken := named[f.Name]; taken && f.Name != "" {
			l.refuse(origin, "the name %q is taken by the [[forward]] at %s; each needs its own", f.Name, first)
		}
		named[f.Name] = origin
		if at := slices.IndexFunc(l.cfg.Forward[:i], f.sharesClientID); at >= 0 {
			l.refuse(origin, "the [[forward]] at %s has the same client_id, so each would keep ending the other's connection", l.forwardOrigins[at])
		}
	}
}

// Check is for an entry that no file has given. It returns all that Load would refuse.
func (f Forward) Check(maxFilterTerms int) error {
	var faults []error
	note := func(key string, err error) {
		if err != nil {
			faults = append(faults, fmt.Errorf("its %s is not valid: %w", key, err))
		}
	}
	if f.Name != "" {
		note("name", labelField(new(string)).read(f.Name))
	}
	for _, url := range f.URLs {
		note("url", urlField(new([]Secret)).read(string(url)))
	}
	for _, name := range []*string{&f.VHost, &f.Queue, f.Exchange, f.RoutingKey, &f.RoutingKeyPrefix, &f.DeadLetter} {
		if name != nil && len(*name) > maxNameBytes {
			faults = append(faults, fmt.Errorf("the name %s has more than %d bytes", quote(*name), maxNameBytes))
		}
	}
	_, err := filter.Parse(f.Filter, maxFilterTerms)
	note("filter", cmp.Or(err, checkKeys(f.Filter, maxFilterTerms)))
	if len(faults) == 0 {
		for _, fault := range f.faults() {
			faults = append(faults, errors.New("it "+fault))
		}
	}
	return errors.Join(faults...)
}

// faults lists what is missing from an entry, or contradicts the rest of it.
func (f Forward) faults() (faults []string) {
	targets := f.Targets()
	some := func(is func(Target) bool) bool { return slices.ContainsFunc(targets, is) }
	for _, check := range []struct {
		failed bool
		fault  string
	}{
		{f.Name == "", `has no name; add one, such as name = "centre"`},
		{f.Queue == "", "has no queue; name the stream or queue to send"},
		{len(targets) == 0, `has no url; add one, such as url = "amqp://user@host"`},
		{some(func(t Target) bool { return t.MQTT != targets[0].MQTT }), "has both AMQP and MQTT in its url; a list is of one kind"},
		{f.PasswordFile != "" && some(func(t Target) bool { return t.Password != "" }), "has a password in both url and password_file; keep one of them"},
		{f.PasswordFile != "" && some(func(t Target) bool { return t.User == "" }), "has a password_file but no user; write the url as amqp://USER@HOST"},
		{(f.CertFile == "") != (f.KeyFile == ""), "needs both cert_file and key_file, or neither"},
		{f.CAFile+f.CertFile != "" && some(func(t Target) bool { return !t.TLS }), "names certificates but would not use TLS; start the url with amqps:// or mqtts://"},
		{f.Pulls() && f.LiveFirst, "pulls, and live_first is only for a push"},
		{f.StartAt != "" && (!f.Pulls() || some(func(t Target) bool { return t.MQTT })), "has start_at, which is only for a pull over AMQP"},
		{!f.Pulls() && f.DeadLetter != "" && f.DeadLetter == f.Queue, "has its own queue as dead_letter; name another"},
	} {
		if check.failed {
			faults = append(faults, check.fault)
		}
	}
	return append(faults, f.mqttFaults(targets)...)
}
