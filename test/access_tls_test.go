package test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

// tlsIssue makes a certificate that is valid for a day around a time. Without
// an issuer it is an authority.
func tlsIssue(t *testing.T, issuer *tls.Certificate, name string, around time.Time) *tls.Certificate {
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

// tlsBroker has both TLS ports, and one authority for itself and its clients.
type tlsBroker struct {
	*broker
	dir       string
	authority *tls.Certificate
	ports     struct{ AMQPS, HTTPS string }
}

func newTLSBroker(t *testing.T, settings ...string) *tlsBroker {
	t.Helper()
	b := &tlsBroker{dir: t.TempDir(), authority: tlsIssue(t, nil, "authority", time.Now())}
	b.broker = newBroker(t, append(settings, "RUNNEL_AMQP_TLS_ADDR=127.0.0.1:0", "RUNNEL_HTTP_TLS_ADDR=127.0.0.1:0",
		"RUNNEL_TLS_CERT_FILE="+b.dir+"/cert", "RUNNEL_TLS_KEY_FILE="+b.dir+"/key", "RUNNEL_TLS_CLIENT_CA_FILE="+b.dir+"/ca")...)
	b.writePEM("ca", "CERTIFICATE", b.authority.Certificate[0])
	b.install(tlsIssue(t, b.authority, "first", time.Now()))
	return b
}

func (b *tlsBroker) started() *tlsBroker {
	b.t.Helper()
	b.start()
	must(b.t, json.Unmarshal([]byte(b.awaitLine(b.t, `"msg":"ready"`)), &b.ports))
	return b
}

func (b *tlsBroker) writePEM(name, kind string, der []byte) {
	must(b.t, os.WriteFile(filepath.Join(b.dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
}

func (b *tlsBroker) install(certificate *tls.Certificate) {
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	must(b.t, err)
	b.writePEM("cert", "CERTIFICATE", certificate.Certificate[0])
	b.writePEM("key", "PRIVATE KEY", key)
}

// clientConfig presents the certificate, if any, whoever signed it.
func (b *tlsBroker) clientConfig(own *tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(b.authority.Leaf)
	if own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil }
	}
	return config
}

// open logs in with EXTERNAL if it has a certificate, and otherwise as guest.
func (b *tlsBroker) open(own *tls.Certificate, vhost string) (*client, error) {
	var login amqp091.Authentication = &amqp091.ExternalAuth{}
	if own == nil {
		login = &amqp091.PlainAuth{Username: "guest", Password: "guest"}
	}
	return b.accessOpen(b.t, tls.Client(dialSocket(b.t, b.ports.AMQPS), b.clientConfig(own)), login, vhost)
}

func (b *tlsBroker) expectCertificate(name string) {
	b.t.Helper()
	for _, addr := range []string{b.ports.AMQPS, b.ports.HTTPS} {
		socket := tls.Client(dialSocket(b.t, addr), b.clientConfig(nil))
		must(b.t, socket.Handshake())
		expectEqual(b.t, "the certificate", socket.ConnectionState().PeerCertificates[0].Subject.CommonName, name)
		socket.Close()
	}
}

// On a plain socket these sizes are copied, written from the cache, and sent from the file.
func TestTLSCarriesBodiesOfEverySize(t *testing.T) {
	t.Parallel()
	b := newTLSBroker(t).started()
	c, err := b.open(nil, "/")
	must(t, err)
	must(t, c.Confirm(false))
	for _, args := range []table{nil, streamArgs(nil)} {
		q := c.prefetch(100).newQueue(args)
		subscription := c.subscribe(q)
		var sent []message
		for _, size := range []int{0, 1, 4 << 10, 16 << 10, 100 << 10, 256 << 10, 3 << 20, 16} {
			sent = append(sent, message{Body: noise(size)})
		}
		q.putMessages(sent...)
		for _, m := range sent {
			if got := subscription.next().Body; !bytes.Equal(got, m.Body) {
				t.Fatalf("a body of %d bytes came back as %d others", len(m.Body), len(got))
			}
		}
	}
	https := &http.Client{Transport: &http.Transport{TLSClientConfig: b.clientConfig(nil), DisableKeepAlives: true}, Timeout: patience}
	response, err := https.Get("https://" + b.ports.HTTPS + "/healthz")
	must(t, err)
	defer response.Body.Close()
	expectEqual(t, "the status", response.StatusCode, http.StatusOK)

	dialSocket(t, b.ports.AMQPS) // a handshake that never begins must not hold up the stop
	b.stop()
	c.expectClosed(amqp091.ConnectionForced, "shutting down")
}

func TestAClientCertificateLogsInWithExternal(t *testing.T) {
	t.Parallel()
	b := newTLSBroker(t, "RUNNEL_TLS_REQUIRE_CLIENT_CERT=true").started()
	n, now := b.newTenant(t), time.Now()
	c, err := b.open(tlsIssue(t, b.authority, n.user, now), n.vhost)
	must(t, err)
	must(t, c.accessPublish("", "none", message{UserId: n.user}))

	for reason, own := range map[string]*tls.Certificate{
		"provide a certificate":                       nil,
		"CN=stranger.*runnel users add":               tlsIssue(t, b.authority, "stranger", now),
		"client_ca_file does not vouch":               tlsIssue(t, tlsIssue(t, nil, "authority", now), n.user, now),
		"is valid from .* this machine's clock says ": tlsIssue(t, b.authority, n.user, now.AddDate(50, 0, 0)),
	} {
		if _, err := b.open(own, n.vhost); err == nil {
			t.Errorf("got in despite %q", reason)
		}
		b.awaitLine(t, "refusing", reason)
	}
	plain := b.dialRaw(t)
	expectEqual(t, "the mechanisms without TLS", plain.greet().Mechanisms, "PLAIN AMQPLAIN")
	plain.send(0, startOk("EXTERNAL", n.user))
	plain.expectConnectionClose(amqp.AccessRefused)
}

func TestTheWrongPortOrClockIsExplained(t *testing.T) {
	t.Parallel()
	b := newTLSBroker(t)
	b.install(tlsIssue(t, b.authority, "early", time.Now().AddDate(50, 0, 0)))
	b.started().awaitLine(t, "WARN", "TLS certificate is valid from", "set the clock")
	if _, err := b.open(nil, "/"); err == nil {
		t.Error("the client took a certificate from the future")
	}
	b.awaitLine(t, "the client gave up", "its clock")

	plain := &rawClient{t: t, socket: dialSocket(t, b.ports.AMQPS), frameMax: amqp.MinFrameMax}
	plain.write([]byte(amqp.ProtocolHeader))
	var refusal amqp.ConnectionClose
	plain.expect(&refusal)
	response, err := http.Get("http://" + b.ports.HTTPS + "/healthz")
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if !strings.Contains(refusal.Text, "amqps://") || !strings.Contains(string(body), "https://") {
		t.Errorf("plain clients were told %q and %q", refusal.Text, body)
	}
	b.awaitLine(t, "the client does not use TLS")

	if tls.Client(dialSocket(t, b.amqpAddr), b.clientConfig(nil)).Handshake() == nil {
		t.Error("the plain port spoke TLS")
	}
	b.awaitLine(t, "the client uses TLS, and this port does not")
}

func TestSIGHUPReloadsWhatIsSoundAndKeepsTheRest(t *testing.T) {
	t.Parallel()
	b := newTLSBroker(t)
	b.configure("")
	b.started().expectCertificate("first")
	c, err := b.open(nil, "/")
	must(t, err)
	reload := func(config string, logged ...string) {
		t.Helper()
		must(t, os.WriteFile(b.configFile, []byte(config), 0o600))
		b.signal(t, syscall.SIGHUP)
		b.awaitLine(t, logged...)
	}

	b.install(tlsIssue(t, b.authority, "second", time.Now()))
	reload("[log]\nlevel = 'debug'\n[limits]\nmax_queues = 5\n", `"msg":"reloaded"`)
	b.expectCertificate("second")
	b.awaitLine(t, "only after a restart", `"\[limits\]"`)
	b.connect(t)
	b.awaitLine(t, "DEBUG", "connection opened")

	b.writePEM("cert", "CERTIFICATE", tlsIssue(t, b.authority, "without its key", time.Now()).Certificate[0])
	reload("", "keeping the old ones", "tls.key_file", "does not match")
	b.expectCertificate("second")

	b.install(tlsIssue(t, b.authority, "third", time.Now()))
	reload("mistake = 1", "could not reload the config", "mistake")
	b.expectCertificate("third")
	c.roundTrip()
}

func TestAnUnusableCertificateStopsTheStart(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(dir string) error{
		"tls.key_file .*no such file":         func(dir string) error { return os.Remove(dir + "/key") },
		"tls.cert_file .*in PEM":              func(dir string) error { return os.Truncate(dir+"/cert", 100) },
		"tls.client_ca_file .*no certificate": func(dir string) error { return os.Truncate(dir+"/ca", 0) },
		"tls.cert_file .*limit of 1 MiB":      func(dir string) error { return os.Truncate(dir+"/cert", 2<<20) },
	} {
		b := newTLSBroker(t)
		must(t, spoil(b.dir))
		p := startProcess(t, b.command())
		expectEqual(t, "the exit status", p.awaitExit(t), 1)
		p.awaitLine(t, want)
	}
}
