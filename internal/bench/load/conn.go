package load

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"runnel/amqp"
)

const (
	// channel is the only channel that a conn opens.
	channel = 1

	// The read buffer starts small, for the sake of idle connections, and grows
	// while reads fill it. Beyond this size it would only spill the CPU's cache.
	maxReadBytes = 512 << 10
)

// conn is a connection with one open channel. One goroutine reads and sends;
// another may call write.
type conn struct {
	socket   net.Conn
	timeout  time.Duration
	frameMax int
	product  string // as the broker names itself

	in         []byte
	start, end int    // in[start:end] has been read and not yet parsed
	out        []byte // frames that go out before the next read at the latest
	blockedBy  string // the reason in connection.blocked, while it applies
}

// next returns the next frame. Its payload is valid until the following call.
func (c *conn) next() (amqp.Frame, error) {
	for {
		f, size, err := amqp.ParseFrame(c.in[c.start:c.end], c.frameMax)
		switch {
		case err == nil:
			c.start += size
			if f.Type != amqp.FrameHeartbeat {
				return f, nil
			}
		case errors.Is(err, amqp.ErrIncomplete):
			if err := c.read(size); err != nil {
				return amqp.Frame{}, err
			}
		default:
			return amqp.Frame{}, fmt.Errorf("the broker sent a bad frame: %w", err)
		}
	}
}

// read reads once, towards a frame of frameSize bytes.
func (c *conn) read(frameSize int) error {
	if err := c.flush(); err != nil {
		return err
	}
	c.makeRoom(frameSize)
	if err := c.socket.SetReadDeadline(time.Now().Add(c.timeout)); err != nil {
		return err
	}
	n, err := c.socket.Read(c.in[c.end:])
	c.end += n
	switch {
	case n > 0:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded) && c.blockedBy != "":
		return fmt.Errorf("the broker has blocked the connection for %v: %s", c.timeout, c.blockedBy)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the broker sent nothing for %v", c.timeout)
	case errors.Is(err, io.EOF):
		return errors.New("the broker hung up")
	}
	return err
}

// makeRoom moves unparsed bytes only when their frame would not fit behind
// them, so that few bodies are ever copied.
func (c *conn) makeRoom(frameSize int) {
	if c.start < c.end && c.start+frameSize <= len(c.in) {
		return
	}
	unparsed := c.in[c.start:c.end]
	if frameSize > len(c.in) || (c.end == len(c.in) && len(c.in) < maxReadBytes) {
		c.in = make([]byte, max(frameSize, min(4*len(c.in), maxReadBytes)))
	}
	c.start, c.end = 0, copy(c.in, unparsed)
}

func (c *conn) flush() error {
	if len(c.out) == 0 {
		return nil
	}
	err := c.write(c.out)
	c.out = c.out[:0]
	return err
}

func (c *conn) write(frames []byte) error {
	if err := c.socket.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return err
	}
	_, err := c.socket.Write(frames)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the broker stopped reading for %v", c.timeout)
	}
	return err
}

// nextMethod returns the payload of the next method, which must be the one named.
func (c *conn) nextMethod(id amqp.MethodID) ([]byte, error) {
	for {
		f, err := c.next()
		if err != nil {
			return nil, err
		}
		if f.Type == amqp.FrameMethod && f.MethodID() == id {
			return f.Payload, nil
		}
		if err := c.handleOther(f); err != nil {
			return nil, err
		}
	}
}

// call sends a request and decodes the reply.
func (c *conn) call(channel uint16, request, reply amqp.Method) error {
	c.out = request.Append(c.out, channel)
	if err := c.await(reply); err != nil {
		return fmt.Errorf("%v: %w", request.ID(), err)
	}
	return nil
}

func (c *conn) await(m amqp.Method) error {
	payload, err := c.nextMethod(m.ID())
	if err != nil {
		return err
	}
	return m.Decode(payload)
}

// closedError is the broker's reason for closing the channel or the connection.
type closedError struct {
	code amqp.ReplyCode
	text string
}

func (e *closedError) Error() string {
	return fmt.Sprintf("closed by the broker: %d %s", e.code, e.text)
}

// handleOther handles a frame that the caller was not waiting for. It returns nil
// if the run can go on.
func (c *conn) handleOther(f amqp.Frame) error {
	if f.Type != amqp.FrameMethod {
		return fmt.Errorf("the broker sent an unexpected frame of type %d", f.Type)
	}
	method, err := amqp.DecodeMethod(f.Payload)
	if err != nil {
		return fmt.Errorf("the broker sent a bad method: %w", err)
	}
	switch m := method.(type) {
	case *amqp.ConnectionBlocked:
		c.blockedBy = m.Reason
		return nil
	case *amqp.ConnectionUnblocked:
		c.blockedBy = ""
		return nil
	case *amqp.ConnectionClose:
		return &closedError{m.Code, m.Text}
	case *amqp.ChannelClose:
		return &closedError{m.Code, m.Text}
	case *amqp.BasicNack:
		return fmt.Errorf("the broker could not store publish %d", m.DeliveryTag)
	}
	return fmt.Errorf("the broker sent an unexpected %v", method.ID())
}
