package batch

import (
	"encoding/binary"
	"fmt"

	"runnel/internal/buffers"
)

// Decoder unpacks batches. The zero value is ready for a link's first. After an error it is
// of no further use, but for Release.
type Decoder struct {
	state
	// plain is the batch, and whole has its records' exchanges and properties. They are nil between batches.
	plain, whole *buffers.Buffer
	// numbers and text are what is left of the two parts of plain.
	numbers, text []byte
	count         int
	record        Record
	// fault is the first thing that was wrong, after which reads yield zeros.
	fault string
}

func malformed(what string) error { return fmt.Errorf("%w: %s", ErrMalformed, what) }

// Unpack begins a batch. It keeps nothing of packed.
func (d *Decoder) Unpack(packed []byte) (err error) {
	d.Release()
	d.plain, d.whole = buffers.Get(WorkBytes/2), buffers.Get(WorkBytes/2)
	plain, err := decompress(d.plain.B, packed, d.history)
	if err != nil {
		return malformed(err.Error())
	}
	size, n := binary.Uvarint(plain)
	if n <= 0 || size == 0 || size > uint64(len(plain)-n) {
		return malformed("it has no messages, or is cut short")
	}
	d.remember(plain)
	d.numbers, d.text, d.count = plain[n:][:size], plain[n:][size:], 0
	return nil
}

// Next returns the next record, or nil after the last. The record is borrowed until the
// next call, and its bytes until Release.
func (d *Decoder) Next() (*Record, error) {
	switch {
	case len(d.numbers) > 0:
		d.read()
	case len(d.text) > 0:
		d.fail("it has bytes that belong to no message")
	case d.fault == "":
		return nil, nil
	}
	if d.fault != "" {
		return nil, malformed(d.fault)
	}
	return &d.record, nil
}

// Release gives back the memory of the batch.
func (d *Decoder) Release() {
	if d.plain != nil {
		d.plain.Release()
		d.whole.Release()
	}
	d.plain, d.whole, d.numbers, d.text, d.record = nil, nil, nil, nil, Record{}
}

func (d *Decoder) read() {
	d.count++
	if d.count > MaxRecords {
		d.fail("it has too many messages")
	}
	flags := d.number(newStep<<(maxHoles+1) - 1)
	if flags&newExchange != 0 {
		d.exchange = append(d.exchange[:0], d.take(d.number(maxNameBytes))...)
	}
	template := d.template
	if flags&newTemplate != 0 {
		template = d.take(d.number(MaxBytes))
		d.setTemplate(template)
		d.readHoles(len(template))
	} else if len(template) == 0 {
		d.fail("a message repeats properties that were not kept")
	}
	if flags&newKeyLength != 0 {
		d.keyLength = d.number(maxNameBytes)
	}
	if flags&newBodyLength != 0 {
		d.bodyLength = d.number(MaxBytes)
	}
	if flags >= newStep<<(len(d.holes)+1) {
		d.fail("a message has a step for no number")
	}
	for i := range len(d.holes) + 1 {
		c := &d.counters[i]
		if flags&(newStep<<i) != 0 {
			c.step = d.step()
		}
		c.value += c.step
	}
	r := &d.record
	r.Offset, r.Key, r.Body = d.counters[0].value, d.take(d.keyLength), d.take(d.bodyLength)
	r.Exchange, r.Properties = d.keep(d.exchange), d.keep(template)
	if d.fault == "" {
		for i, h := range d.holes {
			h.fill(r.Properties, d.counters[i+1].value)
		}
	}
}

func (d *Decoder) readHoles(templateLength int) {
	d.holes = d.holes[:0]
	end := 0
	for range d.number(maxHoles) {
		h := hole{at: int32(end + d.number(MaxBytes)), digits: int32(d.number(maxDigits))}
		if end = int(h.at) + h.width(); end > templateLength {
			d.fail("a number lies outside its properties")
			return
		}
		d.holes = append(d.holes, h)
	}
}

func (d *Decoder) fail(fault string) {
	if d.fault == "" {
		d.fault = fault
	}
	d.numbers, d.text = nil, nil
}

func (d *Decoder) number(most int) int {
	value, n := binary.Uvarint(d.numbers)
	if n <= 0 || value > uint64(most) {
		d.fail("a number is missing, or over its limit")
		return 0
	}
	d.numbers = d.numbers[n:]
	return int(value)
}

func (d *Decoder) step() int64 {
	value, n := binary.Varint(d.numbers)
	if n <= 0 {
		d.fail("a step is missing")
		return 0
	}
	d.numbers = d.numbers[n:]
	return value
}

func (d *Decoder) take(n int) (taken []byte) {
	if n > len(d.text) {
		d.fail("a message is cut short")
		return nil
	}
	taken, d.text = d.text[:n:n], d.text[n:]
	return taken
}

// keep returns a copy that lasts until Release.
func (d *Decoder) keep(data []byte) []byte {
	from := len(d.whole.B)
	if from+len(data) > MaxBytes {
		d.fail("its exchanges and properties are over the limit")
		return nil
	}
	d.whole.B = append(d.whole.B, data...)
	return d.whole.B[from:len(d.whole.B):len(d.whole.B)]
}
