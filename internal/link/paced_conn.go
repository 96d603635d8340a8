package link

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxWriteBytes makes a large frame's progress visible.
	maxWriteBytes = 16 << 10
	// A capped link is written to at least this often, and may catch up on one such step.
	paceStep = 100 * time.Millisecond
)

var errSilent = errors.New("the link is silent")

// traffic counts the bytes of all a link's sockets.
type traffic struct{ sent, received atomic.Int64 }

// pacedConn is the socket under a connection, and under its TLS. It caps the bytes
// written, and fails when the far side falls silent.
type pacedConn struct {
	net.Conn
	counts *traffic
	opened time.Time
	// silence is how long a read may wait.
	silence time.Duration
	// excused says that the far side speaks only when asked, and that the question waits behind a large message.
	excused atomic.Bool
	// bytesPerSecond is 0 for no cap.
	bytesPerSecond atomic.Int64
	// wroteAfter is the time from opened to the end of the last write.
	wroteAfter atomic.Int64

	writeMu sync.Mutex
	// nextWriteAt is when the cap will have allowed all that is written.
	nextWriteAt time.Time

	closing sync.Once
	closed  chan struct{}
	// cause is why the uplink aborted the connection, if it did. It is set before closed is closed.
	cause error
}

func newPacedConn(conn net.Conn, silence time.Duration, counts *traffic) *pacedConn {
	return &pacedConn{Conn: conn, counts: counts, opened: time.Now(), silence: silence, closed: make(chan struct{})}
}

// Read closes the socket at any error. The library would first wait for its writers, which may be stuck.
func (c *pacedConn) Read(p []byte) (n int, err error) {
	for again := true; again; again = errors.Is(err, os.ErrDeadlineExceeded) && c.excused.Load() {
		_ = c.Conn.SetReadDeadline(time.Now().Add(c.silence)) // the read reports a closed socket
		n, err = c.Conn.Read(p)
	}
	c.counts.received.Add(int64(n))
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.abort(fmt.Errorf("%w: nothing, not even a heartbeat, came for %v", errSilent, c.silence))
	} else if err != nil {
		c.abort(nil)
	}
	return n, err
}

// SetReadDeadline overrules the library, which allows so long for a whole frame however slow the link.
func (c *pacedConn) SetReadDeadline(time.Time) error { return nil }

// SetDeadline leaves reads alone too.
func (c *pacedConn) SetDeadline(t time.Time) error { return c.SetWriteDeadline(t) }

func (c *pacedConn) Write(p []byte) (written int, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for written < len(p) && err == nil {
		var n int
		n, err = c.Conn.Write(p[written : written+c.pace(min(len(p)-written, maxWriteBytes))])
		written += n
		c.counts.sent.Add(int64(n))
		c.wroteAfter.Store(int64(time.Since(c.opened)))
	}
	return written, err
}

// pace waits until the cap allows a write, and returns how many of the wanted bytes it may have.
func (c *pacedConn) pace(wanted int) int {
	rate := c.bytesPerSecond.Load()
	if rate == 0 {
		return wanted
	}
	now := time.Now()
	if now.Sub(c.nextWriteAt) > paceStep {
		c.nextWriteAt = now.Add(-paceStep)
	}
	allowed := min(int64(wanted), max(rate/int64(time.Second/paceStep), 1))
	c.nextWriteAt = c.nextWriteAt.Add(time.Duration(allowed) * time.Second / time.Duration(rate))
	if wait := c.nextWriteAt.Sub(now); wait > 0 {
		select {
		case <-time.After(wait):
		case <-c.closed:
		}
	}
	return int(allowed)
}

func (c *pacedConn) lastWrite() time.Time { return c.opened.Add(time.Duration(c.wroteAfter.Load())) }

func (c *pacedConn) Close() error {
	c.abort(nil)
	return nil
}

// abort closes the socket, which ends every call that waits on it. The first cause counts.
func (c *pacedConn) abort(cause error) {
	c.closing.Do(func() {
		c.cause = cause
		close(c.closed)
		c.Conn.Close()
	})
}

// abortCause returns the cause given to abort, or nil.
func (c *pacedConn) abortCause() error {
	select {
	case <-c.closed:
		return c.cause
	default:
		return nil
	}
}
