package wire

import (
	"errors"
	"io"
	"net"
	"syscall"

	"runnel/internal/buffers"
)

const (
	minReadBytes = 4 << 10
	// MaxReadBytes bounds one read, which asks for more the fuller the last one was.
	MaxReadBytes = 256 << 10
)

// Input is what has been read from a socket and not yet handled. It has a buffer
// only while there is something in it. It belongs to the reader.
type Input struct {
	socket net.Conn
	// raw lets a read wait for data before it borrows a buffer. It is nil if the
	// socket has no descriptor of its own.
	raw      syscall.RawConn
	incoming *Budget

	buffer *buffers.Buffer
	// start is where the bytes not yet handled begin in the buffer.
	start    int
	readSize int
	first    [1]byte

	// These carry the results of tryRead, which is bound once so that a read allocates nothing.
	attempt func(fd uintptr) bool
	charged int64
	err     error
}

// Pending returns the bytes not yet handled. They stay valid until the next Fill.
func (in *Input) Pending() []byte {
	if in.buffer == nil {
		return nil
	}
	return in.buffer.B[in.start:]
}

// Consume marks bytes as handled.
func (in *Input) Consume(n int) { in.start += n }

// Fill waits for more bytes.
func (in *Input) Fill() error {
	if in.raw == nil {
		return in.fillBlocking()
	}
	if in.attempt == nil {
		in.attempt = in.tryRead
	}
	in.err = nil
	err := in.raw.Read(in.attempt)
	if in.charged > 0 {
		in.incoming.Release(in.charged)
		in.charged = 0
	}
	if in.err != nil {
		return in.err
	}
	return err
}

// fillBlocking is Fill for a socket that can wait only by reading, as TLS does.
func (in *Input) fillBlocking() error {
	if pending := int64(len(in.Pending())); pending == 0 {
		// One byte is waited for without a buffer. It is never a whole frame, so more must follow.
		in.Release()
		if _, err := io.ReadFull(in.socket, in.first[:]); err != nil {
			return err
		}
		in.room()[0] = in.first[0]
		in.received(1)
	} else if pending > minReadBytes {
		if !in.incoming.Take(pending) {
			return in.incoming.Exhausted()
		}
		defer in.incoming.Release(pending)
	}
	n, err := in.socket.Read(in.room())
	in.received(n)
	if n > 0 {
		return nil
	}
	return err
}

// tryRead reads without blocking, and reports whether the wait is over.
func (in *Input) tryRead(fd uintptr) bool {
	for {
		n, err := readNow(fd, in.room())
		switch {
		case errors.Is(err, syscall.EINTR):
			continue
		case errors.Is(err, syscall.EAGAIN):
			in.err = in.shrink()
			return in.err != nil
		case err != nil:
			in.err = err
		case n == 0:
			in.err = io.EOF
		default:
			in.received(n)
		}
		return true
	}
}

// room moves the pending bytes to the front of a buffer, and returns the rest of it.
func (in *Input) room() []byte {
	in.readSize = max(in.readSize, minReadBytes)
	pending := len(in.Pending())
	// A buffer grows with the bytes that have come, never with a length that a frame claims.
	size := max(in.readSize, pending+pending/2)
	if in.buffer == nil || cap(in.buffer.B) < size {
		in.moveTo(buffers.Get(size))
	} else if in.start > 0 {
		in.buffer.B = in.buffer.B[:copy(in.buffer.B, in.Pending())]
		in.start = 0
	}
	return in.buffer.B[pending:cap(in.buffer.B)]
}

func (in *Input) received(n int) {
	filled := len(in.buffer.B) + n
	in.buffer.B = in.buffer.B[:filled]
	if filled == cap(in.buffer.B) {
		in.readSize = min(4*in.readSize, MaxReadBytes)
	} else if filled < in.readSize/8 {
		in.readSize /= 2
	}
}

// shrink holds no more than need be during a wait, and counts what it does hold.
func (in *Input) shrink() error {
	pending := len(in.Pending())
	if pending == 0 {
		in.Release()
		return nil
	}
	if pending <= cap(in.buffer.B)/4 {
		in.moveTo(buffers.Get(pending))
	}
	if in.charged == 0 && pending > minReadBytes {
		if !in.incoming.Take(int64(pending)) {
			return in.incoming.Exhausted()
		}
		in.charged = int64(pending)
	}
	return nil
}

func (in *Input) moveTo(buffer *buffers.Buffer) {
	buffer.B = append(buffer.B, in.Pending()...)
	in.Release()
	in.buffer = buffer
}

// Release drops the buffer and anything in it.
func (in *Input) Release() {
	if in.buffer != nil {
		in.buffer.Release()
	}
	in.buffer, in.start = nil, 0
}
