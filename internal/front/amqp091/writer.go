package amqp091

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
// starts it, and connection.end stops it. connection.mu guards its fields, but for
// the goroutine's use of them while writing is set. The reader may begin a write
// too, and leaves writing set if the goroutine has to finish it.
type writer struct {
	*connection
	// writing says that frames have been gathered, and taken holds those not yet
	// written. It may be nil.
	writing bool
	taken   *buffers.Buffer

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
	readable, withLag, properties []byte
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
		tick := false
		if ticks == nil {
			<-w.ready.wake
		} else {
			select {
			case <-w.ready.wake:
			case <-ticks:
				tick = true
			}
		}
		if ended := w.pump(tick); ended {
			return
		}
	}
}

// pump gathers frames and writes them once. It reports whether the connection has ended.
func (w *writer) pump(heartbeatTick bool) (ended bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.writing {
		w.ready.signal() // what the reader has left comes first
	} else {
		ended = w.ending
		w.take(heartbeatTick)
	}
	var err error
	if w.taken != nil && !w.broken {
		w.mu.Unlock()
		w.facts.writingSince.Store(int64(time.Since(processStart)))
		err = w.write(w.taken)
		w.facts.writingSince.Store(0)
		w.mu.Lock()
	}
	w.finishWrite(err)
	return ended
}

// pumpHere is pump for the reader, which must never wait for the socket. It
// leaves to the writer's goroutine whatever does not go out at once.
func (w *writer) pumpHere() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.writing || w.broken || w.sink.raw == nil {
		w.ready.signal()
		return
	}
	w.take(false)
	if out := w.taken; out != nil {
		if w.loans.bytes == 0 && !w.file.pending() {
			out.B = out.B[:copy(out.B, w.sink.offer(out.B))]
		}
		if len(out.B) > 0 {
			w.ready.signal()
			return
		}
	}
	w.finishWrite(nil)
}

// take begins a write with all that is ready. The caller holds mu.
func (w *writer) take(heartbeatTick bool) {
	if !w.ending && !w.broken {
		w.gather()
		if heartbeatTick && !w.active && w.out == nil {
			out := w.output(amqp.FrameOverhead)
			out.B = amqp.AppendHeartbeat(out.B)
		}
	}
	w.writing, w.taken, w.out = true, w.out, nil
	w.active = !heartbeatTick && (w.active || w.taken != nil)
	if w.taken != nil && !w.broken {
		w.outHint = min(len(w.taken.B), writeTargetBytes)
		w.noteSent(int64(len(w.taken.B)+w.loans.bytes) + w.file.Size)
	}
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
// The caller holds mu.
func (w *writer) finishWrite(err error) {
	if w.taken != nil {
		w.taken.Release()
	}
	w.writing, w.taken = false, nil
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
