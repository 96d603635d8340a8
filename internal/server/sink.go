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
	rest    []byte
	err     error
}

// write returns when the socket has taken all the bytes, or has failed.
func (s *sink) write(data []byte) error {
	if s.raw == nil {
		_, err := s.socket.Write(data)
		return err
	}
	if s.attempt == nil {
		s.attempt = s.tryWrite
	}
	s.rest, s.err = data, nil
	err := s.raw.Write(s.attempt)
	s.rest = nil
	return cmp.Or(s.err, err)
}

// tryWrite writes without blocking, and reports whether the wait is over.
func (s *sink) tryWrite(fd uintptr) bool {
	for len(s.rest) > 0 {
		n, err := writeNow(fd, s.rest)
		switch {
		case err == nil:
			s.rest = s.rest[n:]
		case errors.Is(err, syscall.EAGAIN):
			return false
		case !errors.Is(err, syscall.EINTR):
			s.err = err
			return true
		}
	}
	return true
}
