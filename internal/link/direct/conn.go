package direct

import (
	"bufio"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/buffers"
)

// Conn is an open connection. One goroutine may call Next, and any may write.
type Conn struct {
	// FrameMax bounds a frame, with its overhead. Properties are the server's.
	FrameMax   int
	Properties amqp.Table

	socket  net.Conn
	blocked func(reason *string)

	// These belong to the reader. large holds the last frame, if that did not fit the input.
	in    *bufio.Reader
	large *buffers.Buffer
	err   error
	ended chan struct{}

	writeMu sync.Mutex
	// wrote says that something was written since the last heartbeat was due.
	wrote bool
}

// Write sends whole frames.
func (c *Conn) Write(frames []byte) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.wrote = true
	if _, err := c.socket.Write(frames); err != nil {
		return lost(err)
	}
	return nil
}

// Send writes one method.
func (c *Conn) Send(method amqp.Method, channel uint16) error {
	return c.Write(method.Append(nil, channel))
}

// Goodbye asks the broker to close the connection. Next fails once it has.
func (c *Conn) Goodbye() {
	select {
	case <-c.ended:
	default:
		_ = c.Send(&amqp.ConnectionClose{Code: amqp.ReplySuccess}, 0) // so does it after a failed write
	}
}

// Ended returns a channel that is closed when Next fails.
func (c *Conn) Ended() <-chan struct{} { return c.ended }

// beat ends when Next or a write fails.
func (c *Conn) beat(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for err := error(nil); err == nil; {
		select {
		case <-c.ended:
			return
		case <-ticker.C:
		}
		c.writeMu.Lock()
		if !c.wrote {
			_, err = c.socket.Write(amqp.AppendHeartbeat(nil))
		}
		c.wrote = false
		c.writeMu.Unlock()
	}
}

// Next returns the next frame, whose payload is borrowed until the next call. It deals
// itself with heartbeats, blocks and the close of the connection.
func (c *Conn) Next() (amqp.Frame, error) {
	for c.err == nil {
		frame, err := c.readFrame()
		if err != nil {
			c.end(lost(err))
		} else if !c.handles(frame) {
			return frame, nil
		}
	}
	return amqp.Frame{}, c.err
}

func (c *Conn) end(why *amqp091.Error) {
	c.err = why
	close(c.ended)
}

func lost(err error) *amqp091.Error {
	return &amqp091.Error{Code: amqp091.FrameError, Reason: err.Error()}
}

func (c *Conn) readFrame() (amqp.Frame, error) {
	if c.large != nil {
		c.large.Release()
		c.large = nil
	}
	data, err := c.in.Peek(frameStartBytes)
	if err != nil {
		return amqp.Frame{}, err
	}
	// Some brokers take the limit for that of the payload.
	_, size, err := amqp.ParseFrame(data, c.FrameMax+amqp.FrameOverhead)
	if !errors.Is(err, amqp.ErrIncomplete) {
		return amqp.Frame{}, err
	}
	if size <= c.in.Size() {
		data, err = c.in.Peek(size)
		_, _ = c.in.Discard(len(data)) // they are there
	} else {
		c.large = buffers.Get(size)
		data = c.large.B[:size]
		_, err = io.ReadFull(c.in, data)
	}
	if err != nil {
		return amqp.Frame{}, err
	}
	frame, _, err := amqp.ParseFrame(data, 0)
	return frame, err
}

func (c *Conn) handles(frame amqp.Frame) bool {
	if frame.Type != amqp.FrameMethod || frame.Channel != 0 {
		return frame.Type == amqp.FrameHeartbeat
	}
	method, err := amqp.DecodeMethod(frame.Payload)
	if err != nil {
		c.end(lost(err))
		return true
	}
	switch m := method.(type) {
	case *amqp.ConnectionClose:
		c.end(&amqp091.Error{Code: int(m.Code), Reason: m.Text, Server: true})
	case *amqp.ConnectionCloseOk:
		c.end(amqp091.ErrClosed)
	case *amqp.ConnectionBlocked:
		c.setBlocked(&m.Reason)
	case *amqp.ConnectionUnblocked:
		c.setBlocked(nil)
	default:
		return false
	}
	return true
}

func (c *Conn) setBlocked(reason *string) {
	if c.blocked != nil {
		c.blocked(reason)
	}
}
