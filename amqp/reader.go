package amqp

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// reader takes fields off the front of a buffer. Once it runs short it yields
// zeros, so a decoder reads all its fields and asks for the verdict once.
type reader struct {
	buf      []byte
	at       int   // past len(buf) once the reader has run short
	tableErr error // what was wrong with the table, if one was read
}

var errCutShort = errors.New("cut short")

// readMethod starts after the method's ID, which finish checks.
func readMethod(payload []byte) reader {
	return reader{buf: payload, at: methodIDBytes}
}

// finish returns the verdict on a payload that was read as the method id.
func (r *reader) finish(id MethodID) error {
	if r.at == len(r.buf) && r.tableErr == nil && MethodID(binary.BigEndian.Uint32(r.buf)) == id {
		return nil
	}
	return r.methodError(id)
}

func (r *reader) methodError(id MethodID) error {
	if len(r.buf) < methodIDBytes {
		return missingIDError(r.buf)
	}
	if found := MethodID(binary.BigEndian.Uint32(r.buf)); found != id {
		return Errorf(CommandInvalid, "expected %v, got %v", id, found)
	}
	return Errorf(SyntaxError, "malformed arguments of %v: %v", id, r.fault())
}

// fault returns nil if the fields read were sound and filled the buffer exactly.
func (r *reader) fault() error {
	switch {
	case r.tableErr != nil:
		return r.tableErr
	case r.at > len(r.buf):
		return errCutShort
	case r.at < len(r.buf):
		return fmt.Errorf("%d bytes left over", len(r.buf)-r.at)
	}
	return nil
}

// take returns the next n bytes, or nil if there are fewer.
func (r *reader) take(n int) []byte {
	start := r.at
	if n > len(r.buf)-start {
		r.at = len(r.buf) + 1
		return nil
	}
	r.at += n
	return r.buf[start:r.at:r.at]
}

func (r *reader) uint8() uint8 {
	at := r.at
	r.at++
	if at < len(r.buf) {
		return r.buf[at]
	}
	return 0
}

func (r *reader) uint16() uint16 {
	if b := r.take(2); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (r *reader) uint32() uint32 {
	if b := r.take(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (r *reader) uint64() uint64 {
	if b := r.take(8); b != nil {
		return binary.BigEndian.Uint64(b)
	}
	return 0
}

// bits unpacks one octet into flags, the first from the lowest bit.
func (r *reader) bits(flags ...*bool) {
	octet := r.uint8()
	for i, flag := range flags {
		*flag = octet>>i&1 != 0
	}
}

func (r *reader) shortBytes() []byte {
	return r.take(int(r.uint8()))
}

func (r *reader) shortString() string {
	return string(r.shortBytes())
}

func (r *reader) longBytes() []byte {
	// The clamp keeps a huge length from turning negative in a 32-bit int.
	return r.take(int(min(uint64(r.uint32()), uint64(len(r.buf)))))
}

func (r *reader) longString() string {
	return string(r.longBytes())
}

// table returns a validated table, or nil for an empty one.
func (r *reader) table() Table {
	t := Table(r.longBytes())
	if len(t) == 0 {
		return nil
	}
	r.tableErr = t.check(1)
	return t
}
