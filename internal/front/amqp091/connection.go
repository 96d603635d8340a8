package amqp091

import (
	"errors"
	"log/slog"
	"math"
	"net"
	"os"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/front/wire"
)

// connection is one client, as far as other goroutines than its own see it: the
// server's, an operator's and the broker's. The work is done by its handshake, and
// then by its reader and writer.
type connection struct {
	server *Server
	socket *wire.Conn
	client client
	stats  connectionStats
	out    outbox
	// channels is changed only by the reader, with out.mu held.
	channels map[uint16]*channel

	// aborted is why another goroutine has ended the connection; abortedSignal is then closed.
	aborted       atomic.Pointer[amqp.Error]
	abortedSignal chan struct{}
	// reminded asks the reader to look for consumers that have timed out. It changes under out.mu.
	reminded atomic.Bool
}

func newConnection(s *Server, socket net.Conn) *connection {
	c := &connection{server: s, socket: wire.NewConn(socket, s.limits), channels: make(map[uint16]*channel), abortedSignal: make(chan struct{})}
	c.out.socket, c.out.wrote.L, c.out.maxReplyBytes = c.socket, &c.out.mu, s.config.Limits.ReplyBytes()
	c.out.ready.wake, c.out.failed = make(chan struct{}, 1), make(chan struct{})
	return c
}

func (c *connection) logger() *slog.Logger {
	logger := c.server.logger.With("client", c.socket.RemoteAddr().String())
	if c.client.user != "" {
		logger = logger.With("user", c.client.user)
	}
	return logger
}

// run makes the handshake, and goes on as the reader. It starts the writer, and outlives it.
func (c *connection) run(overLimit bool) {
	defer c.socket.Close()
	defer c.socket.In.Release()
	h := handshake{conn: c, server: c.server, socket: c.socket, client: &c.client, overLimit: overLimit}
	if err := h.run(); err != nil {
		c.noteClosed()
		if h.session != nil {
			h.session.Close()
		}
		h.refuse(err)
		return
	}
	c.logger().Debug("connection opened")
	w := newWriter(c)
	go w.run()
	r := newReader(c, h.session, w)
	r.end(r.read())
}

func (c *connection) closeNow() { wire.CloseNow(c.socket.Conn) }

// evict is abort with a time limit: a client that reads slowly or not at all must not
// keep its consumers.
func (c *connection) evict(fault *amqp.Error) {
	c.abort(fault)
	time.AfterFunc(shutdownGrace, c.closeNow)
}

// abort makes the reader end the connection with an error. Any goroutine may call it.
func (c *connection) abort(fault *amqp.Error) {
	if c.aborted.CompareAndSwap(nil, fault) {
		close(c.abortedSignal)
		_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // a closed socket needs no telling
	}
}

var errShutdown = amqp.Errorf(amqp.ConnectionForced, "the broker is shutting down")

// fill reads more input by the deadline, which may be zero. It may read none if the reader is reminded.
func (c *connection) fill(deadline time.Time) error {
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	// Checked after setting the deadline, which could have undone that of abort.
	var err error
	if c.aborted.Load() == nil && !c.reminded.Load() {
		err = c.socket.In.Fill()
		if err == nil {
			return nil
		}
	}
	if fault := c.aborted.Load(); fault != nil {
		return fault
	}
	if c.reminded.Load() && errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

// AccessChanged ends the connection if it may not stay, or consumes what it may not read.
func (c *connection) AccessChanged(session *broker.Session) {
	err := session.Revoked()
	if err == nil && c.stats.open.Load() {
		err = c.checkConsumers(session)
	}
	if fault, ok := asFault(err); ok {
		c.server.logger.Info("closing a connection", "client", c.socket.RemoteAddr().String(), "reason", fault.Error())
		c.evict(fault)
	}
}

func (c *connection) checkConsumers(session *broker.Session) error {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	for _, ch := range c.channels {
		for _, consumer := range ch.consumers {
			if fault := session.CheckRead(consumer.reads); fault != nil && consumer.reads != "" {
				return fault
			}
		}
	}
	return nil
}

// fileBodyBytes returns the size from which a body goes straight from its file.
func (c *connection) fileBodyBytes() int {
	if !c.socket.Out.CanSendFile() || c.client.frameMax < minSendFileFrame {
		return math.MaxInt
	}
	return sendFileBytes
}
