package wire

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"sync/atomic"
	"time"

	"runnel/internal/config"
	"runnel/internal/textfile"
)

// maxPEMBytes is several times a whole system's bundle of authorities.
const maxPEMBytes = 1 << 20

// Certificates is what new TLS connections are set up with.
type Certificates struct {
	logger  *slog.Logger
	current atomic.Pointer[tls.Config]
	signers chan struct{}
}

// LoadCertificates reads the files that the config names.
func LoadCertificates(files config.TLS, logger *slog.Logger) (*Certificates, error) {
	c := &Certificates{logger: logger, signers: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))}
	return c, c.Load(files)
}

// Load reads all the files, and changes nothing if one is at fault.
func (c *Certificates) Load(files config.TLS) error {
	certPEM, err := readPEM("tls.cert_file", files.CertFile)
	if err != nil {
		return err
	}
	keyPEM, err := readPEM("tls.key_file", files.KeyFile)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return fmt.Errorf("cannot use tls.cert_file %q with tls.key_file %q: %w; they must be a certificate and its unencrypted key, in PEM", files.CertFile, files.KeyFile, err)
	}
	if signer, ok := pair.PrivateKey.(crypto.Signer); ok {
		pair.PrivateKey = boundedSigner{signer, c.signers}
	}
	// Without resumption, every connection is judged by the authorities of the day.
	settings := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true}
	if files.ClientCAFile != "" {
		authorities, err := readPEM("tls.client_ca_file", files.ClientCAFile)
		if err != nil {
			return err
		}
		settings.ClientCAs, settings.ClientAuth = x509.NewCertPool(), tls.VerifyClientCertIfGiven
		if !settings.ClientCAs.AppendCertsFromPEM(authorities) {
			return fmt.Errorf("tls.client_ca_file %q holds no certificate in PEM", files.ClientCAFile)
		}
		if files.RequireClientCert {
			settings.ClientAuth = tls.RequireAndVerifyClientCert
		}
	}
	c.current.Store(settings)
	// Clients judge by their own clocks, and this one may be wrong, so it is no reason to refuse.
	now, leaf := time.Now(), pair.Leaf
	if leaf != nil && (now.Before(leaf.NotBefore) || now.After(leaf.NotAfter)) {
		c.logger.Warn("the TLS certificate "+outOfDate(leaf, now), "file", files.CertFile)
	}
	return nil
}

// Expiry returns when the server's certificate ends.
func (c *Certificates) Expiry() time.Time { return c.current.Load().Certificates[0].Leaf.NotAfter }

func outOfDate(certificate *x509.Certificate, now time.Time) string {
	format := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	return fmt.Sprintf("is valid from %s to %s, and this machine's clock says %s; set the clock or renew the certificate",
		format(certificate.NotBefore), format(certificate.NotAfter), format(now))
}

func readPEM(key, path string) ([]byte, error) {
	if path == "" {
		return nil, fmt.Errorf("a TLS listener needs %s", key)
	}
	contents, err := textfile.Read(path, maxPEMBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s %q: %w", key, path, err)
	}
	return contents, nil
}

// boundedSigner leaves processors to established clients when many connect at
// once. With an RSA key, the signature is most of a handshake's work.
type boundedSigner struct {
	crypto.Signer
	tokens chan struct{}
}

func (s boundedSigner) Sign(random io.Reader, digest []byte, options crypto.SignerOpts) ([]byte, error) {
	s.tokens <- struct{}{}
	defer func() { <-s.tokens }()
	return s.Signer.Sign(random, digest, options)
}
