package cli

import (
	"errors"
	"net"
	"slices"
	"strconv"

	"runnel/internal/bench"
	"runnel/internal/bench/load"
	"runnel/internal/client"
	"runnel/internal/config"
)

var (
	benchURLOption = option{name: "url", placeholder: "[NAME=]URL", summary: "a broker, as amqp[s]://USER@HOST:PORT/VHOST; may be repeated"}
	privateOption  = option{name: "private", summary: "measure the private broker too, after those of --url"}
	syncOption     = option{name: "sync", placeholder: "MODES", summary: "a private broker for each storage.sync: always, interval"}

	// These belong to the --url before them.
	pidOption           = option{name: "pid", placeholder: "PID", summary: "* its process, for CPU time and memory"}
	benchDataDirOption  = option{name: "data-dir", placeholder: "DIR", summary: "* its data folder, for bytes stored and free space"}
	tlsPortOption       = option{name: "tls-port", placeholder: "PORT", summary: "* its port for the TLS workloads, if the URL is plain"}
	benchPasswordOption = option{name: "password-file", placeholder: "FILE", summary: `* read its password from this file; "-" is standard input`}
	benchCAOption       = option{name: "ca-file", placeholder: "FILE", summary: "* trust these authorities, not the system's"}
	benchCertOption     = option{name: "cert-file", placeholder: "FILE", summary: "* a client certificate; the login if the URL has no user"}
	benchKeyOption      = option{name: "key-file", placeholder: "FILE", summary: "* the certificate's key"}
)

func (c call) benchTargets() (targets []load.Target, err error) {
	timeout, err := c.benchDuration(benchTimeoutOption)
	if err != nil {
		return nil, err
	}
	brokers, err := c.splitByURL()
	if err != nil {
		return nil, err
	}
	modes := c.listed(syncOption)
	if modes == nil && (c.has(privateOption) || brokers == nil) {
		modes = []string{config.SyncAlways}
	}
	own, err := bench.PrivateTargets(modes)
	if err != nil {
		return nil, c.badValue(syncOption, err)
	}
	for _, broker := range brokers {
		target, err := broker.urlTarget()
		if err != nil {
			return nil, err
		}
		targets = append(targets, target)
	}
	targets = append(targets, own...)
	for i := range targets {
		targets[i].Timeout = timeout
	}
	return targets, nil
}

// splitByURL returns a call for each --url, with only the flags that belong to it.
func (c call) splitByURL() (brokers []call, err error) {
	belonging := []option{benchURLOption, pidOption, benchDataDirOption, tlsPortOption, benchPasswordOption, benchCAOption, benchCertOption, benchKeyOption}
	used := map[option]int{}
	for _, o := range c.order {
		if o == benchURLOption {
			brokers = append(brokers, call{process: c.process, given: map[string][]string{}})
		}
		switch {
		case !slices.Contains(belonging, o):
			continue
		case o == benchDataDirOption && brokers == nil:
			return nil, usageErrorf("--data-dir must follow its broker's --url; --dir says where the private broker goes")
		case brokers == nil:
			return nil, usageErrorf("%s must follow its broker's --url", o.flag())
		case brokers[len(brokers)-1].has(o):
			return nil, usageErrorf("%s is given twice for one --url", o.flag())
		}
		brokers[len(brokers)-1].given[o.name] = []string{c.values(o)[used[o]]}
		used[o]++
	}
	return brokers, nil
}

// urlTarget takes a call from splitByURL.
func (c call) urlTarget() (t load.Target, err error) {
	t.Name, t.URL, err = bench.CutName(c.value(benchURLOption))
	if err != nil {
		return t, usageErrorf("--url: %w", err)
	}
	parsed, err := client.ParseURL(t.URL)
	if err != nil {
		return t, usageErrorf("--url: %w", err)
	}
	password, hasPassword := parsed.User.Password()
	if hasPassword && password != guest {
		return t, usageErrorf("--url holds a password, which every user of this machine can see; "+
			"leave it out and use --password-file, %s or the prompt", passwordVariable)
	}
	if hasPassword || parsed.User == nil {
		c.environ = nil // The variable's password is meant for another broker.
	}
	t.PID, err = strconv.Atoi(c.value(pidOption))
	if c.has(pidOption) && (err != nil || t.PID <= 0) {
		return t, c.badValue(pidOption, errors.New("want a process ID"))
	}
	c.given[benchURLOption.name] = []string{t.URL}
	if c.has(tlsPortOption) {
		if port, err := strconv.ParseUint(c.value(tlsPortOption), 10, 16); err != nil || port == 0 {
			return t, c.badValue(tlsPortOption, errors.New("want a port from 1 to 65535"))
		}
		if parsed.Scheme != "amqp" {
			return t, usageErrorf("--tls-port goes with an amqp:// URL; one with amqps:// needs none")
		}
		parsed.Scheme, parsed.Host = "amqps", net.JoinHostPort(parsed.Hostname(), c.value(tlsPortOption))
		t.TLSURL = parsed.String()
		c.given[benchURLOption.name] = []string{t.TLSURL}
	}
	e, err := c.endpoint("")
	t.Password, t.CAFile, t.CertFile, t.KeyFile, t.DataDir = e.Password, e.CAFile, e.CertFile, e.KeyFile, c.value(benchDataDirOption)
	return t, err
}
