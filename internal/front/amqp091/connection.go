package amqp091

import (
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/buffers"
)

const (
	// closeTimeout is how long a client gets to take or answer connection.close.
	closeTimeout = 2 * time.Second
	// hangUpTimeout is how long it gets to close its socket after our close-ok.
	hangUpTimeout = time.Second
)

// connection is one client.
type connection struct {
	server *Server
	socket net.Conn
	// wire is the socket without its TLS, if any: closing it never waits for the
	// client. descriptor is the wire's, or nil.
	wire       net.Conn
	descriptor syscall.RawConn
	overLimit  bool

	// The handshake sets these.
	user       string
	session    *broker.Session
	publisher  *broker.Publisher
	frameMax   int
	channelMax uint16
	heartbeat  time.Duration
	// The client has said that it understands these methods.
	takesCancel, takesBlocked bool
	library                   library

	// These belong to the reader.
	in       input
	channels map[uint16]*channel
	recent   *channel
	// method is what is being handled, to name in a close.
	method amqp.MethodID
	batch  readBatch
	// consumes says that the client has started a consumer at some time.
	consumes bool
	writer   *writer
	// exemptUntil is the end of the last disk alarm in which the client held deliveries.
	exemptUntil chan struct{}

	// aborted is why another goroutine has ended the connection; abortedSignal is then closed.
	aborted       atomic.Pointer[amqp.Error]
	abortedSignal chan struct{}

	// deserted says that nobody waits for confirms any more. It belongs to the reader.
	deserted bool

	facts connectionFacts
	ready readyList
	// writeFailed is closed when the socket takes no more, and writerDone when the writer has ended.
	writeFailed, writerDone chan struct{}

	// mu guards what follows, and the delivery state of channels and consumers.
	mu sync.Mutex
	// out holds the frames that the writer has not taken. It is nil when empty.
	out *buffers.Buffer
	// outHint is the size of the last write, and so a guess at the next.
	outHint int
	// deleting is set while the reader handles queue.delete, and ended then
	// gathers the consumers whose basic.cancel must follow its answer.
	deleting bool
	ended    []*consumer
	// wrote is broadcast after each write.
	wrote sync.Cond
	// broken says that a write has failed, and ending that no frame may be added.
	broken, ending bool
}

func newConnection(s *Server, socket net.Conn, overLimit bool) *connection {
	c := &connection{server: s, socket: socket, overLimit: overLimit, abortedSignal: make(chan struct{})}
	c.in = input{socket: socket, incoming: &s.incoming}
	c.wire = beneathTLS(socket)
	if withDescriptor, ok := c.wire.(syscall.Conn); ok {
		c.descriptor, _ = withDescriptor.SyscallConn() // without it, reads and bodies take the plain way
	}
	if _, encrypted := socket.(*tls.Conn); !encrypted {
		c.in.raw = c.descriptor
	}
	if c.descriptor != nil && peerIP(socket.RemoteAddr()).IsLoopback() {
		skipPacing(c.descriptor)
	}
	c.wrote.L = &c.mu
	return c
}

func beneathTLS(socket net.Conn) net.Conn {
	if secured, ok := socket.(*tls.Conn); ok {
		return secured.NetConn()
	}
	return socket
}

func (c *connection) logger() *slog.Logger {
	logger := c.server.logger.With("client", c.socket.RemoteAddr().String())
	if c.user != "" {
		logger = logger.With("user", c.user)
	}
	return logger
}

// run is the connection's reader. It starts the writer, and outlives it.
func (c *connection) run() {
	defer c.socket.Close()
	defer c.in.release()
	if err := c.handshake(); err != nil {
		c.noteClosed()
		if c.session != nil {
			c.session.Close()
		}
		c.endHandshake(err)
		return
	}
	c.logger().Debug("connection opened")
	c.ready.wake = make(chan struct{}, 1)
	c.writeFailed, c.writerDone = make(chan struct{}), make(chan struct{})
	c.writer = newWriter(c)
	go c.writer.run()
	c.end(c.read())
}

// clientClose is how the reader ends when the client sends connection.close.
type clientClose struct {
	code amqp.ReplyCode
}

func (*clientClose) Error() string { return "closed by the client" }

