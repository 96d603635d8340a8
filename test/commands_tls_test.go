package test

import (
	"crypto/x509"
	"testing"
	"time"
)

func TestCommandsOverTLS(t *testing.T) {
	t.Parallel()
	b := newTLSBroker(t).started()
	s, sh, url := b.newStream(t, nil), b.shell(t).feeding("line\n"), "amqps://"+b.ports.AMQPS
	pump := tlsIssue(t, b.authority, "pump", time.Now())
	key, err := x509.MarshalPKCS8PrivateKey(pump.PrivateKey)
	must(t, err)
	b.writePEM("pump.crt", "CERTIFICATE", pump.Certificate[0])
	b.writePEM("pump.key", "PRIVATE KEY", key)
	asPump := []string{"--url", url, "--ca-file", b.dir + "/ca", "--cert-file", b.dir + "/pump.crt", "--key-file", b.dir + "/pump.key"}

	sh.ok("publish", s.name, "--url", url, "--ca-file", b.dir+"/ca")
	sh.ok("publish", s.name, "--url", url+"?cacertfile="+b.dir+"/ca")
	sh.fails(3, "ACCESS_REFUSED.*pump", append([]string{"publish", s.name}, asPump...)...)
	sh.ok("users", "add", "pump", "--no-password").shows("^Connect to " + url + "$")
	sh.ok(append([]string{"tail", s.name, "--no-follow"}, asPump...)...).is("line\nline\n")

	stranger := tlsIssue(t, nil, "stranger", time.Now())
	key, err = x509.MarshalPKCS8PrivateKey(stranger.PrivateKey)
	must(t, err)
	b.writePEM("pump.crt", "CERTIFICATE", stranger.Certificate[0])
	b.writePEM("pump.key", "PRIVATE KEY", key)
	sh.fails(3, "does not offer.*authority", append([]string{"publish", s.name}, asPump...)...)

	sh.fails(3, "TLS handshake failed.*certificate", "publish", s.name, "--url", url)
	sh.fails(3, "needs TLS|amqps://", "publish", s.name, "--url", "amqp://"+b.ports.AMQPS)
	sh.fails(3, "TLS handshake failed", "publish", s.name, "--url", "amqps://"+b.amqpAddr)
	sh.fails(2, "not amqps", "publish", s.name, "--ca-file", b.dir+"/ca")
	sh.fails(2, "no PEM certificate", "publish", s.name, "--url", url, "--ca-file", b.dir+"/key")
}
