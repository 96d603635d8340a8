package config

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
)

const maxURLs = 16

var usualPorts = map[string]string{"amqp": "5672", "amqps": "5671", "mqtt": "1883", "mqtts": "8883"}

// Target is the broker that one of a link's URLs names.
type Target struct {
	MQTT, TLS bool
	Addr      string // HOST:PORT
	VHost     string
	User      string // "" if the URL names none
	Password  Secret
}

// String returns the URL without its password.
func (t Target) String() string {
	scheme, login, vhost := "amqp", "", ""
	if t.MQTT {
		scheme = "mqtt"
	}
	if t.TLS {
		scheme += "s"
	}
	if t.User != "" {
		login = url.User(t.User).String() + "@"
	}
	if t.VHost != "/" {
		vhost = "/" + strings.ReplaceAll(url.PathEscape(t.VHost), "@", "%40")
	}
	return scheme + "://" + login + t.Addr + vhost
}

// Host returns Addr without its port.
func (t Target) Host() string {
	host, _, _ := net.SplitHostPort(t.Addr)
	return host
}

// Targets takes apart the URLs, which Load or Check has passed.
func (f Forward) Targets() []Target {
	targets := make([]Target, len(f.URLs))
	for i, text := range f.URLs {
		targets[i], _, _ = parseTarget(string(text))
	}
	return targets
}

// ReadPassword returns the password for a target, from the file if one is named.
func (f Forward) ReadPassword(t Target) (string, error) {
	if f.PasswordFile == "" {
		return string(t.Password), nil
	}
	return readSecret("password_file", f.PasswordFile, 1)
}

// urlField is no listField, which splits at commas and quotes its items.
func urlField(target *[]Secret) field {
	const accepts = "amqp[s]://USER:PASSWORD@HOST:PORT/VHOST or mqtt[s]://..., where only HOST is needed, or a list of them"
	add := func(text string) (string, bool) {
		text = strings.TrimSpace(text)
		*target = append(*target, Secret(text))
		_, fix, ok := parseTarget(text)
		return fix, ok
	}
	return field{accepts: accepts, secret: true, set: add, setNested: func(value any) (string, bool) {
		items, _ := value.([]any)
		if len(items) == 0 || len(items) > maxURLs {
			return fmt.Sprintf("a list has 1 to %d", maxURLs), false
		}
		for i, item := range items {
			text, _ := item.(string)
			if fix, ok := add(text); !ok {
				return fmt.Sprintf("in item %d, %s", i+1, fix), false
			}
		}
		return "", true
	}}
}

// parseTarget's fix quotes nothing, as any part of a bad URL may be the password.
func parseTarget(text string) (target Target, fix string, ok bool) {
	const escapeFix = "in a password or a virtual host, write / as %2F, ? as %3F, # as %23, % as %25, @ as %40 and a space as %20"
	scheme, _, _ := strings.Cut(strings.ToLower(text), "://")
	if usualPorts[scheme] == "" {
		return Target{}, "start it with amqp://, amqps://, mqtt:// or mqtts://", false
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
	target = Target{
		MQTT: strings.HasPrefix(scheme, "mqtt"), TLS: strings.HasSuffix(scheme, "s"),
		VHost: "/", User: u.User.Username(), Password: Secret(password),
	}
	if len(u.Path) > 1 {
		target.VHost = u.Path[1:]
	}
	if target.MQTT && len(u.Path) > 1 {
		return Target{}, "an MQTT url has no path; for a runnel's virtual host, write the user as VHOST%3AUSER", false
	}
	if len(target.VHost) > maxNameBytes {
		return Target{}, fmt.Sprintf("a virtual host has at most %d bytes", maxNameBytes), false
	}
	port := cmp.Or(u.Port(), usualPorts[scheme])
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return Target{}, "a port is a number from 1 to 65535", false
	}
	target.Addr = net.JoinHostPort(u.Hostname(), port)
	return target, "", true
}
