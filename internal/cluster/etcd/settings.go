package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
)

const (
	maxEndpoints = 16
	defaultPort  = "2379"
)

// Settings say where etcd is and how to get in.
type Settings struct {
	// Endpoints are http:// or https:// URLs. A bare HOST:PORT means https if
	// any of the files below is set.
	Endpoints      []string
	User, Password string
	// CAFile replaces the system's certificate authorities.
	CAFile string
	// CertFile and KeyFile are the client's certificate. They are read again for
	// each connection, so that a renewed one needs no restart.
	CertFile, KeyFile string
}

func (s Settings) hasTLSFiles() bool { return s.CAFile != "" || s.CertFile != "" || s.KeyFile != "" }

func (s Settings) urls() ([]string, error) {
	if len(s.Endpoints) == 0 || len(s.Endpoints) > maxEndpoints {
		return nil, fmt.Errorf("etcd needs 1 to %d endpoints, not %d", maxEndpoints, len(s.Endpoints))
	}
	urls := make([]string, len(s.Endpoints))
	for i, endpoint := range s.Endpoints {
		var err error
		if urls[i], err = s.url(endpoint); err != nil {
			// By number, since the text may hold a password.
			return nil, fmt.Errorf("etcd endpoint %d %w", i+1, err)
		}
	}
	return urls, nil
}

func (s Settings) url(endpoint string) (string, error) {
	switch {
	case strings.Contains(endpoint, "://"):
	case s.hasTLSFiles():
		endpoint = "https://" + endpoint
	default:
		endpoint = "http://" + endpoint
	}
	u, err := url.Parse(endpoint)
	switch {
	case err != nil, u.Scheme != "http" && u.Scheme != "https", u.Hostname() == "",
		u.Path != "" && u.Path != "/", u.RawQuery != "", u.Fragment != "":
		return "", errors.New("is not of the form http://HOST:PORT or https://HOST:PORT")
	case u.User != nil:
		return "", errors.New("holds a login, which has settings of its own")
	case u.Scheme == "http" && s.hasTLSFiles():
		return "", errors.New("starts with http://, so the certificate settings would not protect it: use https://")
	case u.Port() == "":
		u.Host = net.JoinHostPort(u.Hostname(), defaultPort)
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host}).String(), nil
}

func (s Settings) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.CAFile != "" {
		pem, err := os.ReadFile(s.CAFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read etcd's certificate authority: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("etcd's certificate authority %q holds no PEM certificate", s.CAFile)
		}
	}
	if (s.CertFile == "") != (s.KeyFile == "") {
		return nil, errors.New("a client certificate for etcd needs both a certificate file and a key file")
	}
	if s.CertFile != "" {
		config.GetClientCertificate = s.clientCertificate
		if _, err := s.clientCertificate(nil); err != nil {
			return nil, err
		}
	}
	return config, nil
}

func (s Settings) clientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	certificate, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot load the client certificate for etcd from %q and %q: %w", s.CertFile, s.KeyFile, err)
	}
	return &certificate, nil
}
