package amqp091

import (
	"errors"
	"sync"
	"time"

	"runnel/amqp"
	"runnel/internal/front/wire"
)

// stallTimeout is how long the reader waits for a client that does not read.
const stallTimeout = time.Minute

var errStalled = errors.New("the client does not read what it asks for")

// outbox is where a connection's reader and writer meet.
type outbox struct {
	socket *wire.Conn
	ready  readyList
	// failed is closed when the socket takes no more.
	failed chan struct{}
	// maxReplyBytes is how much may wait for a client that does not read, before
	// we stop reading from it.
	maxReplyBytes int

	// mu guards what follows. It guards the delivery state of channels and consumers
	// too, so that a delivery is counted and framed in one step.
	mu sync.Mutex
	// frames holds those that the writer has not taken.
	frames wire.Pending
	// takenReplies is how much of the write under way was in frames before the writer added to it.
	takenReplies int
	// fileBodyBytes is the size from which the write being gathered leaves a body in its file.
	fileBodyBytes int
	// deleting is set while the reader handles queue.delete, and ended then
	// gathers the consumers whose basic.cancel must follow its answer.
	deleting bool
	ended    []*consumer
	// wrote is broadcast after each write.
	wrote sync.Cond
	// broken says that a write has failed, and ending that no frame may be added.
	broken, ending bool
}

func (o *outbox) queueHeartbeat() {
	out := o.frames.Room(amqp.FrameOverhead)
	out.B = amqp.AppendHeartbeat(out.B)
}

// queue adds a method to the output. The caller holds outbox.mu, and signals the writer.
func (o *outbox) queue(method amqp.Method, channel uint16) {
	out := o.frames.Room(0)
	out.B = method.Append(out.B, channel)
}

// send has the writer send a method. Only the reader calls it.
func (o *outbox) send(method amqp.Method, channel uint16) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue(method, channel)
	return o.flushReplies()
}

// flushReplies signals the writer, and waits if too much has piled up. The reader calls it with outbox.mu held.
func (o *outbox) flushReplies() error {
	o.ready.signal()
	if !o.hasRoom() {
		o.awaitWriter(o.hasRoom)
		if o.broken {
			return errStalled
		}
	}
	return nil
}

func (o *outbox) hasRoom() bool { return o.frames.Len()+o.takenReplies <= o.maxReplyBytes }

// awaitWriter waits until the writer has made done true, or has failed. The
// reader calls it with outbox.mu held. Since it hears no heartbeats meanwhile, the
// write gets a deadline.
func (o *outbox) awaitWriter(done func() bool) {
	if done() || o.broken {
		return
	}
	_ = o.socket.SetWriteDeadline(time.Now().Add(stallTimeout))
	for !done() && !o.broken {
		o.wrote.Wait()
	}
	_ = o.socket.SetWriteDeadline(time.Time{})
}
