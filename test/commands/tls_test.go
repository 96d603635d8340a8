package commands

import (
	"crypto/x509"
	"testing"
	"time"

	"runnel/test/harness"
)

func TestCommandsOverTLS(t *testing.T) {
	t.Parallel()
	b := harness.NewTLSBroker(t).Started()
	s, sh, url := b.NewStream(t, nil), b.Shell(t).Feeding("line\n"), "amqps://"+b.AMQPSAddr
	pump := harness.IssueCertificate(t, b.Authority, "pump", time.Now())
	key, err := x509.MarshalPKCS8PrivateKey(pump.PrivateKey)
	must(t, err)
	b.WritePEM("pump.crt", "CERTIFICATE", pump.Certificate[0])
	b.WritePEM("pump.key", "PRIVATE KEY", key)
	asPump := []string{"--url", url, "--ca-file", b.Dir + "/ca", "--cert-file", b.Dir + "/pump.crt", "--key-file", b.Dir + "/pump.key"}

	sh.Ok("publish", s.Name, "--url", url, "--ca-file", b.Dir+"/ca")
	sh.Ok("publish", s.Name, "--url", url+"?cacertfile="+b.Dir+"/ca")
	sh.Fails(3, "ACCESS_REFUSED.*pump", append([]string{"publish", s.Name}, asPump...)...)
	sh.Ok("users", "add", "pump", "--no-password").Shows("^Connect to " + url + "$")
	sh.Ok(append([]string{"tail", s.Name, "--no-follow"}, asPump...)...).Is("line\nline\n")

	stranger := harness.IssueCertificate(t, nil, "stranger", time.Now())
	key, err = x509.MarshalPKCS8PrivateKey(stranger.PrivateKey)
	must(t, err)
	b.WritePEM("pump.crt", "CERTIFICATE", stranger.Certificate[0])
	b.WritePEM("pump.key", "PRIVATE KEY", key)
	sh.Fails(3, "does not offer.*authority", append([]string{"publish", s.Name}, asPump...)...)

	sh.Fails(3, "TLS handshake failed.*certificate", "publish", s.Name, "--url", url)
	sh.Fails(3, "needs TLS|amqps://", "publish", s.Name, "--url", "amqp://"+b.AMQPSAddr)
	sh.Fails(3, "TLS handshake failed", "publish", s.Name, "--url", "amqps://"+b.AMQPAddr)
	sh.Fails(2, "not amqps", "publish", s.Name, "--ca-file", b.Dir+"/ca")
	sh.Fails(2, "no PEM certificate", "publish", s.Name, "--url", url, "--ca-file", b.Dir+"/key")
}
