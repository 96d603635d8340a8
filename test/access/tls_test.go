package access

import (
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func expectCertificate(b *harness.TLSBroker, name string) {
	b.T.Helper()
	for _, addr := range []string{b.AMQPSAddr, b.HTTPSAddr} {
		socket := tls.Client(harness.DialSocket(b.T, addr), b.ClientConfig(nil))
		must(b.T, socket.Handshake())
		harness.ExpectEqual(b.T, "the certificate", socket.ConnectionState().PeerCertificates[0].Subject.CommonName, name)
		socket.Close()
	}
}

// On a plain socket these sizes are copied, written from the cache, and sent from the file.
func TestTLSCarriesBodiesOfEverySize(t *testing.T) {
	t.Parallel()
	b := harness.NewTLSBroker(t).Started()
	c, err := b.Open(nil, "/")
	must(t, err)
	must(t, c.Confirm(false))
	for _, args := range []table{nil, harness.StreamArgs(nil)} {
		q := c.Prefetch(100).NewQueue(args)
		subscription := c.Subscribe(q)
		var sent []message
		for _, size := range []int{0, 1, 4 << 10, 16 << 10, 100 << 10, 256 << 10, 3 << 20, 16} {
			sent = append(sent, message{Body: harness.Noise(size)})
		}
		q.PutMessages(sent...)
		for _, m := range sent {
			if got := subscription.Next().Body; !bytes.Equal(got, m.Body) {
				t.Fatalf("a body of %d bytes came back as %d others", len(m.Body), len(got))
			}
		}
	}
	https := &http.Client{Transport: &http.Transport{TLSClientConfig: b.ClientConfig(nil), DisableKeepAlives: true}, Timeout: testenv.Patience}
	response, err := https.Get("https://" + b.HTTPSAddr + "/healthz")
	must(t, err)
	defer response.Body.Close()
	harness.ExpectEqual(t, "the status", response.StatusCode, http.StatusOK)

	harness.DialSocket(t, b.AMQPSAddr) // a handshake that never begins must not hold up the stop
	b.Stop()
	c.ExpectClosed(amqp091.ConnectionForced, "shutting down")
}

func TestAClientCertificateLogsInWithExternal(t *testing.T) {
	t.Parallel()
	b := harness.NewTLSBroker(t, "RUNNEL_TLS_REQUIRE_CLIENT_CERT=true").Started()
	n, now := b.NewTenant(t), time.Now()
	c, err := b.Open(harness.IssueCertificate(t, b.Authority, n.User, now), n.Vhost)
	must(t, err)
	must(t, c.TryPublish("", "none", message{UserId: n.User}))

	for reason, own := range map[string]*tls.Certificate{
		"provide a certificate":                       nil,
		"CN=stranger.*runnel users add":               harness.IssueCertificate(t, b.Authority, "stranger", now),
		"client_ca_file does not vouch":               harness.IssueCertificate(t, harness.IssueCertificate(t, nil, "authority", now), n.User, now),
		"is valid from .* this machine's clock says ": harness.IssueCertificate(t, b.Authority, n.User, now.AddDate(50, 0, 0)),
	} {
		if _, err := b.Open(own, n.Vhost); err == nil {
			t.Errorf("got in despite %q", reason)
		}
		b.AwaitLine(t, "refusing", reason)
	}
	plain := b.DialRaw(t)
	harness.ExpectEqual(t, "the mechanisms without TLS", plain.Greet().Mechanisms, "PLAIN AMQPLAIN")
	plain.Send(0, harness.StartOk("EXTERNAL", n.User))
	plain.ExpectConnectionClose(amqp.AccessRefused)
}

func TestTheWrongPortOrClockIsExplained(t *testing.T) {
	t.Parallel()
	b := harness.NewTLSBroker(t)
	b.Install(harness.IssueCertificate(t, b.Authority, "early", time.Now().AddDate(50, 0, 0)))
	b.Started().AwaitLine(t, "WARN", "TLS certificate is valid from", "set the clock")
	if _, err := b.Open(nil, "/"); err == nil {
		t.Error("the client took a certificate from the future")
	}
	b.AwaitLine(t, "the client gave up", "its clock")

	plain := &harness.RawClient{T: t, Socket: harness.DialSocket(t, b.AMQPSAddr), FrameMax: amqp.MinFrameMax}
	plain.Write([]byte(amqp.ProtocolHeader))
	var refusal amqp.ConnectionClose
	plain.Expect(&refusal)
	response, err := http.Get("http://" + b.HTTPSAddr + "/healthz")
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	if !strings.Contains(refusal.Text, "amqps://") || !strings.Contains(string(body), "https://") {
		t.Errorf("plain clients were told %q and %q", refusal.Text, body)
	}
	b.AwaitLine(t, "the client does not use TLS")

	if tls.Client(harness.DialSocket(t, b.AMQPAddr), b.ClientConfig(nil)).Handshake() == nil {
		t.Error("the plain port spoke TLS")
	}
	b.AwaitLine(t, "the client uses TLS, and this port does not")
}

func TestSIGHUPReloadsWhatIsSoundAndKeepsTheRest(t *testing.T) {
	t.Parallel()
	b := harness.NewTLSBroker(t)
	b.Configure("")
	expectCertificate(b.Started(), "first")
	c, err := b.Open(nil, "/")
	must(t, err)
	reload := func(config string, logged ...string) {
		t.Helper()
		must(t, os.WriteFile(b.ConfigFile, []byte(config), 0o600))
		b.Signal(t, syscall.SIGHUP)
		b.AwaitLine(t, logged...)
	}

	b.Install(harness.IssueCertificate(t, b.Authority, "second", time.Now()))
	reload("[log]\nlevel = 'debug'\n[limits]\nmax_queues = 5\n", `"msg":"reloaded"`)
	expectCertificate(b, "second")
	b.AwaitLine(t, "only after a restart", `"\[limits\]"`)
	b.Connect(t)
	b.AwaitLine(t, "DEBUG", "connection opened")

	b.WritePEM("cert", "CERTIFICATE", harness.IssueCertificate(t, b.Authority, "without its key", time.Now()).Certificate[0])
	reload("", "keeping the old ones", "tls.key_file", "does not match")
	expectCertificate(b, "second")

	b.Install(harness.IssueCertificate(t, b.Authority, "third", time.Now()))
	reload("mistake = 1", "could not reload the config", "mistake")
	expectCertificate(b, "third")
	c.RoundTrip()
}

func TestAnUnusableCertificateStopsTheStart(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(dir string) error{
		"tls.key_file .*no such file":         func(dir string) error { return os.Remove(dir + "/key") },
		"tls.cert_file .*in PEM":              func(dir string) error { return os.Truncate(dir+"/cert", 100) },
		"tls.client_ca_file .*no certificate": func(dir string) error { return os.Truncate(dir+"/ca", 0) },
		"tls.cert_file .*limit of 1 MiB":      func(dir string) error { return os.Truncate(dir+"/cert", 2<<20) },
	} {
		b := harness.NewTLSBroker(t)
		must(t, spoil(b.Dir))
		p := harness.StartProcess(t, b.Command())
		harness.ExpectEqual(t, "the exit status", p.AwaitExit(t), 1)
		p.AwaitLine(t, want)
	}
}
