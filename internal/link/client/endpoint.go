package client

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// An Endpoint says how to reach a broker and log in.
type Endpoint struct {
	URL      string
	Password string // replaces the URL's, unless it is ""
	VHost    string // likewise

	// PEM files, for amqps. Without CAFile the system's authorities are trusted.
	// With a certificate and no user in the URL, the login is EXTERNAL.
	CAFile, CertFile, KeyFile string

	Name      string        // shown in the broker's list of connections
	Heartbeat time.Duration // 0 is ten seconds
	// Properties are more client properties.
	Properties amqp091.Table
}

// The library's errors quote the URL, and so the password.
var errURL = errors.New("want amqp://USER@HOST:PORT/VHOST or amqps://..., " +
	"with characters such as / ? # @ % and space percent-encoded inside each part")

// ParseURL checks an AMQP URL. Its error never quotes the text.
func ParseURL(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Opaque != "" {
		return nil, errURL
	}
	// An @ past the host means that a password has been cut in two by a / ? or #.
	_, rest, _ := strings.Cut(text, "//")
	if end := strings.IndexAny(rest, "/?#"); end >= 0 && strings.Contains(rest[end:], "@") {
		return nil, errURL
	}
	if uri, err := amqp091.ParseURI(text); err != nil || uri.Port < 1 || uri.Port > 65535 {
		return nil, errURL
	}
	return parsed, nil
}

// resolve lays the other fields over the URL.
func (e Endpoint) resolve() (amqp091.URI, error) {
	parsed, err := ParseURL(e.URL)
	if err != nil {
		return amqp091.URI{}, fmt.Errorf("bad URL: %w", err)
	}
	uri, _ := amqp091.ParseURI(e.URL) // checked above
	uri.Password, uri.Vhost = cmp.Or(e.Password, uri.Password), cmp.Or(e.VHost, uri.Vhost)
	uri.CACertFile = cmp.Or(e.CAFile, uri.CACertFile)
	uri.CertFile, uri.KeyFile = cmp.Or(e.CertFile, uri.CertFile), cmp.Or(e.KeyFile, uri.KeyFile)
	if uri.AuthMechanism == nil && uri.CertFile != "" && parsed.User == nil {
		uri.AuthMechanism = []string{"external"}
	}
	return uri, nil
}

// String is the URL without its password and query.
func (e Endpoint) String() string {
	uri, err := e.resolve()
	if err != nil {
		return "(a bad URL)"
	}
	shown := url.URL{Scheme: uri.Scheme, Host: address(uri)}
	if parsed, _ := ParseURL(e.URL); parsed.User != nil {
		shown.User = url.User(uri.Username)
	}
	if uri.Vhost == "/" {
		return shown.String()
	}
	return shown.String() + "/" + EscapeVHost(uri.Vhost)
}

// EscapeVHost spells a virtual host's name as the path of a URL.
func EscapeVHost(name string) string { return strings.ReplaceAll(url.PathEscape(name), "@", "%40") }

// Check reads the URL and the certificates, without connecting.
func (e Endpoint) Check() error {
	uri, err := e.resolve()
	if err == nil {
		_, err = tlsConfig(uri)
	}
	return err
}

func address(uri amqp091.URI) string { return net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)) }

func logins(uri amqp091.URI) ([]amqp091.Authentication, error) {
	if uri.AuthMechanism == nil {
		return []amqp091.Authentication{uri.PlainAuth()}, nil
	}
	var offered []amqp091.Authentication
	for _, mechanism := range uri.AuthMechanism {
		switch strings.ToLower(mechanism) {
		case "plain":
			offered = append(offered, uri.PlainAuth())
		case "amqplain":
			offered = append(offered, uri.AMQPlainAuth())
		case "external":
			offered = append(offered, &amqp091.ExternalAuth{})
		default:
			return nil, fmt.Errorf("the URL's auth_mechanism is %.40q; want plain, amqplain or external", mechanism)
		}
	}
	return offered, nil
}

// tlsConfig returns nil for a plain connection.
func tlsConfig(uri amqp091.URI) (*tls.Config, error) {
	if uri.Scheme != "amqps" {
		if uri.CACertFile+uri.CertFile+uri.KeyFile != "" {
			return nil, errors.New("certificates are given, but the URL starts with amqp:// and not amqps://")
		}
		return nil, nil
	}
	return TLSConfig(cmp.Or(uri.ServerName, uri.Host), uri.CACertFile, uri.CertFile, uri.KeyFile)
}

// TLSConfig reads the files, any of which may be "".
func TLSConfig(host, caFile, certFile, keyFile string) (*tls.Config, error) {
	config := &tls.Config{ServerName: host}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read the CA file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the CA file %q holds no PEM certificate", caFile)
		}
	}
	if certFile == "" && keyFile != "" {
		return nil, errors.New("a key file is given without its certificate")
	}
	if certFile != "" {
		// One file may hold both.
		certificate, err := tls.LoadX509KeyPair(certFile, cmp.Or(keyFile, certFile))
		if err != nil {
			return nil, fmt.Errorf("cannot load the client certificate %q and its key: %w", certFile, err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}
