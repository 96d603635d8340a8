package server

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
	attempt func(fd uintptr) bool
	rest    net.Buffers
	err     error
	one     [1][]byte
}

// write returns when the socket has taken all the bytes, or has failed.
func (s *sink) write(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	s.one[0] = data
	return s.writePieces(s.one[:])
}

// writePieces is write for pieces, none empty. It uses up the list.
func (s *sink) writePieces(pieces [][]byte) (err error) {
	defer clear(pieces)
	s.rest, s.err = pieces, nil
	if s.raw == nil {
		_, err = s.rest.WriteTo(s.socket)
		return err
	}
	if s.attempt == nil {
		s.attempt = s.tryWrite
	}
	err = s.raw.Write(s.attempt)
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
			return false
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
