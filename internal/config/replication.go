package config

import (
	"fmt"
	"net"
	"net/url"
	"strings"
)

const (
	minSecretLength = 16
	maxCopies       = 16
	maxEtcdServers  = 16
	replicationPort = "5679" // only suggested; listen has no default
)

// Replication is the [replication] section.
type Replication struct {
	Secret     Secret // see ReadSecret
	SecretFile string
	Listen     string
	Follow     string // never set together with Etcd
	Advertise  string // "" is worked out from Listen
	Name       string // "" stands for the host name
	MinCopies  int    // the leader's own included

	Etcd             []string // http or https URLs with no path and no final slash
	EtcdPrefix       string
	EtcdUser         string
	EtcdPassword     Secret // see ReadEtcdPassword
	EtcdPasswordFile string
	EtcdCAFile       string
	EtcdCertFile     string
	EtcdKeyFile      string
}

// Enabled reports whether this node is part of a cluster.
func (r Replication) Enabled() bool { return r.Listen != "" || r.Follow != "" }

// ReadSecret returns the cluster's secret, from its file if one is named. Load
// does not read that file, since most commands have no right to.
func (r Replication) ReadSecret() (string, error) {
	if r.SecretFile == "" {
		return string(r.Secret), nil
	}
	return readSecret("replication.secret_file", r.SecretFile, minSecretLength)
}

// ReadEtcdPassword returns the password for etcd, from its file if one is named.
func (r Replication) ReadEtcdPassword() (string, error) {
	if r.EtcdPasswordFile == "" {
		return string(r.EtcdPassword), nil
	}
	return readSecret("replication.etcd_password_file", r.EtcdPasswordFile, 1)
}

func (r *Replication) settings() []setting {
	return []setting{
		{"replication.secret", secretField(&r.Secret, minSecretLength)},
		{"replication.secret_file", fileField(&r.SecretFile)},
		{"replication.listen", optionalAddrField(&r.Listen, replicationPort)},
		{"replication.follow", orEmpty(&r.Follow, peerField(&r.Follow))},
		{"replication.advertise", orEmptyFor("the default", &r.Advertise, peerField(&r.Advertise))},
		{"replication.name", orEmptyFor("the default", &r.Name, labelField(&r.Name))},
		{"replication.min_copies", countField(&r.MinCopies, 1, maxCopies)},
		{"replication.etcd", listField(&r.Etcd, "a list of URLs", maxEtcdServers, etcdField)},
		{"replication.etcd_prefix", nameField(&r.EtcdPrefix)},
		{"replication.etcd_user", orEmpty(&r.EtcdUser, nameField(&r.EtcdUser))},
		{"replication.etcd_password", secretField(&r.EtcdPassword, 1)},
		{"replication.etcd_password_file", fileField(&r.EtcdPasswordFile)},
		{"replication.etcd_ca_file", fileField(&r.EtcdCAFile)},
		{"replication.etcd_cert_file", fileField(&r.EtcdCertFile)},
		{"replication.etcd_key_file", fileField(&r.EtcdKeyFile)},
	}
}

// peerField takes an address that another machine can dial.
func peerField(target *string) field {
	return field{accepts: "HOST:PORT", set: func(text string) (string, bool) {
		if fix, ok := addrField(target, replicationPort).set(text); !ok {
			return fix, false
		}
		host, port, _ := net.SplitHostPort(text)
		if host == "" || net.ParseIP(host).IsUnspecified() || strings.Trim(port, "0") == "" {
			return "name one machine and one port", false
		}
		return "", true
	}}
}

func etcdField(target *string) field {
	return field{accepts: "http://HOST:PORT or https://HOST:PORT", set: func(text string) (string, bool) {
		if strings.Contains(text, "@") {
			return "the login goes in etcd_user and etcd_password", false
		}
		if isAddr(text) {
			return didYouMean("http://" + text), false
		}
		u, err := url.Parse(text)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
			return "", false
		}
		*target = u.Scheme + "://" + u.Host
		return "", true
	}}
}

func (l *loader) checkReplication() {
	r := l.cfg.Replication
	const secret = "replication.secret or replication.secret_file, the same on every node"
	hasSecret, hasEtcd := r.Secret != "" || r.SecretFile != "", len(r.Etcd) > 0
	hasEtcdPassword := r.EtcdPassword != "" || r.EtcdPasswordFile != ""
	l.needs("replication.listen", r.Listen != "", secret, hasSecret)
	l.needs("replication.follow", r.Follow != "", secret, hasSecret)
	l.excludes("replication.secret", "replication.secret_file", r.Secret != "" && r.SecretFile != "")
	l.excludes("replication.follow", "replication.etcd", r.Follow != "" && hasEtcd)
	l.needs("replication.etcd", hasEtcd, "replication.listen, since any node may be elected", r.Listen != "")
	l.needs("replication.min_copies", r.MinCopies > 1,
		fmt.Sprintf("replication.listen, since a node alone never has %d copies", r.MinCopies), r.Enabled())
	l.excludes("replication.etcd_password", "replication.etcd_password_file", r.EtcdPassword != "" && r.EtcdPasswordFile != "")
	l.needs("replication.etcd_password", r.EtcdPassword != "", "replication.etcd_user", r.EtcdUser != "")
	l.needs("replication.etcd_password_file", r.EtcdPasswordFile != "", "replication.etcd_user", r.EtcdUser != "")
	l.needs("replication.etcd_user", r.EtcdUser != "", "replication.etcd_password or replication.etcd_password_file", hasEtcdPassword)
	l.needs("replication.etcd_cert_file", r.EtcdCertFile != "", "replication.etcd_key_file", r.EtcdKeyFile != "")
	l.needs("replication.etcd_key_file", r.EtcdKeyFile != "", "replication.etcd_cert_file", r.EtcdCertFile != "")
}
