package config

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"runnel/amqp"
	"runnel/internal/broker/filter"
	"runnel/internal/units"
)

const (
	maxForwards   = 256
	maxLabelBytes = 64
)

// Forward is one [[forward]] entry: an uplink.
type Forward struct {
	Name              string
	VHost             string
	Queue             string
	URL               Secret // see Target
	PasswordFile      string
	CAFile            string
	CertFile          string
	KeyFile           string
	Exchange          *string    // nil stands for each message's own
	RoutingKey        *string    // likewise
	Filter            amqp.Table // as the arguments of basic.consume; nil for none
	MaxBytesPerSecond int64      // 0 is no limit
	KeepUnsent        bool
}

// DefaultForward returns an entry before any of its keys is read.
func DefaultForward() Forward { return Forward{VHost: "/", KeepUnsent: true} }

// Target is the broker that an uplink's URL names.
type Target struct {
	TLS      bool
	Addr     string // HOST:PORT
	VHost    string
	User     string // "" if the URL names none
	Password Secret
}

// String returns the URL without its password.
func (t Target) String() string {
	scheme, login, vhost := "amqp", "", ""
	if t.TLS {
		scheme = "amqps"
	}
	if t.User != "" {
		login = url.User(t.User).String() + "@"
	}
	if t.VHost != "/" {
		vhost = "/" + strings.ReplaceAll(url.PathEscape(t.VHost), "@", "%40")
	}
	return scheme + "://" + login + t.Addr + vhost
}

// Target takes apart the URL, which Load has checked.
func (f Forward) Target() Target {
	target, _, _ := parseTarget(string(f.URL))
	return target
}

// ReadPassword returns the password, from its file if one is named.
func (f Forward) ReadPassword() (string, error) {
	if f.PasswordFile == "" {
		return string(f.Target().Password), nil
	}
	return readSecret("password_file", f.PasswordFile, 1)
}

// parseTarget's fix quotes nothing, as any part of a bad URL may be the password.
func parseTarget(text string) (target Target, fix string, ok bool) {
	const escapeFix = "in a password or a virtual host, write / as %2F, ? as %3F, # as %23, % as %25, @ as %40 and a space as %20"
	scheme, _, _ := strings.Cut(strings.ToLower(text), "://")
	if scheme != "amqp" && scheme != "amqps" {
		return Target{}, "start it with amqp:// or amqps://", false
	}
	u, err := url.Parse(text)
	switch {
	case err != nil, strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@"), u.Fragment != "":
		return Target{}, "a port is a number, and " + escapeFix, false
	case u.RawQuery != "":
		return Target{}, "it takes no options after a ?; certificates go in ca_file, cert_file and key_file", false
	case u.Hostname() == "":
		return Target{}, "the host is missing", false
	}
	password, _ := u.User.Password()
	target = Target{TLS: scheme == "amqps", VHost: "/", User: u.User.Username(), Password: Secret(password)}
	if len(u.Path) > 1 {
		target.VHost = u.Path[1:]
	}
	if len(target.VHost) > maxNameBytes {
		return Target{}, fmt.Sprintf("a virtual host has at most %d bytes", maxNameBytes), false
	}
	port := cmp.Or(u.Port(), "5672")
	if target.TLS {
		port = cmp.Or(u.Port(), "5671")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return Target{}, "a port is a number from 1 to 65535", false
	}
	target.Addr = net.JoinHostPort(u.Hostname(), port)
	return target, "", true
}

func (f *Forward) settings() []setting {
	return []setting{
		{"forward.name", labelField(&f.Name)},
		{"forward.vhost", nameField(&f.VHost)},
		{"forward.queue", nameField(&f.Queue)},
		{"forward.url", urlField(&f.URL)},
		{"forward.password_file", fileField(&f.PasswordFile)},
		{"forward.ca_file", fileField(&f.CAFile)},
		{"forward.cert_file", fileField(&f.CertFile)},
		{"forward.key_file", fileField(&f.KeyFile)},
		{"forward.exchange", overrideField(&f.Exchange)},
		{"forward.routing_key", overrideField(&f.RoutingKey)},
		{filterKey, filterField(&f.Filter)},
		{"forward.max_bytes_per_second", orZero(&f.MaxBytesPerSecond, sizeField(&f.MaxBytesPerSecond, 100, units.TiB))},
		{"forward.keep_unsent", boolField(&f.KeepUnsent)},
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

func urlField(target *Secret) field {
	const accepts = "amqp[s]://USER:PASSWORD@HOST:PORT/VHOST, where only HOST is needed"
	return field{accepts: accepts, secret: true, set: func(text string) (string, bool) {
		*target = Secret(text)
		_, fix, ok := parseTarget(text)
		return fix, ok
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
		if first, taken := named[f.Name]; taken && f.Name != "" {
			l.refuse(origin, "the name %q is taken by the [[forward]] at %s; each needs its own", f.Name, first)
		}
		named[f.Name] = origin
	}
}

// faults lists what is missing from an entry, or contradicts the rest of it.
func (f Forward) faults() (faults []string) {
	target := f.Target()
	for _, check := range []struct {
		failed bool
		fault  string
	}{
		{f.Name == "", `has no name; add one, such as name = "centre"`},
		{f.Queue == "", "has no queue; name the stream or queue to send"},
		{f.URL == "", `has no url; add one, such as url = "amqp://user@host"`},
		{f.PasswordFile != "" && target.Password != "", "has a password in both url and password_file; keep one of them"},
		{f.PasswordFile != "" && f.URL != "" && target.User == "", "has a password_file but no user; write the url as amqp://USER@HOST"},
		{(f.CertFile == "") != (f.KeyFile == ""), "needs both cert_file and key_file, or neither"},
		{f.CAFile+f.CertFile != "" && f.URL != "" && !target.TLS, "names certificates but would not use TLS; start the url with amqps://"},
	} {
		if check.failed {
			faults = append(faults, check.fault)
		}
	}
	return faults
}