// end closes the channels, says goodbye if the socket allows, and stops the writer.
func (c *connection) end(why error) {
	var goodbye amqp.Method
	fault, isFault := asFault(why)
	closed, byClient := errors.AsType[*clientClose](why)
	switch {
	case byClient:
		goodbye = &amqp.ConnectionCloseOk{}
		c.logger().Debug("connection closed", "code", int(closed.code))
	case isFault:
		goodbye = &amqp.ConnectionClose{Code: fault.Code, Text: fault.Error(), Cause: c.method}
		if fault.Code != amqp.ConnectionForced {
			c.logger().Warn("closing a connection", "reason", fault.Error())
		}
	case errors.Is(why, os.ErrDeadlineExceeded):
		c.logger().Warn("closing a connection", "reason", "missed heartbeats", "heartbeat", c.heartbeat)
		c.wire.Close()
	default:
		c.logger().Info("connection lost", "reason", why)
		c.wire.Close()
	}
	c.deserted = c.deserted || goodbye == nil
	for _, ch := range c.channels {
		c.stopDeliveries(ch)
	}
	for _, ch := range c.channels {
		c.shutChannel(ch, byClient && closed.code == amqp.ReplySuccess)
	}
	c.session.Close()
	c.mu.Lock()
	if goodbye != nil {
		c.queue(goodbye, 0)
	}
	c.ending = true
	c.mu.Unlock()
	c.ready.signal()
	c.awaitEnd(isFault, byClient)
}

// awaitEnd lets the writer finish, and the client read our connection.close.
func (c *connection) awaitEnd(sentClose, sentCloseOk bool) {
	// What is already on its way to a slow client comes before the goodbye.
	_ = c.socket.SetWriteDeadline(time.Now().Add(stallTimeout))
	if sentClose {
		// A client in the middle of a write reads nothing until we have read that.
		c.linger()
		c.socket.Close()
	}
	<-c.writerDone
	if sentCloseOk {
		// Some libraries take it for a lost connection if we hang up before they do.
		_ = c.socket.SetReadDeadline(time.Now().Add(hangUpTimeout))
		_, _ = io.Copy(io.Discard, c.socket)
	}
}

// linger discards input until the client answers our close, hangs up or takes
// too long. Closing a socket with unread input would reset it, and might take
// the reason from the client.
func (c *connection) linger() {
	_ = c.socket.SetReadDeadline(time.Now().Add(closeTimeout))
	for {
		frame, size, err := amqp.ParseFrame(c.in.pending(), max(c.frameMax+frameSlack, handshakeFrameMax))
		switch {
		case err == nil:
			if id := frame.MethodID(); frame.Type == amqp.FrameMethod && (id == amqp.IDConnectionCloseOk || id == amqp.IDConnectionClose) {
				c.awaitWriterDone()
				return
			}
			c.in.consume(size)
		case errors.Is(err, amqp.ErrIncomplete):
			if c.in.fill() != nil {
				c.awaitWriterDone()
				return
			}
		default:
			// Frames can no longer be told apart, so only the end of the input will do.
			c.awaitWriterDone()
			c.drain()
			return
		}
	}
}

// drain ends our side, and discards input until the client's ends or the read deadline passes.
func (c *connection) drain() {
	if half, ok := c.socket.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_, _ = io.Copy(io.Discard, c.socket)
}

func (c *connection) awaitWriterDone() {
	if c.writerDone == nil {
		return
	}
	select {
	case <-c.writerDone:
	case <-time.After(closeTimeout):
	}
}

// abort makes the reader end the connection with an error. Any goroutine may call it.
func (c *connection) abort(fault *amqp.Error) {
	if c.aborted.CompareAndSwap(nil, fault) {
		close(c.abortedSignal)
		_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // a closed socket needs no telling
	}
}

var errShutdown = amqp.Errorf(amqp.ConnectionForced, "the broker is shutting down")

// fill reads more input by the deadline, which may be zero.
func (c *connection) fill(deadline time.Time) error {
	if err := c.socket.SetReadDeadline(deadline); err != nil {
		return err
	}
	// Checked after setting the deadline, which could have undone that of abort.
	var err error
	if c.aborted.Load() == nil {
		if err = c.in.fill(); err == nil {
			return nil
		}
	}
	if fault := c.aborted.Load(); fault != nil {
		return fault
	}
	return err
}
