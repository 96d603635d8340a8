package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// IssueCertificate makes a certificate that is valid for a day around a time. Without
// an issuer it is an authority.
func IssueCertificate(t *testing.T, issuer *tls.Certificate, name string, around time.Time) *tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: around.Add(-12 * time.Hour), NotAfter: around.Add(12 * time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// TLSBroker has both TLS ports, and one authority for itself and its clients.
type TLSBroker struct {
	*Broker
	Dir       string
	Authority *tls.Certificate
}

func NewTLSBroker(t *testing.T, settings ...string) *TLSBroker {
	t.Helper()
	b := &TLSBroker{Dir: t.TempDir(), Authority: IssueCertificate(t, nil, "authority", time.Now())}
	b.Broker = NewBroker(t, append(settings, "RUNNEL_AMQP_TLS_ADDR=127.0.0.1:0", "RUNNEL_HTTP_TLS_ADDR=127.0.0.1:0",
		"RUNNEL_TLS_CERT_FILE="+b.Dir+"/cert", "RUNNEL_TLS_KEY_FILE="+b.Dir+"/key", "RUNNEL_TLS_CLIENT_CA_FILE="+b.Dir+"/ca")...)
	b.WritePEM("ca", "CERTIFICATE", b.Authority.Certificate[0])
	b.Install(IssueCertificate(t, b.Authority, "first", time.Now()))
	return b
}

func (b *TLSBroker) Started() *TLSBroker {
	b.T.Helper()
	b.Start()
	return b
}

func (b *TLSBroker) WritePEM(name, kind string, der []byte) {
	must(b.T, os.WriteFile(filepath.Join(b.Dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
}

func (b *TLSBroker) Install(certificate *tls.Certificate) {
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	must(b.T, err)
	b.WritePEM("cert", "CERTIFICATE", certificate.Certificate[0])
	b.WritePEM("key", "PRIVATE KEY", key)
}

// ClientConfig presents the certificate, if any, whoever signed it.
func (b *TLSBroker) ClientConfig(own *tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(b.Authority.Leaf)
	if own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil }
	}
	return config
}

// Open logs in with EXTERNAL if it has a certificate, and otherwise as guest.
func (b *TLSBroker) Open(own *tls.Certificate, vhost string) (*Client, error) {
	var login amqp091.Authentication = &amqp091.ExternalAuth{}
	if own == nil {
		login = &amqp091.PlainAuth{Username: "guest", Password: "guest"}
	}
	return b.LogInOver(b.T, tls.Client(DialSocket(b.T, b.AMQPSAddr), b.ClientConfig(own)), login, vhost)
}
