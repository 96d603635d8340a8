package seglog

import (
	"bytes"
	"encoding/binary"
	"fmt"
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
	at := c.body.to
	if at >= len(head) {
		return 0, false
	}
	first, size := binary.Uvarint(head[at:])
	if size <= 0 {
		return 0, false
	}
	at += size
	changed = first & fieldMask
	for i := 0; changed>>i != 0; i++ {
		if changed>>i&1 == 0 {
			continue
		}
		length, size := binary.Uvarint(head[at:])
		if size <= 0 || length > uint64(len(head)-at-size) {
			return 0, false
		}
		at += size
		c.fields[i] = span{at, at + int(length)}
		at += int(length)
	}
	bodyBytes := first >> fieldCount
	if bodyBytes > uint64(batchBytes-at) {
		return 0, false
	}
	c.body = span{at, at + int(bodyBytes)}
	return changed, true
}

func (c *recordCursor) header(head []byte) []byte { return c.fields[2].of(head) }
