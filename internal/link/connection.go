package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"runnel/internal/config"
	"runnel/internal/link/client"
)

// connection is one to the far side, whatever it speaks. As a net.Conn it is above any TLS.
type connection struct {
	net.Conn
	socket   *pacedConn
	target   config.Target
	password string
	timing   timing
	wake     signal
	// maxInFlight is how many messages may be unanswered. A login may lower it.
	maxInFlight int
	// blockedBy is the far side's reason while it blocks publishers.
	blockedBy atomic.Pointer[string]
}

// connect dials, and calls login, whose reads and writes fail once the time for connecting
// is up. It reads the password and the certificates anew each time, so renewing them needs no reload.
func (r *runner) connect(ctx context.Context, target config.Target, login func(*connection) error) (c *connection, err error) {
	c = &connection{target: target, timing: r.timing, wake: r.wake, maxInFlight: maxWindow}
	if c.password, err = r.config.ReadPassword(target); err != nil {
		return nil, err
	}
	var secure *tls.Config
	if target.TLS {
		if secure, err = client.TLSConfig(target.Host(), r.config.CAFile, r.config.CertFile, r.config.KeyFile); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, r.timing.connect, fmt.Errorf("no answer within %v", r.timing.connect))
	defer cancel()
	if err := c.open(ctx, secure, &r.report.traffic, login); err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", target, cmp.Or(context.Cause(ctx), err))
	}
	// Under a low cap, a handshake would not finish in time.
	c.socket.bytesPerSecond.Store(r.config.MaxBytesPerSecond)
	r.loggedInAt = time.Now()
	return c, nil
}

func (c *connection) open(ctx context.Context, secure *tls.Config, counts *traffic, login func(*connection) error) error {
	// Heartbeats find a dead link. TCP's own probes would cost more than they do, every 15 seconds.
	dialer := net.Dialer{KeepAlive: -1}
	socket, err := dialer.DialContext(ctx, "tcp", c.target.Addr)
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Err // without the address again
	} else if err != nil {
		return err
	}
	c.socket = newPacedConn(socket, c.timing.silence, counts)
	c.Conn = c.socket
	disarm := context.AfterFunc(ctx, func() { c.socket.abort(nil) })
	if secure != nil {
		err = c.encrypt(secure)
	}
	if err == nil {
		err = login(c)
	}
	if inTime := disarm(); err != nil || !inTime {
		c.socket.abort(nil)
		return cmp.Or(c.socket.abortCause(), err, ctx.Err())
	}
	return nil
}

func (c *connection) encrypt(secure *tls.Config) error {
	encrypted := tls.Client(c.socket, secure)
	c.Conn = encrypted
	err := encrypted.Handshake()
	if err == nil {
		return nil
	}
	err = fmt.Errorf("the TLS handshake failed: %w", err)
	if isTLSRefusal(err) {
		return refusedLogin{err}
	}
	return err
}

// isTLSRefusal reports whether one end has turned down the other's certificate. The far
// side's verdict may come with the first read after the handshake.
func isTLSRefusal(err error) bool {
	_, distrusted := errors.AsType[*tls.CertificateVerificationError](err)
	alert, _ := errors.AsType[*net.OpError](err)
	return distrusted || alert != nil && alert.Op == "remote error"
}

// setBlocked takes the far side's reason for blocking publishers, or nil when it stops.
func (c *connection) setBlocked(reason *string) {
	c.blockedBy.Store(reason)
	c.wake.Wake()
}

// call makes a request, and gives up the connection if no reply comes.
func (c *connection) call(ctx context.Context, request func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, c.timing.answer, fmt.Errorf("the far side did not reply within %v", c.timing.answer))
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.socket.abort(context.Cause(ctx)) })()
	return request()
}
