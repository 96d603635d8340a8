package seglog

import (
	"encoding/binary"
	"math"
)

// decoder reads numbers from bytes that may be short or wrong. After a fault
// it yields zeros, so a caller checks failed once, at the end.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() {
	d.rest, d.failed = nil, true
}

// uvarint reads a uvarint that fits an int64.
func (d *decoder) uvarint() int64 {
	value, size := binary.Uvarint(d.rest)
	if size <= 0 || value > math.MaxInt64 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return int64(value)
}

func (d *decoder) varint() int64 {
	value, size := binary.Varint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return value
}

// take returns the next n bytes, which alias the input.
func (d *decoder) take(n int64) []byte {
	if n > int64(len(d.rest)) {
		d.fail()
		return nil
	}
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

// sized returns bytes that follow their own length.
func (d *decoder) sized() []byte {
	return d.take(d.uvarint())
}

func appendUvarint(dst []byte, value int64) []byte {
	return binary.AppendUvarint(dst, uint64(value))
}

func appendSized(dst, value []byte) []byte {
	return append(appendUvarint(dst, int64(len(value))), value...)
}
