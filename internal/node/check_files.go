package node

import (
	"fmt"
	"log/slog"
	"os"

	"runnel/internal/config"
	"runnel/internal/front/wire"
	"runnel/internal/link/client"
)

// CheckFiles tries the certificates and other files that a config names, and returns every fault.
func CheckFiles(cfg config.Config) (faults []error) {
	note := func(where string, err error) {
		if err != nil {
			faults = append(faults, fmt.Errorf("%s%w", where, err))
		}
	}
	if portsOf(&cfg).NeedTLS() {
		_, err := wire.LoadCertificates(cfg.TLS, slog.New(slog.DiscardHandler))
		note("", err)
	}
	for _, f := range cfg.Forward {
		where := fmt.Sprintf("[[forward]] %s: ", f.Name)
		_, err := f.ReadPassword(config.Target{})
		note(where, err)
		_, err = client.TLSConfig("", f.CAFile, f.CertFile, f.KeyFile)
		note(where, err)
	}
	note("", checkDefinitions(cfg.DefinitionsFile))
	r := cfg.Replication
	_, err := r.ReadSecret()
	note("", err)
	_, err = r.ReadEtcdPassword()
	note("", err)
	for _, named := range []struct{ key, path string }{
		{"replication.etcd_ca_file", r.EtcdCAFile},
		{"replication.etcd_cert_file", r.EtcdCertFile},
		{"replication.etcd_key_file", r.EtcdKeyFile},
	} {
		if named.path != "" {
			note(fmt.Sprintf("cannot read %s %q: ", named.key, named.path), checkReadable(named.path))
		}
	}
	return faults
}

func checkReadable(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return PathCause(err)
	}
	return file.Close()
}
