package server

import (
	"errors"
	"os"
	"time"

	"runnel/amqp"
	"runnel/internal/buffers"
	"runnel/internal/ranges"
)

// writeTargetBytes is how much the writer gathers for one write. It leaves room
// in a buffer of 256 KiB for the message that crosses the line.
const writeTargetBytes = 190 << 10

// writer is the goroutine that writes to a connection's socket. connection.run
// starts it, and connection.end stops it.
type writer struct {
	*connection
	sink sink
	// turns holds the woken tasks, in the order in which they are served.
	turns []*task
	// served holds the consumers that had a turn since the last write.
	served []*consumer
	loans  loans
	// file is a body to send after the buffer.
	file fileBody
	// active says that something was written since the last heartbeat tick.
	active bool
	// These are scratch space for a delivery's properties.
	properties, withLag []byte
}

func newWriter(c *connection) *writer {
	return &writer{connection: c, sink: sink{socket: c.socket, raw: c.in.raw}}
}

func (w *writer) run() {
	defer close(w.writerDone)
	var ticks <-chan time.Time
	if w.heartbeat > 0 {
		ticker := time.NewTicker(w.heartbeat / 2)
		defer ticker.Stop()
		ticks = ticker.C
	}
	for {
		beat := false
		if ticks == nil {
			<-w.ready.wake
		} else {
			select {
			case <-w.ready.wake:
			case <-ticks:
				beat, w.active = !w.active, false
			}
		}
		if ended := w.pump(beat); ended {
			return
		}
	}
}

// pump gathers frames and writes them once. It reports whether the connection has ended.
func (w *writer) pump(beat bool) (ended bool) {
	w.mu.Lock()
	ended = w.ending
	if !ended && !w.broken {
		w.gather()
		if beat && w.out == nil {
			out := w.output(amqp.FrameOverhead)
			out.B = amqp.AppendHeartbeat(out.B)
		}
	}
	out, broken := w.out, w.broken
	w.out = nil
	w.mu.Unlock()
	if out == nil && len(w.served) == 0 {
		return ended
	}

	var err error
	size := 0
	if out != nil {
		if size = len(out.B); !broken {
			w.noteWriting(int64(size+w.loans.bytes) + w.file.Size)
			err = w.write(out)
			w.facts.writingSince.Store(0)
		}
		out.Release()
		w.active = !beat
	}
	w.finishWrite(size, err)
	return ended
}

// gather gives each woken task one turn, while there is room. One that has more
// to do wakes itself, and so goes to the back.
func (w *writer) gather() {
	w.turns = w.ready.moveTo(w.turns)
	done := 0
	for _, t := range w.turns {
		if w.isFull() {
			w.ready.signal()
			break
		}
		done++
		t.listed.Store(false)
		switch {
		case t.channel.stopped:
		case t.consumer == nil:
			w.queueConfirms(t.channel)
		default:
			w.serve(t.consumer)
		}
	}
	w.turns = ranges.Splice(w.turns, 0, done, nil)
}

// isFull reports whether it is time to write.
func (w *writer) isFull() bool {
	return w.outputBytes() >= writeTargetBytes || w.loans.bytes >= maxLoanedBytes || w.file.pending()
}

func (w *writer) write(out *buffers.Buffer) error {
	defer w.file.Close()
	if w.loans.bytes > 0 {
		if err := w.loans.write(&w.sink, out.B); err != nil {
			return err
		}
		out.B = out.B[:0]
	}
	if w.file.pending() {
		return w.writeWithFile(out)
	}
	return w.sink.write(out.B)
}

// finishWrite tells the consumers and the reader how a write went. After a
// failure the reader goes on, since the client's last words may still be unread.
func (w *writer) finishWrite(size int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.outHint = min(size, writeTargetBytes)
	if err != nil {
		w.broken = true
		close(w.writeFailed)
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, errUnreadableBody) {
			w.logger().Warn("closing a connection", "reason", err)
			w.socket.Close()
		}
	}
	for _, consumer := range w.served {
		consumer.unwritten = false
		if !w.broken && !consumer.closed {
			consumer.source.Written()
		}
		consumer.closeIfDone()
	}
	clear(w.served)
	w.served = w.served[:0]
	w.wrote.Broadcast()
}
