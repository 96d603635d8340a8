package amqp

import (
	"encoding/binary"
	"unicode/utf8"
)

const maxShortStringBytes = 255

// writer builds one method frame. It is passed by value, so that a chain of
// calls stays in registers.
type writer struct {
	buf       []byte
	payloadAt int
}

func writeMethod(dst []byte, channel uint16, id MethodID) writer {
	return writer{append(dst, byte(FrameMethod), byte(channel>>8), byte(channel), 0, 0, 0, 0,
		byte(id>>24), byte(id>>16), byte(id>>8), byte(id)), len(dst) + frameStartBytes}
}

// end fills in the payload's size and closes the frame.
func (w writer) end() []byte {
	binary.BigEndian.PutUint32(w.buf[w.payloadAt-4:], uint32(len(w.buf)-w.payloadAt))
	return append(w.buf, FrameEnd)
}

func (w writer) uint8(n uint8) writer {
	return writer{append(w.buf, n), w.payloadAt}
}

func (w writer) uint16(n uint16) writer {
	return writer{binary.BigEndian.AppendUint16(w.buf, n), w.payloadAt}
}

func (w writer) uint32(n uint32) writer {
	return writer{binary.BigEndian.AppendUint32(w.buf, n), w.payloadAt}
}

func (w writer) uint64(n uint64) writer {
	return writer{binary.BigEndian.AppendUint64(w.buf, n), w.payloadAt}
}

// bits packs neighbouring flags into one octet, the first in the lowest bit.
func (w writer) bits(flags ...bool) writer {
	var octet uint8
	for i, set := range flags {
		if set {
			octet |= 1 << i
		}
	}
	return w.uint8(octet)
}

func (w writer) shortString(s string) writer {
	return writer{appendShort(w.buf, s), w.payloadAt}
}

func (w writer) shortBytes(s []byte) writer {
	return writer{appendShort(w.buf, s), w.payloadAt}
}

func (w writer) longString(s string) writer {
	return writer{appendLong(w.buf, s), w.payloadAt}
}

func (w writer) table(t Table) writer {
	return writer{appendLong(w.buf, t), w.payloadAt}
}

func appendShort[S ~string | ~[]byte](dst []byte, s S) []byte {
	if len(s) > maxShortStringBytes {
		s = cutAtRune(s, maxShortStringBytes)
	}
	return append(append(dst, byte(len(s))), s...)
}

func appendLong[S ~string | ~[]byte](dst []byte, s S) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(s))), s...)
}

// cutAtRune returns at most limit bytes of s, without splitting a rune.
func cutAtRune[S ~string | ~[]byte](s S, limit int) S {
	if len(s) <= limit {
		return s
	}
	for end := limit; end >= 0 && end > limit-utf8.UTFMax; end-- {
		if utf8.RuneStart(s[end]) {
			return s[:end]
		}
	}
	return s[:limit]
}
