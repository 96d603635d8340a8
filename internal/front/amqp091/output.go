package amqp091

import (
	"errors"
	"time"

	"runnel/amqp"
	"runnel/internal/buffers"
)

const (
	// maxReplyBytes is how much may wait for a client that does not read, before
	// we stop reading from it.
	maxReplyBytes = 1 << 20
	// stallTimeout is how long the reader waits for such a client.
	stallTimeout = time.Minute
)

var errStalled = errors.New("the client does not read what it asks for")

// output returns the buffer of frames to send, with room for more bytes. The caller holds mu.
func (c *connection) output(room int) *buffers.Buffer {
	if c.out == nil {
		c.out = buffers.Get(max(room, c.outHint))
	} else if len(c.out.B)+room > cap(c.out.B) {
		c.out.Grow(room)
	}
	return c.out
}

func (c *connection) outputBytes() int {
	if c.out == nil {
		return 0
	}
	return len(c.out.B)
}

// contentBytes is the most that a message's header and body frames take.
func contentBytes(propertyBytes, bodyBytes, frameMax int) int {
	const headerFields = 14
	size := amqp.FrameOverhead + headerFields + propertyBytes + bodyBytes + amqp.FrameOverhead
	if perFrame := frameMax - amqp.FrameOverhead; bodyBytes > perFrame {
		size += bodyBytes / perFrame * amqp.FrameOverhead
	}
	return size
}

// queue adds a method to the output. The caller holds mu, and signals the writer.
func (c *connection) queue(method amqp.Method, channel uint16) {
	out := c.output(0)
	out.B = method.Append(out.B, channel)
}

// send has the writer send a method. Only the reader calls it.
func (c *connection) send(method amqp.Method, channel uint16) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(method, channel)
	return c.flushReplies()
}

// flushReplies signals the writer, and waits if too much has piled up. The reader calls it with mu held.
func (c *connection) flushReplies() error {
	c.ready.signal()
	if c.outputBytes() > maxReplyBytes {
		if c.awaitWriter(func() bool { return c.outputBytes() <= maxReplyBytes }); c.broken {
			return errStalled
		}
	}
	return nil
}

// awaitWriter waits until the writer has made done true, or has failed. The
// reader calls it with mu held. Since it hears no heartbeats meanwhile, the
// write gets a deadline.
func (c *connection) awaitWriter(done func() bool) {
	if done() || c.broken {
		return
	}
	_ = c.socket.SetWriteDeadline(time.Now().Add(stallTimeout))
	for !done() && !c.broken {
		c.wrote.Wait()
	}
	_ = c.socket.SetWriteDeadline(time.Time{})
}
