package websocket

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/coder/websocket"

	"runnel/internal/front/wire"
)

const (
	// closeTimeout is how long a client gets to answer our close frame.
	closeTimeout = time.Second
	// wholeBinary starts a frame that holds all of a binary message.
	wholeBinary = 0x82
	// maxFrameHeaderBytes has the longest length and a mask.
	maxFrameHeaderBytes = 14
)

var errText = errors.New("the client has sent a WebSocket message as text; it must be binary")

// conn is the bytes of a client's messages, wherever those begin and end. The library
// has such a type too, but there a read that times out closes the socket, so that a
// client could never be told why it is closed.
type conn struct {
	// Conn carries the frames, and has the deadlines and addresses.
	net.Conn
	frames    *websocket.Conn
	pongs     *pongs
	forwarded bool

	// reading is held during a Read.
	reading sync.Mutex
	// input is the library's buffer, in which Read waits and looks ahead.
	input *bufio.Reader
	// message is nil between messages. whole says that it is a single frame.
	message io.Reader
	whole   bool
	// err is final, since the library may have stopped in the middle of a frame.
	err error
}

func newConn(frames *websocket.Conn, socket net.Conn, input *bufio.Reader, answers *pongs, forwarded bool) *conn {
	frames.SetReadLimit(-1) // a message is never held whole
	answers.socket = socket
	return &conn{Conn: socket, frames: frames, pongs: answers, input: input, forwarded: forwarded}
}

// Read takes all the messages that have come, so that they are stored together.
func (c *conn) Read(p []byte) (n int, err error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	for c.err == nil && n < len(p) && (n == 0 || c.hasMore()) {
		if _, err := c.input.Peek(1); err != nil {
			return n, err
		}
		n += c.step(p[n:])
	}
	if n > 0 {
		return n, nil
	}
	return 0, c.err
}

// hasMore reports whether a step is sure not to wait for the client.
func (c *conn) hasMore() bool {
	if c.message != nil {
		return c.whole && c.input.Buffered() > 0
	}
	return c.input.Buffered() >= maxFrameHeaderBytes && c.nextByte() == wholeBinary
}

func (c *conn) nextByte() byte {
	next, _ := c.input.Peek(1) // the caller knows that it is there
	return next[0]
}

// step begins a message, reads some of it, or ends it. There must be some input.
func (c *conn) step(p []byte) (n int) {
	var err error
	if c.message == nil {
		var kind websocket.MessageType
		c.whole = c.nextByte() == wholeBinary
		kind, c.message, err = c.frames.Reader(context.Background())
		if err == nil && kind != websocket.MessageBinary {
			err = errText
			c.closeWith(websocket.StatusUnsupportedData, "messages must be binary")
		}
	} else {
		// The library waits for all that it is asked for, which on a slow link would look like silence.
		n, err = c.message.Read(p[:min(len(p), c.input.Buffered())])
		if err == io.EOF { //nolint:errorlint // wrapped, it is the end of the socket
			c.message, err = nil, nil
		}
	}
	if websocket.CloseStatus(err) != -1 {
		err = io.EOF
	}
	c.err = err
	return n
}

func (c *conn) Write(p []byte) (int, error) {
	c.pongs.writing.Lock()
	defer c.pongs.writing.Unlock()
	if err := c.frames.Write(context.Background(), websocket.MessageBinary, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close says goodbye, unless another goroutine is waiting in Read.
func (c *conn) Close() error {
	if !c.reading.TryLock() {
		wire.CloseNow(c.Conn)
		return nil
	}
	defer c.reading.Unlock()
	c.closeWith(websocket.StatusNormalClosure, "")
	c.err = net.ErrClosed
	return nil
}

// CloseWrite is Close, which already discards input until the client has closed too.
func (c *conn) CloseWrite() error { return c.Close() }

func (c *conn) closeWith(status websocket.StatusCode, reason string) {
	defer time.AfterFunc(closeTimeout, func() { wire.CloseNow(c.Conn) }).Stop()
	_ = c.frames.Close(status, reason) // the socket is closed either way
}

// forwardedAddr is not a TCP address, so the client of a reverse proxy does not count as local.
type forwardedAddr struct{ net.Addr }

func (c *conn) RemoteAddr() net.Addr {
	if c.forwarded {
		return forwardedAddr{c.Conn.RemoteAddr()}
	}
	return c.Conn.RemoteAddr()
}

// These three are for wire.Conn.

func (c *conn) NetConn() net.Conn   { return c.Conn }
func (c *conn) Subprotocol() string { return c.frames.Subprotocol() }

func (c *conn) ConnectionState() tls.ConnectionState { return wire.TLSState(c.Conn) }
