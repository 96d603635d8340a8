package mqtt

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/front/wire"
	"runnel/internal/mqtt/packet"
	"runnel/internal/storage/seglog"
)

const (
	// hangUpInterval is how often a connection that is not being read is checked for a client that has left.
	hangUpInterval = time.Second
	// A connection that is taken over is read to its end first, since it may hold a DISCONNECT. That takes
	// up to takeoverTime where the kernel can end it for us, and else takeoverWait in any case.
	takeoverTime, takeoverWait = time.Second, 20 * time.Millisecond
)

// connection is one client, as far as other goroutines than its reader see it.
type connection struct {
	server    *Server
	socket    *wire.Conn
	overLimit bool
	out       writer

	// The handshake sets these, and then open.
	version                          packet.Version
	clientID, user, vhost, mechanism string
	keepAlive                        time.Duration
	// maxPacketBytes is the client's limit, or 0.
	maxPacketBytes        int
	bridge, noProblemInfo bool
	// expiry is that of CONNECT.
	expiry   int64
	openedAt time.Time
	session  *broker.Session
	client   *mqttstore.Client

	open, blocked            atomic.Bool
	receivedBytes, sentBytes atomic.Int64

	// evicted is why another goroutine has ended the connection; evictedSignal is then closed.
	evicted       atomic.Pointer[eviction]
	evictedSignal chan struct{}
}

type eviction struct {
	why error
	// readUntil is when the reader gives up.
	readUntil time.Time
}

func newConnection(s *Server, socket net.Conn, overLimit bool) *connection {
	c := &connection{server: s, socket: wire.NewConn(socket, s.limits), overLimit: overLimit, evictedSignal: make(chan struct{})}
	c.out.init(c)
	return c
}

func (c *connection) logger() *slog.Logger {
	logger := c.server.logger.With("client", c.socket.RemoteAddr().String(), "protocol", "mqtt")
	if c.user != "" {
		logger = logger.With("user", c.user, "client_id", errs.Quote(c.clientID))
	}
	return logger
}

// greet makes the handshake. The reader is a new goroutine, since this one's stack has grown.
func (c *connection) greet() {
	h := handshake{conn: c}
	if err := h.run(); err != nil {
		h.refuse(err)
		c.close()
		return
	}
	go newReader(c, h.publisher, h.store).serve()
}

func (c *connection) close() {
	if c.session != nil {
		c.session.Close()
	}
	c.socket.In.Release()
	c.socket.Close()
	c.server.forget(c)
}

// Wake is for the store.
func (c *connection) Wake() { c.out.Wake() }

// Evict makes the reader end the connection. Any goroutine may call it.
func (c *connection) Evict(why error) {
	e := &eviction{why: why, readUntil: time.Unix(1, 0)}
	var tcp *net.TCPConn
	if fault := asFault(why); fault != nil && fault.Reason == packet.SessionTakenOver {
		tcp, e.readUntil = c.tcp(), time.Now().Add(takeoverWait)
	}
	if tcp != nil {
		e.readUntil = time.Now().Add(takeoverTime)
	}
	if !c.evicted.CompareAndSwap(nil, e) {
		return
	}
	close(c.evictedSignal)
	_ = c.socket.SetReadDeadline(e.readUntil) // a closed socket needs no telling
	if tcp != nil {
		_ = tcp.CloseRead()
	}
}

// tcp returns nil for a WebSocket, or a client that a follower has passed on.
func (c *connection) tcp() *net.TCPConn {
	socket := c.socket.Conn
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	tcp, _ := socket.(*net.TCPConn)
	return tcp
}

// whyEvicted returns nil if it was not.
func (c *connection) whyEvicted() error {
	if e := c.evicted.Load(); e != nil {
		return e.why
	}
	return nil
}

// AccessChanged ends the connection if it may not stay.
func (c *connection) AccessChanged(session *broker.Session) {
	if err := session.Revoked(); err != nil {
		c.Evict(packet.NotAuthorized.Errorf("%v", err))
	}
	c.Wake()
}

// signal is a waker for one wait.
type signal chan struct{}

func (s signal) Wake() { close(s) }

// Await may take as long as a follower is away, so it also ends with the connection.
func (c *connection) Await(commit *seglog.Commit) error {
	if commit == nil {
		return nil
	}
	done := make(signal)
	commit.Notify(done)
	if err := c.wait(done); err != nil {
		return err
	}
	_, err := commit.Result()
	return err
}

// wait returns nil when done is ready, or why the connection has ended first.
func (c *connection) wait(done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	ticker := time.NewTicker(hangUpInterval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return nil
		case <-c.evictedSignal:
			return c.whyEvicted()
		case <-ticker.C:
			if c.socket.HasHungUp() {
				return errLeft
			}
		}
	}
}

// fill reads more input by the deadline, which may be zero.
func (c *connection) fill(deadline time.Time) error {
	err := c.socket.SetReadDeadline(deadline)
	// Checked after setting the deadline, which could have undone that of Evict.
	if e := c.evicted.Load(); e != nil {
		err = c.socket.SetReadDeadline(e.readUntil)
	}
	if err == nil {
		before := len(c.socket.In.Pending())
		if err = c.socket.In.Fill(); err == nil {
			received := int64(len(c.socket.In.Pending()) - before)
			c.receivedBytes.Add(received)
			c.server.receivedBytes.Add(received)
			return nil
		}
	}
	if why := c.whyEvicted(); why != nil {
		return why
	}
	return err
}

// fillInTime is fill within the keep-alive, which counts only while we are reading.
func (c *connection) fillInTime() error {
	var deadline time.Time
	if c.keepAlive > 0 {
		deadline = time.Now().Add(c.keepAlive + c.keepAlive/2)
	}
	err := c.fill(deadline)
	if err != nil && errors.Is(err, os.ErrDeadlineExceeded) {
		return packet.KeepAliveTimeout.Errorf("the client sent nothing for one and a half times its keep-alive of %v", c.keepAlive)
	}
	return err
}

// drain lets the client read why it is being closed.
func (c *connection) drain() {
	grace := closeGrace
	if c.server.stopping() {
		grace = hangUpInterval
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(grace))
	wire.Drain(c.socket.Conn)
}
