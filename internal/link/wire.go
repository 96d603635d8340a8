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

// wire is the socket under a connection, and under its TLS. It caps the bytes
// written, and fails when the far side falls silent.
type wire struct {
	net.Conn
	silence time.Duration
	opened  time.Time
	// bytesPerSecond is 0 for no cap.
	bytesPerSecond atomic.Int64
	// wroteAfter is the time from opened to the end of the last write.
	wroteAfter atomic.Int64

	writeMu sync.Mutex
	// paidAt is when the cap will have allowed all that is written.
	paidAt time.Time

	closing sync.Once
	closed  chan struct{}
	// cause is why the uplink gave the wire up, if it did. It is set before closed is closed.
	cause error
}

func newWire(conn net.Conn, silence time.Duration) *wire {
	return &wire{Conn: conn, silence: silence, opened: time.Now(), closed: make(chan struct{})}
}

// Read closes the socket at any error. The library would first wait for its writers, which may be stuck.
func (w *wire) Read(p []byte) (int, error) {
	_ = w.Conn.SetReadDeadline(time.Now().Add(w.silence)) // the read reports a closed socket
	n, err := w.Conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		w.abandon(fmt.Errorf("%w: nothing, not even a heartbeat, came for %v", errSilent, w.silence))
	} else if err != nil {
		w.abandon(nil)
	}
	return n, err
}

// SetReadDeadline overrules the library, which allows so long for a whole frame however slow the link.
func (w *wire) SetReadDeadline(time.Time) error { return nil }

// SetDeadline leaves reads alone too.
func (w *wire) SetDeadline(t time.Time) error { return w.SetWriteDeadline(t) }

func (w *wire) Write(p []byte) (written int, err error) {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	for written < len(p) && err == nil {
		var n int
		n, err = w.Conn.Write(p[written : written+w.pace(min(len(p)-written, maxWriteBytes))])
		written += n
		w.wroteAfter.Store(int64(time.Since(w.opened)))
	}
	return written, err
}

// pace waits until the cap allows a write, and returns how many of the wanted bytes it may have.
func (w *wire) pace(wanted int) int {
	rate := w.bytesPerSecond.Load()
	if rate == 0 {
		return wanted
	}
	now := time.Now()
	if now.Sub(w.paidAt) > paceStep {
		w.paidAt = now.Add(-paceStep)
	}
	allowed := min(int64(wanted), max(rate/int64(time.Second/paceStep), 1))
	w.paidAt = w.paidAt.Add(time.Duration(allowed) * time.Second / time.Duration(rate))
	if wait := w.paidAt.Sub(now); wait > 0 {
		select {
		case <-time.After(wait):
		case <-w.closed:
		}
	}
	return int(allowed)
}

func (w *wire) lastWrite() time.Time { return w.opened.Add(time.Duration(w.wroteAfter.Load())) }

func (w *wire) Close() error {
	w.abandon(nil)
	return nil
}

// abandon closes the socket, which ends every call that waits on it. The first cause counts.
func (w *wire) abandon(cause error) {
	w.closing.Do(func() {
		w.cause = cause
		close(w.closed)
		w.Conn.Close()
	})
}

// abandoned returns the cause given to abandon, or nil.
func (w *wire) abandoned() error {
	select {
	case <-w.closed:
		return w.cause
	default:
		return nil
	}
}
