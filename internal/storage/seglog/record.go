package seglog

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
)

const (
	// MaxFieldBytes bounds a record's Exchange, Key and Header together.
	MaxFieldBytes = 192 << 10
	// MaxBodyBytes bounds a record's Body.
	MaxBodyBytes = 1 << 30

	// maxRecordOverhead covers a record's four lengths.
	maxRecordOverhead = 5 + 3*3
)

// The low bits of a record's first number say which fields follow. The others
// are those of the record before it in the batch, or empty.
const (
	hasExchange = 1 << iota
	hasKey
	hasHeader

	fieldCount = 3
	fieldMask  = 1<<fieldCount - 1
)

// Record is one item of a log. An Exchange, Key or Header equal to that of the
// record before it takes no room.
type Record struct {
	Exchange, Key, Header []byte
	Body                  []byte
	// Unlabelled promises that Header has no labels, which spares an append the search. It is not stored.
	Unlabelled bool
}

func (r *Record) fieldBytes() int {
	return len(r.Exchange) + len(r.Key) + len(r.Header)
}

// maxBytes is the most that the record can take in a batch.
func (r *Record) maxBytes() int {
	return maxRecordOverhead + r.fieldBytes() + len(r.Body)
}

func (r *Record) checkSize() error {
	if r.fieldBytes() > MaxFieldBytes || len(r.Body) > MaxBodyBytes {
		return fmt.Errorf("%w: %d bytes of fields (limit %d), %d of body (limit %d)",
			ErrTooLarge, r.fieldBytes(), MaxFieldBytes, len(r.Body), MaxBodyBytes)
	}
	return nil
}

// appendRecordStart appends all of r but its body, and returns the fields that
// differ from previous.
func appendRecordStart(dst []byte, r, previous *Record) (out []byte, changed uint64) {
	if !bytes.Equal(r.Exchange, previous.Exchange) {
		changed |= hasExchange
	}
	if !bytes.Equal(r.Key, previous.Key) {
		changed |= hasKey
	}
	if !bytes.Equal(r.Header, previous.Header) {
		changed |= hasHeader
	}
	dst = binary.AppendUvarint(dst, uint64(len(r.Body))<<fieldCount|changed)
	if changed&hasExchange != 0 {
		dst = appendSized(dst, r.Exchange)
	}
	if changed&hasKey != 0 {
		dst = appendSized(dst, r.Key)
	}
	if changed&hasHeader != 0 {
		dst = appendSized(dst, r.Header)
	}
	return dst, changed
}

// span is a range of bytes within a batch.
type span struct{ from, to int }

func (s span) of(batch []byte) []byte { return batch[s.from:s.to:s.to] }

// recordCursor walks the records of a batch. It holds positions, not slices,
// so it can carry on in another copy of the same batch.
type recordCursor struct {
	fields [fieldCount]span
	// body.to is also where the next record starts.
	body span
}

// next moves to the following record of a batch of batchBytes bytes, of which
// head holds at least everything before that record's body.
func (c *recordCursor) next(head []byte, batchBytes int) (changed uint64, ok bool) {
	first, at := shortUvarint(head, c.body.to)
	if at < 0 {
		first, at = longUvarint(head, c.body.to)
	}
	if at < 0 {
		return 0, false
	}
	changed = first & fieldMask
	for left := changed; left != 0; left &= left - 1 {
		length, from := shortUvarint(head, at)
		if from < 0 {
			length, from = longUvarint(head, at)
		}
		if from < 0 || length > uint64(len(head)-from) {
			return 0, false
		}
		at = from + int(length)
		c.fields[bits.TrailingZeros64(left)] = span{from, at}
	}
	bodyBytes := first >> fieldCount
	if bodyBytes > uint64(batchBytes-at) {
		return 0, false
	}
	c.body = span{at, at + int(bodyBytes)}
	return changed, true
}

func (c *recordCursor) header(head []byte) []byte { return c.fields[2].of(head) }

// shortUvarint reads the usual number, of one or two bytes, and is small enough to
// be inlined. For any other its end is negative, and longUvarint decides.
func shortUvarint(data []byte, at int) (value uint64, end int) {
	switch {
	case at+1 >= len(data):
	case data[at] < 0x80:
		return uint64(data[at]), at + 1
	case data[at+1] < 0x80:
		return uint64(data[at]&0x7F) | uint64(data[at+1])<<7, at + 2
	}
	return 0, -1
}

// longUvarint reads any number. Its end is negative if there is none.
func longUvarint(data []byte, at int) (value uint64, end int) {
	value, size := binary.Uvarint(data[min(at, len(data)):])
	if size <= 0 {
		return 0, -1
	}
	return value, at + size
}
