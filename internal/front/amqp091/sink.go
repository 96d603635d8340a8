package amqp091

import (
	"cmp"
	"errors"
	"net"
	"syscall"
)

// sink writes to a socket. It belongs to the writer.
type sink struct {
	socket net.Conn
	// raw is nil if the socket has no descriptor of its own.
	raw syscall.RawConn

	// These serve tryWrite, which is bound once so that a write allocates nothing.
	attempt   func(fd uintptr) bool
	impatient bool
	rest      net.Buffers
	err       error
	one       [1][]byte
}

// write returns when the socket has taken all the bytes, or has failed.
func (s *sink) write(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	s.one[0] = data
	return s.writePieces(s.one[:])
}

// offer writes what the socket takes at once, and returns the rest. After a
// failure there is a rest, and writing that tells why. It needs a descriptor.
func (s *sink) offer(data []byte) (rest []byte) {
	if len(data) == 0 {
		return nil
	}
	s.one[0] = data
	s.rest, s.impatient = s.one[:], true
	if _ = s.writeRaw(); len(s.rest) > 0 {
		rest = s.rest[0]
	}
	s.one[0], s.impatient = nil, false
	return rest
}

// writePieces is write for pieces, none empty. It uses up the list.
func (s *sink) writePieces(pieces [][]byte) (err error) {
	defer clear(pieces)
	if s.rest = pieces; s.raw == nil {
		_, err = s.rest.WriteTo(s.socket)
		return err
	}
	return s.writeRaw()
}

func (s *sink) writeRaw() error {
	if s.attempt == nil {
		s.attempt = s.tryWrite
	}
	s.err = nil
	err := s.raw.Write(s.attempt)
	return cmp.Or(s.err, err)
}

// tryWrite writes without blocking, and reports whether the wait is over.
func (s *sink) tryWrite(fd uintptr) bool {
	for len(s.rest) > 0 {
		n, err := writeNow(fd, s.rest)
		switch {
		case err == nil:
			s.advance(n)
		case errors.Is(err, syscall.EAGAIN):
			return s.impatient
		case !errors.Is(err, syscall.EINTR):
			s.err = err
			return true
		}
	}
	return true
}

func (s *sink) advance(n int) {
	for n > 0 && n >= len(s.rest[0]) {
		n, s.rest = n-len(s.rest[0]), s.rest[1:]
	}
	if n > 0 {
		s.rest[0] = s.rest[0][n:]
	}
}
