package bench

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"runnel/internal/bench/load"
	"runnel/internal/bench/private"
	"runnel/internal/config"
)

// PrivateTargets returns a private broker for each mode of storage.sync.
func PrivateTargets(modes []string) (targets []load.Target, err error) {
	names := map[string]string{config.SyncAlways: "private", config.SyncInterval: "private-interval"}
	for i, mode := range modes {
		if names[mode] == "" || slices.Contains(modes[:i], mode) {
			return nil, errors.New("want always, interval, or always,interval")
		}
		targets = append(targets, load.Target{Name: names[mode], Private: &private.Broker{Sync: mode}})
	}
	return targets, nil
}

// CutName splits [NAME=]URL. It does not quote a bad name, which may be part of a password.
func CutName(value string) (name, url string, err error) {
	const maxBytes = 24 // keeps a table of two brokers within 100 columns
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
	name, url, found := strings.Cut(value, "=")
	if !found || strings.Contains(name, "://") { // An equals sign after the scheme belongs to the URL.
		return "", value, nil
	}
	if name == "" || len(name) > maxBytes || strings.Trim(name, allowed) != "" {
		return "", "", fmt.Errorf("want a NAME of 1 to %d letters, digits, dots, dashes and underscores", maxBytes)
	}
	return name, url, nil
}

// CutMQTT turns an mqtt[s]:// URL into the amqp[s]:// one of the same login, host and
// port, so that one parser reads both. It returns any other URL as it is.
func CutMQTT(text string) (amqpURL string, isMQTT bool) {
	parsed, err := url.Parse(text)
	if err != nil {
		return text, false
	}
	port, isMQTT := map[string]string{"mqtt": "1883", "mqtts": "8883"}[parsed.Scheme]
	if !isMQTT {
		return text, false
	}
	parsed.Scheme = strings.Replace(parsed.Scheme, "mqtt", "amqp", 1)
	parsed.Host = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), port))
	return parsed.String(), true
}
