package wire

import (
	"cmp"
	"errors"
	"net"
	"syscall"

	"runnel/internal/buffers"
)

// WriteTargetBytes is how much to gather for one write. It leaves room in a buffer
// of 256 KiB for the message that crosses the line.
const WriteTargetBytes = 190 << 10

// ErrUnreadableFile is the disk failing in the middle of a message. The message
// cannot be taken back, so the connection ends.
var ErrUnreadableFile = errors.New("could not read a message's body")

// Output writes to a socket, for one goroutine at a time.
type Output struct {
	socket net.Conn
	// raw is nil if the socket has no descriptor of its own.
	raw syscall.RawConn
	// copiesFiles is set where memory is short. The pages that sendfile lends to a socket
	// count as ours, and cannot be dropped until a client on this machine has read them.
	copiesFiles bool

	// These serve writeSome, which is bound once so that a write allocates nothing.
	attempt func(fd uintptr) bool
	noWait  bool
	rest    net.Buffers
	err     error
	one     [1][]byte
}

// Write returns when the socket has taken all the bytes, or has failed.
func (o *Output) Write(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	o.one[0] = data
	return o.writePieces(o.one[:])
}

// TryWrite writes what the socket takes at once, and returns the rest. After a
// failure there is a rest, and writing that tells why. It needs IsDirect.
func (o *Output) TryWrite(data []byte) (rest []byte) {
	if len(data) == 0 {
		return nil
	}
	o.one[0] = data
	o.rest, o.noWait = o.one[:], true
	_ = o.writeRaw()
	if len(o.rest) > 0 {
		rest = o.rest[0]
	}
	o.one[0], o.noWait = nil, false
	return rest
}

// writePieces is Write for pieces, none empty. It uses up the list.
func (o *Output) writePieces(pieces [][]byte) (err error) {
	defer clear(pieces)
	o.rest = pieces
	if o.raw == nil {
		_, err = o.rest.WriteTo(o.socket)
		return err
	}
	return o.writeRaw()
}

func (o *Output) writeRaw() error {
	if o.attempt == nil {
		o.attempt = o.writeSome
	}
	o.err = nil
	err := o.raw.Write(o.attempt)
	return cmp.Or(o.err, err)
}

// writeSome writes without blocking, and reports whether the wait is over.
func (o *Output) writeSome(fd uintptr) bool {
	for len(o.rest) > 0 {
		n, err := writeNow(fd, o.rest)
		switch {
		case err == nil:
			o.advance(n)
		case errors.Is(err, syscall.EAGAIN):
			return o.noWait
		case !errors.Is(err, syscall.EINTR):
			o.err = err
			return true
		}
	}
	return true
}

func (o *Output) advance(n int) {
	for n > 0 && n >= len(o.rest[0]) {
		n, o.rest = n-len(o.rest[0]), o.rest[1:]
	}
	if n > 0 {
		o.rest[0] = o.rest[0][n:]
	}
}

// IsDirect reports whether bytes go to the socket as they are, with no TLS or other layer.
func (o *Output) IsDirect() bool { return o.raw != nil }

// CanSendFile reports whether SendFile works.
func (o *Output) CanSendFile() bool { return canSendFile && o.IsDirect() && !o.copiesFiles }

// SendFile writes head and then a range of a file, which does not pass through memory.
func (o *Output) SendFile(head []byte, file syscall.RawConn, position int64, size int) error {
	return sendFile(o.raw, head, file, position, size)
}

// Pending is the output that no write has taken. It has a buffer only while there is any.
type Pending struct {
	buffer *buffers.Buffer
	// hint is the size of the last write, and so a guess at the next.
	hint int
}

// Room returns the buffer to append to, with room for that many more bytes.
func (p *Pending) Room(bytes int) *buffers.Buffer {
	if p.buffer == nil {
		p.buffer = buffers.Get(max(bytes, p.hint))
	} else if len(p.buffer.B)+bytes > cap(p.buffer.B) {
		p.buffer.Grow(bytes)
	}
	return p.buffer
}

// Len returns the number of bytes.
func (p *Pending) Len() int {
	if p.buffer == nil {
		return 0
	}
	return len(p.buffer.B)
}

// Take returns the buffer, which the caller must release, or nil.
func (p *Pending) Take(size *WriteSize) *buffers.Buffer {
	taken := p.buffer
	if taken == nil {
		return nil
	}
	p.buffer, p.hint = nil, min(len(taken.B), size.Gathered)
	// The guess was too high, and a client that has stopped reading would hold all of it.
	if cap(taken.B) > 2*max(len(taken.B), size.Gathered) {
		defer taken.Release()
		smaller := buffers.Get(len(taken.B))
		smaller.B = append(smaller.B, taken.B...)
		return smaller
	}
	return taken
}
