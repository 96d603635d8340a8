package journal

import (
	"encoding/binary"

	"runnel/internal/broker/mqttstore/backlog"
)

// The Exchange of a record in the journal says what it is about, and its Key which. Its
// Body is changes: each an op, and then numbers and texts. docs/formats.md lists them.
var KindSession, KindGroup, KindWill = []byte("s"), []byte("g"), []byte("w")

// Op begins a change.
type Op byte

const (
	OpBegin Op = iota + 1
	OpEnd
	OpPresence
	OpSubscribe
	OpUnsubscribe
	OpProgress
	OpBacklog
	OpPassed
	OpFinished
	OpSent
	OpReleased
	OpDone
	OpReceipt
	OpReceiptDone
)

// Changes is the body of a record.
type Changes []byte

func (c Changes) With(o Op, numbers ...int64) Changes {
	return append(c, byte(o)).withNumbers(numbers...)
}

func (c Changes) withNumbers(numbers ...int64) Changes {
	for _, n := range numbers {
		c = binary.AppendUvarint(c, uint64(n))
	}
	return c
}

func (c Changes) WithText(text string) Changes {
	return append(c.withNumbers(int64(len(text))), text...)
}

// WithBacklog takes the offset below which it is complete. The caller holds its lock.
func (c Changes) WithBacklog(b *backlog.Backlog, dispatched int64) Changes {
	c = c.With(OpBacklog, dispatched, b.Extra, b.Fixed, int64(b.IDs.RunCount()))
	var end int64
	for run := range b.IDs.All() {
		c, end = c.withNumbers(run.From-end, run.Len()), run.To
	}
	return c
}

// Decoder reads changes. One that runs short yields zeros, and sets Failed.
type Decoder struct {
	Rest   []byte
	Failed bool
}

func (d *Decoder) Fail() { d.Rest, d.Failed = nil, true }

func (d *Decoder) Number() int64 {
	n, size := binary.Uvarint(d.Rest)
	if size <= 0 {
		d.Fail()
		return 0
	}
	d.Rest = d.Rest[size:]
	return int64(n)
}

// Count reads a number that is at most the limit.
func (d *Decoder) Count(limit int) int {
	n := d.Number()
	if n < 0 || n > int64(limit) {
		d.Fail()
		return 0
	}
	return int(n)
}

func (d *Decoder) Text() string {
	size := d.Count(len(d.Rest))
	if size > len(d.Rest) {
		d.Fail()
		return ""
	}
	text := string(d.Rest[:size])
	d.Rest = d.Rest[size:]
	return text
}
