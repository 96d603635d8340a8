package filter

import (
	"bytes"
	"math"
	"strconv"
	"unsafe"

	"runnel/amqp"
)

// maxScalarTextBytes holds the text of any number.
const maxScalarTextBytes = 32

// textOf returns a string's own bytes, or writes any other scalar into the empty
// slice scratch. Null is the empty text. ok is false for tables and arrays.
func textOf(v amqp.Value, scratch []byte) (text []byte, ok bool) {
	switch v.Kind() {
	case amqp.KindString, amqp.KindBytes:
		return v.Bytes()
	case amqp.KindBool:
		b, _ := v.Bool()
		return strconv.AppendBool(scratch, b), true
	case amqp.KindInt, amqp.KindTimestamp:
		n, _ := wholeNumber(v)
		return strconv.AppendInt(scratch, n, 10), true
	case amqp.KindFloat, amqp.KindDecimal:
		return appendFloat(scratch, v), true
	}
	return scratch, v.Kind() == amqp.KindVoid
}

// appendFloat writes a float as the publisher's language would print it: the
// fewest digits for its width, and "2.0" for a whole one.
func appendFloat(dst []byte, v amqp.Value) []byte {
	f, _ := v.Float()
	bitSize := 64
	if isSingle(v) {
		bitSize = 32
	}
	if size := math.Abs(f); !(size == 0 || 1e-4 <= size && size < 1e15) {
		return strconv.AppendFloat(dst, f, 'e', -1, bitSize)
	}
	dst = strconv.AppendFloat(dst, f, 'f', -1, bitSize)
	if f == math.Trunc(f) {
		dst = append(dst, ".0"...)
	}
	return dst
}

// isSingle reports whether v is a float of 32 bits.
func isSingle(v amqp.Value) bool {
	var wire [9]byte
	return v.Kind() == amqp.KindFloat && amqp.Array(wire[:0]).With(v)[0] == 'f'
}

// wholeNumber returns the exact value of a whole number of any type.
func wholeNumber(v amqp.Value) (int64, bool) {
	if n, ok := v.Int(); ok {
		return n, true
	}
	if seconds, ok := v.Timestamp(); ok {
		return seconds, true
	}
	f, ok := v.Float()
	if !ok || f != math.Trunc(f) || f < -(1<<63) || f >= 1<<63 {
		return 0, false
	}
	return int64(f), true
}

// finiteNumber reads a number of any type, or a string that spells one in decimal.
func finiteNumber(v amqp.Value) (float64, bool) {
	text, ok := v.Bytes()
	if !ok {
		f, ok := v.Float()
		return f, ok && !math.IsNaN(f) && !math.IsInf(f, 0)
	}
	text = bytes.TrimSpace(text)
	if !isDecimal(text) {
		return 0, false
	}
	// ParseFloat keeps no reference to its argument, and a copy might allocate.
	f, err := strconv.ParseFloat(unsafe.String(&text[0], len(text)), 64)
	return f, err == nil
}

// isDecimal admits only what ParseFloat reads without an error, which would
// allocate. Its bounds on length and exponent rule out overflow.
func isDecimal(text []byte) bool {
	const maxBytes, maxExponentDigits = 100, 2
	if len(text) > maxBytes {
		return false
	}
	digits, rest := cutDigits(cutSign(text))
	if len(rest) > 0 && rest[0] == '.' {
		var fraction int
		fraction, rest = cutDigits(rest[1:])
		digits += fraction
	}
	if len(rest) > 0 && (rest[0] == 'e' || rest[0] == 'E') {
		var exponent int
		exponent, rest = cutDigits(cutSign(rest[1:]))
		if exponent == 0 || exponent > maxExponentDigits {
			return false
		}
	}
	return digits > 0 && len(rest) == 0
}

func cutSign(text []byte) []byte {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[1:]
	}
	return text
}

func cutDigits(text []byte) (count int, rest []byte) {
	for count < len(text) && '0' <= text[count] && text[count] <= '9' {
		count++
	}
	return count, text[count:]
}
