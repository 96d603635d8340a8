package packet

import (
	"bytes"
	"encoding/binary"
	"unicode/utf8"
)

// reader takes fields from a body. After a fault it yields zeros, and finish reports the first.
type reader struct {
	rest    []byte
	of      Type
	version Version
	err     error
}

func (p Packet) reader(v Version) reader {
	r := reader{rest: p.Body, of: p.Type, version: v}
	// Version 3.1 leaves the flags unused, but for DUP on what is sent again.
	if p.Type != TypePublish && p.Flags != p.Type.flags() && v != V31 {
		r.fail(Malformed, "has reserved flags")
	}
	return r
}

func (r *reader) fail(reason Reason, text string) {
	if r.err == nil {
		r.err = reason.Errorf("%s %s", r.of, text)
	}
	r.rest = nil
}

func (r *reader) finish() error {
	if len(r.rest) > 0 {
		r.fail(Malformed, "has bytes after its last field")
	}
	return r.err
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.fail(Malformed, "is cut short")
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) uint8() byte {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (r *reader) uint16() uint16 {
	if b := r.take(2); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (r *reader) uint32() uint32 { return uint32(r.uint16())<<16 | uint32(r.uint16()) }

func (r *reader) varint() int {
	value, size := varint(r.rest)
	if size != varintBytes(value) {
		r.fail(Malformed, "has a bad variable-length number")
		return 0
	}
	r.rest = r.rest[size:]
	return value
}

func (r *reader) id() uint16 {
	id := r.uint16()
	if id == 0 {
		r.fail(ProtocolError, "has the packet ID 0")
	}
	return id
}

func (r *reader) binary() []byte { return r.take(int(r.uint16())) }

func (r *reader) text() []byte {
	text := r.binary()
	if !ValidString(text) {
		r.fail(Malformed, "has a string that is not UTF-8, or holds a zero byte")
	}
	return text
}

// ValidString reports whether a packet can carry the text.
func ValidString(text []byte) bool {
	return len(text) <= MaxStringBytes && utf8.Valid(text) && bytes.IndexByte(text, 0) < 0
}
