package batch

import (
	"bytes"
	"encoding/binary"
	"slices"

	"runnel/internal/buffers"
)

// Encoder packs batches. The zero value is ready for a link's first.
type Encoder struct {
	state
	// numbers and text are the two parts of the batch so far. They are nil while it is empty.
	numbers, text *buffers.Buffer
	count         int
	// whole is what the exchanges and properties take when they are unpacked.
	whole int
	found []hole
}

// Len returns how many records the batch has.
func (e *Encoder) Len() int { return e.count }

// Add copies a record into the batch, unless there is no room. An empty batch takes any that [Fits].
func (e *Encoder) Add(r *Record) bool {
	if !Fits(r) {
		return false
	}
	whole := e.whole + len(r.Exchange) + len(r.Properties)
	if e.count == 0 {
		e.numbers, e.text = buffers.Get(0), buffers.Get(0)
	} else if e.count == MaxRecords || whole > MaxBytes || len(e.numbers.B)+len(e.text.B)+r.size() > MaxBytes {
		return false
	}
	e.count, e.whole = e.count+1, whole
	e.numbers.Grow(maxNumberBytes)
	e.text.Grow(r.size())

	var flags uint64
	text := e.text.B
	if !bytes.Equal(r.Exchange, e.exchange) {
		flags |= newExchange
		e.exchange = append(e.exchange[:0], r.Exchange...)
		text = append(text, r.Exchange...)
	}

	// The template is made in its place, and taken back if it is the same as the last.
	text = append(text, r.Properties...)
	template := text[len(text)-len(r.Properties):]
	e.found = appendHoles(e.found[:0], template)
	flags |= e.counters[0].moveTo(r.Offset) * newStep
	for i, h := range e.found {
		flags |= e.counters[i+1].moveTo(h.cut(template)) * newStep << (i + 1)
	}
	if len(e.template) > 0 && bytes.Equal(template, e.template) && slices.Equal(e.found, e.holes) {
		text = text[:len(text)-len(template)]
	} else {
		flags |= newTemplate
		e.setTemplate(template)
		e.holes = append(e.holes[:0], e.found...)
	}

	if len(r.Key) != e.keyLength {
		flags, e.keyLength = flags|newKeyLength, len(r.Key)
	}
	if len(r.Body) != e.bodyLength {
		flags, e.bodyLength = flags|newBodyLength, len(r.Body)
	}
	// Side by side, a key and the start of its body are often one match.
	e.text.B = append(append(text, r.Key...), r.Body...)
	e.numbers.B = e.appendNumbers(e.numbers.B, flags, len(template))
	return true
}

// moveTo returns 1 if that takes another step than the last, and else 0.
func (c *counter) moveTo(value int64) (changed uint64) {
	step := value - c.value
	if step != c.step {
		changed = 1
	}
	c.value, c.step = value, step
	return changed
}

func (e *Encoder) appendNumbers(dst []byte, flags uint64, templateLength int) []byte {
	dst = binary.AppendUvarint(dst, flags)
	put := func(flag uint64, n int) {
		if flags&flag != 0 {
			dst = binary.AppendUvarint(dst, uint64(n))
		}
	}
	put(newExchange, len(e.exchange))
	put(newTemplate, templateLength)
	put(newTemplate, len(e.holes))
	end := 0
	for _, h := range e.holes {
		put(newTemplate, int(h.at)-end)
		put(newTemplate, int(h.digits))
		end = int(h.at) + h.width()
	}
	put(newKeyLength, e.keyLength)
	put(newBodyLength, e.bodyLength)
	for i, c := range e.counters[:len(e.holes)+1] {
		if flags&(newStep<<i) != 0 {
			dst = binary.AppendVarint(dst, c.step)
		}
	}
	return dst
}

// Pack appends the batch, which must not be empty, and starts the next.
func (e *Encoder) Pack(dst []byte) []byte {
	plain := buffers.Get(binary.MaxVarintLen32 + len(e.numbers.B) + len(e.text.B))
	defer plain.Release()
	plain.B = append(append(binary.AppendUvarint(plain.B, uint64(len(e.numbers.B))), e.numbers.B...), e.text.B...)
	e.numbers.Release()
	e.text.Release()
	e.numbers, e.text, e.count, e.whole = nil, nil, 0, 0
	dst = compress(dst, plain.B, e.history)
	e.remember(plain.B)
	return dst
}
