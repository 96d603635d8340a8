package wire

import (
	"errors"
	"io"
	"net"
	"syscall"

	"runnel/internal/buffers"
)

const (
	// MinReadBytes is the buffer that any connection may have, however short memory is.
	MinReadBytes = 4 << 10
	// MaxReadBytes bounds one read, which asks for more the fuller the last one was.
	MaxReadBytes = 256 << 10
	// readCost is what a byte of a buffer counts for, with the records and the write that it becomes.
	readCost = 4
)

// Input is what has been read from a socket and not yet handled. It has a buffer
// only while there is something in it. It belongs to the reader.
type Input struct {
	socket net.Conn
	// raw lets a read wait for data before it borrows a buffer. It is nil if the
	// socket has no descriptor of its own.
	raw    syscall.RawConn
	limits *Limits

	buffer *buffers.Buffer
	// granted is what the buffer counts for in Limits.Reading. forced is what it counts for in
	// Limits.Incoming instead, if a frame has made it grow while there was nothing to grant.
	granted, forced int64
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

// Capacity is how many pending bytes the buffer could hold.
func (in *Input) Capacity() int {
	if in.buffer == nil {
		return 0
	}
	return cap(in.buffer.B)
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
		in.limits.Incoming.Release(in.charged)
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
		room, _ := in.room() // only a full buffer can fail to grow
		room[0] = in.first[0]
		in.received(1)
	} else if pending > MinReadBytes && in.forced == 0 {
		if !in.limits.Incoming.Take(pending) {
			return in.limits.Incoming.Exhausted()
		}
		defer in.limits.Incoming.Release(pending)
	}
	room, err := in.room()
	if err != nil {
		return err
	}
	n, err := in.socket.Read(room)
	in.received(n)
	if n > 0 {
		return nil
	}
	return err
}

// tryRead reads without blocking, and reports whether the wait is over.
func (in *Input) tryRead(fd uintptr) bool {
	room, err := in.room()
	if err != nil {
		in.err = err
		return true
	}
	for {
		n, err := readNow(fd, room)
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
func (in *Input) room() ([]byte, error) {
	in.readSize = max(in.readSize, MinReadBytes)
	pending := len(in.Pending())
	// A buffer grows with the bytes that have come, never with a length that a frame claims.
	wanted := max(in.readSize, pending+pending/2)
	if in.Capacity() < wanted {
		if err := in.grow(buffers.Capacity(wanted)); err != nil {
			return nil, err
		}
	}
	if in.start > 0 {
		in.buffer.B = in.buffer.B[:copy(in.buffer.B, in.Pending())]
		in.start = 0
	}
	return in.buffer.B[pending:cap(in.buffer.B)], nil
}

// grow gets as near to the wanted size as memory allows, and leaves room for at least one more byte.
func (in *Input) grow(wanted int) error {
	held := in.Capacity()
	var granted int64
	if wanted > MinReadBytes {
		granted = in.limits.Reading.TakeSome(readCost*2*int64(max(held, MinReadBytes)), readCost*int64(wanted))
	}
	switch {
	case granted > 0:
		in.moveTo(buffers.Get(int(granted/readCost)), granted, 0)
	case held < MinReadBytes:
		in.moveTo(buffers.Get(MinReadBytes), 0, 0)
	case len(in.Pending()) < held:
	case in.limits.Incoming.Take(2 * int64(held)):
		in.moveTo(buffers.Get(2*held), 0, 2*int64(held))
	default:
		return in.limits.Incoming.Exhausted()
	}
	return nil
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
		smaller := buffers.Get(pending)
		granted, forced := min(in.granted, readCost*int64(cap(smaller.B))), min(in.forced, int64(cap(smaller.B)))
		in.granted, in.forced = in.granted-granted, in.forced-forced
		in.moveTo(smaller, granted, forced)
	}
	if in.charged == 0 && in.forced == 0 && pending > MinReadBytes {
		if !in.limits.Incoming.Take(int64(pending)) {
			return in.limits.Incoming.Exhausted()
		}
		in.charged = int64(pending)
	}
	return nil
}

func (in *Input) moveTo(buffer *buffers.Buffer, granted, forced int64) {
	buffer.B = append(buffer.B, in.Pending()...)
	in.Release()
	in.buffer, in.granted, in.forced = buffer, granted, forced
}

// Release drops the buffer and anything in it.
func (in *Input) Release() {
	if in.buffer != nil {
		in.buffer.Release()
	}
	if in.granted > 0 {
		in.limits.Reading.Release(in.granted)
	}
	if in.forced > 0 {
		in.limits.Incoming.Release(in.forced)
	}
	in.buffer, in.start, in.granted, in.forced = nil, 0, 0, 0
}
