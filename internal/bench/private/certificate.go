package private

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"time"
)

// newCertificate returns a self-signed certificate for 127.0.0.1 and its key, in
// PEM. Its dates allow for a clock that is wrong, or is set during the run.
func newCertificate() (certificate, key []byte, err error) {
	secret, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "runnel bench"
	if certificate, err = x509.CreateCertificate(rand.Reader, template, template, secret.Public(), secret); err != nil {
		return nil, nil, err
	}
	if key, err = x509.MarshalECPrivateKey(secret); err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key}), nil
}

// NewTLS returns settings with a throw-away certificate, which serve both ends
// of a connection on loopback.
func NewTLS() (*tls.Config, error) {
	certificate, key, err := newCertificate()
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AppendCertsFromPEM(certificate)
	return config, nil
}
