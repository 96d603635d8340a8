package wire

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"
)

// refusalTimeout is how long a client without TLS gets to read why it is refused.
const refusalTimeout = time.Second

// handshaker sets up TLS for all listeners.
type handshaker struct {
	certificates *Certificates
	timeout      time.Duration
	logger       *slog.Logger
	// slots holds a token for each handshake. More clients wait in the kernel's queue.
	slots chan struct{}
}

// Secure puts TLS on the ports that are for it, with at most atOnce handshakes under way.
func (ports Ports) Secure(c *Certificates, atOnce int, timeout time.Duration, logger *slog.Logger) {
	h := &handshaker{certificates: c, timeout: timeout, logger: logger, slots: make(chan struct{}, atOnce)}
	for _, p := range ports {
		if !p.TLS {
			continue
		}
		for i, plain := range p.Listeners {
			l := &tlsListener{Listener: plain, handshaker: h, refusal: p.PlainRefusal, secured: make(chan net.Conn)}
			l.lifetime, l.end = context.WithCancel(context.Background())
			p.Listeners[i] = l
		}
	}
}

// tlsListener yields connections whose handshake is done, so that whoever takes
// one knows the client's certificate.
type tlsListener struct {
	net.Listener
	*handshaker
	refusal func(start string) []byte
	// start runs the accept loop, from the first Accept until Close.
	start    sync.Once
	lifetime context.Context
	end      context.CancelFunc
	secured  chan net.Conn
}

func (l *tlsListener) Accept() (net.Conn, error) {
	l.start.Do(func() {
		go func() {
			defer l.end()
			_ = Accept(l.Listener, l.logger, l.admit) // it ends only when closed
		}()
	})
	select {
	case socket := <-l.secured:
		return socket, nil
	case <-l.lifetime.Done():
		return nil, net.ErrClosed
	}
}

func (l *tlsListener) Close() error {
	l.end()
	return l.Listener.Close()
}

func (l *tlsListener) admit(socket net.Conn) {
	select {
	case l.slots <- struct{}{}:
		go func() {
			defer func() { <-l.slots }()
			if !l.handshake(socket) {
				socket.Close()
			}
		}()
	case <-l.lifetime.Done():
		socket.Close()
	}
}

// handshake reports whether the connection was handed on.
func (l *tlsListener) handshake(socket net.Conn) bool {
	ctx, cancel := context.WithTimeout(l.lifetime, l.timeout)
	defer cancel()
	secured := tls.Server(socket, l.certificates.current.Load())
	if err := secured.HandshakeContext(ctx); err != nil {
		l.refuse(socket, err)
		return false
	}
	select {
	case l.secured <- secured:
		return true
	case <-l.lifetime.Done():
		return false
	}
}

func (l *tlsListener) refuse(socket net.Conn, err error) {
	logger := l.logger.With("client", socket.RemoteAddr().String())
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, context.Canceled) {
		// Port scans and health checks end here.
		logger.Debug("connection lost during the TLS handshake", "reason", err)
		return
	}
	logger.Warn("refusing a TLS connection", "reason", explainHandshake(err, time.Now()))
	_ = socket.SetDeadline(time.Now().Add(refusalTimeout))
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil && l.refusal != nil {
		_, _ = socket.Write(l.refusal(string(plain.RecordHeader[:])))
	}
	Drain(socket)
}

func explainHandshake(err error, now time.Time) string {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Sprintf("the certificate of %.64q %s", invalid.Cert.Subject.CommonName, outOfDate(invalid.Cert, now))
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		// An authority that is out of date is reported this way too, with a hint.
		return fmt.Sprintf("tls.client_ca_file does not vouch for the client's certificate: %v", err)
	}
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		return "the client does not use TLS, which this port needs (amqps://, mqtts://, wss:// or https://)"
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return fmt.Sprintf("the client gave up (%v); check that it trusts tls.cert_file's authority, that the host name is in the certificate, and that its clock is right", alert.Err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "the handshake took too long (limits.handshake_timeout)"
	}
	return err.Error()
}
