package amqp091

import (
	"errors"
	"os"
	"time"

	"runnel/amqp"
	"runnel/internal/buffers"
	"runnel/internal/front/wire"
	"runnel/internal/ranges"
)

// writer is the goroutine that writes to a connection's socket. connection.run
// starts it, and reader.end stops it. outbox.mu guards its fields, but for
// the goroutine's use of them while writing is set. The reader may begin a write
// too, and leaves writing set if the goroutine has to finish it.
type writer struct {
	conn   *connection
	client *client
	out    *outbox
	socket *wire.Output
	// done is closed when the goroutine has ended.
	done chan struct{}

	// writing says that frames have been gathered, and taken holds those not yet
	// written. It may be nil.
	writing bool
	taken   *buffers.Buffer

	// woken holds the wakers, in the order in which they are served.
	woken []*waker
	// served holds the consumers that had a turn since the last write.
	served   []*consumer
	borrowed wire.Borrowed
	// size is what the memory allows of the write.
	size wire.WriteSize
	// file is a body to send after the buffer.
	file fileBody
	// active says that something was written since the last heartbeat tick.
	active bool
	// These are scratch space for a delivery's properties.
	readable, withTime, withLag, properties []byte
}

func newWriter(c *connection) *writer {
	return &writer{conn: c, client: &c.client, out: &c.out, socket: &c.socket.Out, size: wire.NewWriteSize(&c.server.limits.Writing), done: make(chan struct{})}
}

func (w *writer) run() {
	defer close(w.done)
	var ticks <-chan time.Time
	if w.client.heartbeat > 0 {
		ticker := time.NewTicker(w.client.heartbeat / 2)
		defer ticker.Stop()
		ticks = ticker.C
	}
	for {
		tick := false
		if ticks == nil {
			<-w.out.ready.wake
		} else {
			select {
			case <-w.out.ready.wake:
			case <-ticks:
				tick = true
			}
		}
		ended := w.flush(tick)
		if ended {
			return
		}
	}
}

// flush gathers frames and writes them once. It reports whether the connection has ended.
func (w *writer) flush(heartbeatTick bool) (ended bool) {
	w.out.mu.Lock()
	defer w.out.mu.Unlock()
	if w.writing {
		w.out.ready.signal() // what the reader has left comes first
	} else {
		ended = w.out.ending
		w.take(heartbeatTick)
	}
	var err error
	if w.taken != nil && !w.out.broken {
		if w.size.Exceeds(len(w.taken.B) - w.out.takenReplies) {
			defer w.conn.server.limits.Oversized.Begin(int64(cap(w.taken.B)), w.giveUp)()
		}
		w.out.mu.Unlock()
		w.conn.stats.writingSince.Store(int64(time.Since(processStart)))
		err = w.write(w.taken)
		w.conn.stats.writingSince.Store(0)
		w.out.mu.Lock()
	}
	w.finishWrite(err)
	return ended
}

func (w *writer) giveUp() {
	w.conn.abort(amqp.Errorf(amqp.ResourceError, "too many consumers have not read a message with very large properties, and this one has waited longest (limits.memory)"))
	_ = w.conn.socket.SetWriteDeadline(time.Unix(1, 0)) // a closed socket needs no telling
}

// tryFlush is flush for the reader, which must never wait for the socket. It
// leaves to the writer's goroutine whatever does not go out at once.
func (w *writer) tryFlush() {
	w.out.mu.Lock()
	defer w.out.mu.Unlock()
	if w.writing || w.out.broken || !w.socket.IsDirect() {
		w.out.ready.signal()
		return
	}
	w.take(false)
	if out := w.taken; out != nil {
		if w.borrowed.Len() == 0 && !w.file.pending() {
			out.B = out.B[:copy(out.B, w.socket.TryWrite(out.B))]
		}
		if len(out.B) > 0 {
			w.out.ready.signal()
			return
		}
	}
	w.finishWrite(nil)
}

// take begins a write with all that is ready. The caller holds outbox.mu.
func (w *writer) take(heartbeatTick bool) {
	w.out.takenReplies = w.out.frames.Len()
	if !w.out.ending && !w.out.broken {
		w.gather()
		if heartbeatTick && !w.active && w.out.frames.Len() == 0 {
			w.out.queueHeartbeat()
		}
	}
	w.writing, w.taken = true, w.out.frames.Take(&w.size)
	w.active = !heartbeatTick && (w.active || w.taken != nil)
	if w.taken != nil && !w.out.broken {
		w.conn.noteSent(int64(len(w.taken.B)+w.borrowed.Len()) + w.file.Size)
	}
}

// gather gives each that is woken one turn, while there is room. One that has more
// to do wakes itself, and so goes to the back.
func (w *writer) gather() {
	w.woken = w.out.ready.moveTo(w.woken)
	done := 0
	for _, next := range w.woken {
		if w.isFull() {
			w.out.ready.signal()
			break
		}
		done++
		next.listed.Store(false)
		switch {
		case next.channel.stopped:
		case next.consumer == nil:
			next.channel.queueConfirms()
		default:
			next.channel.endStarving(next.consumer)
			w.serve(next.consumer)
			next.channel.resumeStarved()
		}
	}
	w.woken = ranges.Splice(w.woken, 0, done, nil)
}

// isFull reports whether it is time to write.
func (w *writer) isFull() bool {
	return w.out.frames.Len() >= w.size.Gathered || w.borrowed.Len() >= w.size.Borrowed || w.file.pending()
}

func (w *writer) write(out *buffers.Buffer) error {
	defer w.file.Close()
	if w.borrowed.Len() > 0 {
		if err := w.borrowed.Flush(w.socket, out.B); err != nil {
			return err
		}
		out.B = out.B[:0]
	}
	if w.file.pending() {
		return w.writeWithFile(out)
	}
	return w.socket.Write(out.B)
}

// finishWrite tells the consumers and the reader how a write went. After a
// failure the reader goes on, since the client's last words may still be unread.
// The caller holds outbox.mu.
func (w *writer) finishWrite(err error) {
	if w.taken != nil {
		w.taken.Release()
	}
	w.writing, w.taken, w.out.takenReplies = false, nil, 0
	w.size.Release()
	if err != nil {
		w.out.broken = true
		close(w.out.failed)
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, wire.ErrUnreadableFile) {
			w.conn.logger().Warn("closing a connection", "reason", err)
			w.conn.socket.Close()
		}
	}
	for _, consumer := range w.served {
		consumer.unwritten = false
		if !w.out.broken && !consumer.closed {
			consumer.queueSide.Written()
		}
		consumer.closeIfDone()
	}
	clear(w.served)
	w.served = w.served[:0]
	w.out.wrote.Broadcast()
}
