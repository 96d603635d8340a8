// Package direct is a small AMQP 0-9-1 client that gives its caller frames. It serves
// what amqp091-go cannot carry: compressed batches, and properties byte for byte.
//
// The end of a connection is an *amqp091.Error, as that library would report it.
package direct

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"

	"runnel/amqp"
)

const (
	frameStartBytes = amqp.FrameOverhead - 1
	// A connection.tune has tuneBytes, of which the last before the frame's end are the heartbeat.
	tuneBytes = amqp.FrameOverhead + 12
)

// Greeting is a broker's first words, which show who it is. The connection then goes
// on with either Login or Replay.
type Greeting struct {
	socket net.Conn
	in     *bufio.Reader
	// size is that of the frame that waits in the input, or 0 if it was no connection.start.
	size       int
	properties amqp.Table
	err        error
}

// Greet begins the handshake. If that fails, so does the next step.
func Greet(socket net.Conn) *Greeting {
	g := &Greeting{socket: socket, in: bufio.NewReaderSize(socket, amqp.MinFrameMax)}
	_, _ = io.WriteString(socket, amqp.ProtocolHeader) // the read tells more, such as an alert of TLS
	encoded := g.peekMethod()
	var start amqp.ConnectionStart
	if frame, size, err := amqp.ParseFrame(encoded, 0); err == nil && start.Decode(frame.Payload) == nil {
		g.size, g.properties = size, start.ServerProperties
	}
	return g
}

// peekMethod returns the next frame if it is a small method, and leaves it in the input.
func (g *Greeting) peekMethod() (frame []byte) {
	if frame, g.err = g.in.Peek(frameStartBytes); g.err != nil {
		return nil
	}
	size := int64(binary.BigEndian.Uint32(frame[3:])) + amqp.FrameOverhead
	if amqp.FrameType(frame[0]) != amqp.FrameMethod || size > amqp.MinFrameMax {
		return nil
	}
	if frame, g.err = g.in.Peek(int(size)); g.err != nil {
		return nil
	}
	return frame
}

// Properties returns the server's, if it gave any. They are borrowed until the next step.
func (g *Greeting) Properties() amqp.Table { return g.properties }

// Err returns the failure of a read, if one has kept the greeting from coming.
func (g *Greeting) Err() error {
	if g.size > 0 {
		return nil
	}
	return g.err
}

// Replay returns the socket as if nothing had been said, for amqp091-go.
//
// It also hides the heartbeat that the broker proposes. The client's answer decides,
// but the library would answer with the shorter of the two.
func (g *Greeting) Replay() net.Conn {
	return &replay{Conn: g.socket, greeting: *g, unwritten: len(amqp.ProtocolHeader), beforeTune: g.size > 0}
}

type replay struct {
	net.Conn
	// greeting and beforeTune belong to the reader, and unwritten to the writer.
	greeting   Greeting
	beforeTune bool
	unwritten  int
}

func (r *replay) Write(p []byte) (int, error) {
	if r.unwritten == 0 {
		return r.Conn.Write(p)
	}
	skipped := min(len(p), r.unwritten)
	r.unwritten -= skipped
	if skipped == len(p) {
		return skipped, nil
	}
	n, err := r.Conn.Write(p[skipped:])
	return skipped + n, err
}

func (r *replay) Read(p []byte) (int, error) {
	g := &r.greeting
	if g.size > 0 {
		n, err := g.in.Read(p[:min(len(p), g.size)])
		g.size -= n
		return n, err
	}
	if r.beforeTune {
		r.beforeTune = false
		if frame := g.peekMethod(); len(frame) == tuneBytes && amqp.MethodID(binary.BigEndian.Uint32(frame[frameStartBytes:])) == amqp.IDConnectionTune {
			clear(frame[tuneBytes-3 : tuneBytes-1])
		}
	}
	if g.err != nil && g.in.Buffered() == 0 {
		return 0, g.err
	}
	return g.in.Read(p)
}
