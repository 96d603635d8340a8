package amqp091

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker/access"
)

func TestGuestNeedsALoopbackAddress(t *testing.T) {
	tcp := func(ip string) net.Addr { return &net.TCPAddr{IP: net.ParseIP(ip), Port: 40000} }
	r := startRig(t)
	for _, from := range []net.Addr{tcp("127.0.0.1"), tcp("127.8.9.10"), tcp("::1"), tcp("::ffff:127.0.0.1")} {
		p := r.dial(from)
		p.sendLogin()
		if got := p.nextMethod().MethodID(); got != amqp.IDConnectionTune {
			t.Errorf("from %v: got %v, want to be let in", from, got)
		}
	}
	for _, from := range []net.Addr{
		tcp("192.0.2.1"), tcp("::ffff:192.0.2.1"), tcp("2001:db8::1"), tcp("0.0.0.0"), tcp("::"), &net.TCPAddr{},
		&net.UnixAddr{Name: "127.0.0.1:40000", Net: "unix"},
	} {
		p := r.dial(from)
		p.sendLogin()
		var refusal amqp.ConnectionClose
		p.expect(&refusal)
		if refusal.Code != amqp.AccessRefused || !strings.Contains(refusal.Text, "loopback") {
			t.Errorf("from %v: got %d %q, want a refusal that mentions loopback", from, refusal.Code, refusal.Text)
		}
		// Going on regardless leads nowhere.
		p.write(frames(0, &amqp.ConnectionTuneOk{}, &amqp.ConnectionOpen{VirtualHost: "/"}, &amqp.ConnectionCloseOk{}))
		if frame, err := p.nextFrame(); err == nil {
			t.Errorf("from %v: got %v after the refusal", from, frame.MethodID())
		}
	}
}

// passedOn is a connection whose TLS ended on another node.
type passedOn struct {
	net.Conn
	commonName string
}

func (p passedOn) ConnectionState() tls.ConnectionState {
	return tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{Subject: pkix.Name{CommonName: p.commonName}}}}}
}

func TestAConnectionThatWasPassedOnKeepsItsCertificate(t *testing.T) {
	r := startRig(t)
	_, err := r.server.broker.PutUser(access.User{Name: "flush"})
	must(t, err)
	_, err = r.server.broker.PutPermission(access.Permission{User: "flush", VHost: "/"})
	must(t, err)
	for name, admitted := range map[string]bool{"flush": true, "stranger": false, "guest": false} {
		near, far := net.Pipe()
		r.server.Take(passedOn{far, name})
		conn, err := amqp091.Open(near, amqp091.Config{SASL: []amqp091.Authentication{&amqp091.ExternalAuth{}}, Vhost: "/"})
		if (err == nil) != admitted {
			t.Errorf("%s: got %v", name, err)
		}
		if err == nil {
			must(t, conn.Close())
		}
		near.Close()
	}
}
