package etcdtest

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
)

// Certificates are PEM files. Cert serves the addresses of FreeAddr, and clients too.
type Certificates struct{ CA, Cert, Key string }

// NewCertificates makes a new authority and one certificate from it.
func NewCertificates(t testing.TB, commonName string) Certificates {
	t.Helper()
	return newCertificates(t, commonName, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
}

func newCertificates(t testing.TB, commonName string, usages ...x509.ExtKeyUsage) Certificates {
	t.Helper()
	dir := t.TempDir()
	save := func(name, kind string, der []byte, err error) string {
		must(t, err)
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	newKey := func() *ecdsa.PrivateKey {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must(t, err)
		return key
	}
	from, until := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"test"}, CommonName: commonName}, NotBefore: from, NotAfter: until,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: usages,
		IPAddresses: []net.IP{net.ParseIP(host()), net.IPv4(127, 0, 0, 1)},
	}
	var files Certificates
	authorityKey, key := newKey(), newKey()
	der, err := x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey)
	files.CA = save("ca.pem", "CERTIFICATE", der, err)
	der, err = x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), authorityKey)
	files.Cert = save("cert.pem", "CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	files.Key = save("key.pem", "PRIVATE KEY", der, err)
	return files
}

// ClientConfig trusts the authority, and shows the certificate.
func (c Certificates) ClientConfig(t testing.TB) *tls.Config {
	t.Helper()
	authority, err := os.ReadFile(c.CA)
	must(t, err)
	certificate, err := tls.LoadX509KeyPair(c.Cert, c.Key)
	must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{certificate}}
	config.RootCAs.AppendCertsFromPEM(authority)
	return config
}
