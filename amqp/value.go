package amqp

import (
	"encoding/binary"
	"math"
)

// Kind is the type of a [Value], whatever its width on the wire.
type Kind uint8

// The kinds of value, with the type octets that decode to each. These are the
// octets that RabbitMQ uses, which differ from the specification's: s is a
// 16-bit integer and l is signed. The specification's U and L are read too.
const (
	KindVoid      Kind = iota // V
	KindBool                  // t
	KindInt                   // signed b s U I l L, unsigned B u i
	KindFloat                 // f d
	KindDecimal               // D
	KindString                // S
	KindBytes                 // x
	KindTimestamp             // T
	KindTable                 // F
	KindArray                 // A
)

// fieldType is how a type octet's value is laid out.
type fieldType struct {
	known  bool
	kind   Kind
	width  uint8 // bytes in the value, or in its length if sized
	sized  bool
	signed bool
}

var fieldTypes = [256]fieldType{
	'V': {known: true, kind: KindVoid},
	't': {known: true, kind: KindBool, width: 1},
	'b': {known: true, kind: KindInt, width: 1, signed: true},
	'B': {known: true, kind: KindInt, width: 1},
	's': {known: true, kind: KindInt, width: 2, signed: true},
	'U': {known: true, kind: KindInt, width: 2, signed: true},
	'u': {known: true, kind: KindInt, width: 2},
	'I': {known: true, kind: KindInt, width: 4, signed: true},
	'i': {known: true, kind: KindInt, width: 4},
	'l': {known: true, kind: KindInt, width: 8, signed: true},
	'L': {known: true, kind: KindInt, width: 8, signed: true},
	'f': {known: true, kind: KindFloat, width: 4},
	'd': {known: true, kind: KindFloat, width: 8},
	'D': {known: true, kind: KindDecimal, width: 5},
	'T': {known: true, kind: KindTimestamp, width: 8},
	'S': {known: true, kind: KindString, width: 4, sized: true},
	'x': {known: true, kind: KindBytes, width: 4, sized: true},
	'F': {known: true, kind: KindTable, width: 4, sized: true},
	'A': {known: true, kind: KindArray, width: 4, sized: true},
}

// Value is one value of a [Table] or an [Array]. It remembers its type octet,
// so it is encoded as it was decoded, and it aliases the bytes it came from.
// The zero Value is void.
type Value struct {
	data []byte // the contents of a sized value
	bits uint64 // the wire bytes of any other, as a big-endian number
	tag  byte
}

// Void returns the value that stands for null.
func Void() Value { return Value{} }

// Bool returns a boolean value.
func Bool(b bool) Value {
	if b {
		return Value{tag: 't', bits: 1}
	}
	return Value{tag: 't'}
}

// Int32 returns a signed 32-bit integer value.
func Int32(n int32) Value { return Value{tag: 'I', bits: uint64(uint32(n))} }

// Int64 returns a signed 64-bit integer value.
func Int64(n int64) Value { return Value{tag: 'l', bits: uint64(n)} }

// Float64 returns a double-precision value.
func Float64(f float64) Value { return Value{tag: 'd', bits: math.Float64bits(f)} }

// String returns a string value.
func String(s string) Value { return Value{tag: 'S', data: []byte(s)} }

// Timestamp returns a timestamp value, given seconds since the Unix epoch.
func Timestamp(seconds int64) Value { return Value{tag: 'T', bits: uint64(seconds)} }

// TableValue returns a value that aliases t.
func TableValue(t Table) Value { return Value{tag: 'F', data: t[:len(t):len(t)]} }

// ArrayValue returns a value that aliases a.
func ArrayValue(a Array) Value { return Value{tag: 'A', data: a[:len(a):len(a)]} }

// Kind returns the type of v.
func (v Value) Kind() Kind { return fieldTypes[v.tag].kind }

// Bool returns the value of a boolean.
func (v Value) Bool() (value, ok bool) {
	ok = v.Kind() == KindBool
	return ok && v.bits != 0, ok
}

// Int returns the value of an integer of any width.
func (v Value) Int() (int64, bool) {
	layout := fieldTypes[v.tag]
	switch {
	case layout.kind != KindInt:
		return 0, false
	case layout.signed:
		unused := 64 - 8*layout.width
		return int64(v.bits<<unused) >> unused, true
	}
	return int64(v.bits), true
}

// Float returns the nearest float64 to an integer, a float or a decimal.
func (v Value) Float() (float64, bool) {
	switch v.tag {
	case 'f':
		return float64(math.Float32frombits(uint32(v.bits))), true
	case 'd':
		return math.Float64frombits(v.bits), true
	case 'D':
		places, digits := int(v.bits>>32), int32(v.bits)
		return float64(digits) / math.Pow10(places), true
	}
	n, ok := v.Int()
	return float64(n), ok
}

// Bytes returns the contents of a string or a byte array, without copying.
func (v Value) Bytes() ([]byte, bool) {
	if kind := v.Kind(); kind != KindString && kind != KindBytes {
		return nil, false
	}
	return v.data, true
}

// Timestamp returns a timestamp as seconds since the Unix epoch.
func (v Value) Timestamp() (int64, bool) {
	if v.Kind() != KindTimestamp {
		return 0, false
	}
	return int64(v.bits), true
}

// Table returns a nested table, without copying.
func (v Value) Table() (Table, bool) {
	if v.Kind() != KindTable {
		return nil, false
	}
	return v.data, true
}

// Array returns a nested array, without copying.
func (v Value) Array() (Array, bool) {
	if v.Kind() != KindArray {
		return nil, false
	}
	return v.data, true
}

// appendValue appends v with its type octet.
func appendValue(dst []byte, v Value) []byte {
	layout := fieldTypes[v.tag]
	if layout.kind == KindVoid {
		return append(dst, 'V')
	}
	dst = append(dst, v.tag)
	switch {
	case layout.sized:
		return appendLong(dst, v.data)
	case layout.width == 8:
		return binary.BigEndian.AppendUint64(dst, v.bits)
	}
	for shift := 8 * (int(layout.width) - 1); shift >= 0; shift -= 8 {
		dst = append(dst, byte(v.bits>>shift))
	}
	return dst
}

// valueSize returns the size of the value at the start of buf, type octet
// included, or 0 if the type is unknown or the value is cut short.
func valueSize(buf []byte) int {
	if len(buf) == 0 {
		return 0
	}
	layout := fieldTypes[buf[0]]
	size := 1 + int(layout.width)
	if !layout.known || size > len(buf) {
		return 0
	}
	if !layout.sized {
		return size
	}
	length := binary.BigEndian.Uint32(buf[1:])
	if uint64(length) > uint64(len(buf)-size) {
		return 0
	}
	return size + int(length)
}

// decodeValue decodes exactly the bytes that valueSize measured.
func decodeValue(raw []byte) Value {
	v := Value{tag: raw[0]}
	layout := fieldTypes[v.tag]
	switch {
	case layout.sized:
		v.data = raw[1+layout.width : len(raw) : len(raw)]
	case layout.width == 8:
		v.bits = binary.BigEndian.Uint64(raw[1:])
	default:
		for _, octet := range raw[1:] {
			v.bits = v.bits<<8 | uint64(octet)
		}
	}
	return v
}
