package cli

import (
	"errors"
	"net"
	"slices"
	"strconv"

	"runnel/internal/bench"
	"runnel/internal/bench/load"
	"runnel/internal/cli/command"
	"runnel/internal/cli/pubsub"
	"runnel/internal/config"
	"runnel/internal/link/client"
)

var (
	benchURLOption = command.Option{Name: "url", Placeholder: "[NAME=]URL", Summary: "amqp[s]://USER@HOST:PORT/VHOST or mqtt[s]://...; may be repeated"}
	privateOption  = command.Option{Name: "private", Summary: "measure the private broker too, after those of --url"}
	syncOption     = command.Option{Name: "sync", Placeholder: "MODES", Summary: "a private broker for each storage.sync: always, interval"}

	// These belong to the --url before them.
	pidOption           = command.Option{Name: "pid", Placeholder: "PID", Summary: "* its process, for CPU time and memory"}
	benchDataDirOption  = command.Option{Name: "data-dir", Placeholder: "DIR", Summary: "* its data folder, for bytes stored and free space"}
	tlsPortOption       = command.Option{Name: "tls-port", Placeholder: "PORT", Summary: "* its port for the TLS workloads, if the URL is plain"}
	benchPasswordOption = command.Option{Name: "password-file", Placeholder: "FILE", Summary: `* read its password from this file; "-" is standard input`}
	benchCAOption       = command.Option{Name: "ca-file", Placeholder: "FILE", Summary: "* trust these authorities, not the system's"}
	benchCertOption     = command.Option{Name: "cert-file", Placeholder: "FILE", Summary: "* a client certificate; the login if the URL has no user"}
	benchKeyOption      = command.Option{Name: "key-file", Placeholder: "FILE", Summary: "* the certificate's key"}
)

func benchTargets(c command.Call) (targets []load.Target, err error) {
	timeout, err := benchDuration(c, benchTimeoutOption)
	if err != nil {
		return nil, err
	}
	brokers, err := splitByURL(c)
	if err != nil {
		return nil, err
	}
	modes := listed(c, syncOption)
	if modes == nil && (c.Has(privateOption) || brokers == nil) {
		modes = []string{config.SyncAlways}
	}
	own, err := bench.PrivateTargets(modes)
	if err != nil {
		return nil, c.BadValue(syncOption, err)
	}
	for _, broker := range brokers {
		target, err := urlTarget(broker)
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
func splitByURL(c command.Call) (brokers []command.Call, err error) {
	belonging := []command.Option{benchURLOption, pidOption, benchDataDirOption, tlsPortOption, benchPasswordOption, benchCAOption, benchCertOption, benchKeyOption}
	used := map[command.Option]int{}
	for _, o := range c.Order {
		if o == benchURLOption {
			brokers = append(brokers, command.Call{Process: c.Process, Given: map[string][]string{}})
		}
		switch {
		case !slices.Contains(belonging, o):
			continue
		case o == benchDataDirOption && brokers == nil:
			return nil, command.UsageErrorf("--data-dir must follow its broker's --url; --dir says where the private broker goes")
		case brokers == nil:
			return nil, command.UsageErrorf("%s must follow its broker's --url", o.Flag())
		case brokers[len(brokers)-1].Has(o):
			return nil, command.UsageErrorf("%s is given twice for one --url", o.Flag())
		}
		brokers[len(brokers)-1].Given[o.Name] = []string{c.Values(o)[used[o]]}
		used[o]++
	}
	return brokers, nil
}

// urlTarget takes a call from splitByURL.
func urlTarget(c command.Call) (t load.Target, err error) {
	t.Name, t.URL, err = bench.CutName(c.Value(benchURLOption))
	if err != nil {
		return t, command.UsageErrorf("--url: %w", err)
	}
	t.URL, t.MQTT = bench.CutMQTT(t.URL)
	parsed, err := client.ParseURL(t.URL)
	if err != nil {
		return t, command.UsageErrorf("--url: %w", err)
	}
	password, hasPassword := parsed.User.Password()
	if hasPassword && password != pubsub.Guest {
		return t, command.UsageErrorf("--url holds a password, which every user of this machine can see; "+
			"leave it out and use --password-file, %s or the prompt", command.PasswordVariable)
	}
	if hasPassword || parsed.User == nil {
		c.Environ = nil // The variable's password is meant for another broker.
	}
	t.PID, err = strconv.Atoi(c.Value(pidOption))
	if c.Has(pidOption) && (err != nil || t.PID <= 0) {
		return t, c.BadValue(pidOption, errors.New("want a process ID"))
	}
	c.Given[benchURLOption.Name] = []string{t.URL}
	if c.Has(tlsPortOption) {
		if port, err := strconv.ParseUint(c.Value(tlsPortOption), 10, 16); err != nil || port == 0 {
			return t, c.BadValue(tlsPortOption, errors.New("want a port from 1 to 65535"))
		}
		if parsed.Scheme != "amqp" || t.MQTT {
			return t, command.UsageErrorf("--tls-port goes with an amqp:// URL; one with amqps:// or mqtts:// needs none")
		}
		parsed.Scheme, parsed.Host = "amqps", net.JoinHostPort(parsed.Hostname(), c.Value(tlsPortOption))
		t.TLSURL = parsed.String()
		c.Given[benchURLOption.Name] = []string{t.TLSURL}
	}
	e, err := pubsub.Endpoint(c, "")
	t.Password, t.CAFile, t.CertFile, t.KeyFile, t.DataDir = e.Password, e.CAFile, e.CertFile, e.KeyFile, c.Value(benchDataDirOption)
	return t, err
}
