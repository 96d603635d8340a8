package filter

import (
	"bytes"
	"slices"
	"sync"

	"runnel/amqp"
	"runnel/internal/order"
)

const valuesHeader = "x-stream-filter-value"

// Values calls yield with each of a message's filter values, trimmed and never
// empty. The header may be a string with commas, an array of such, or a number
// or boolean, which counts as its text.
//
// A value stays valid as long as headers does, and must not be changed. Strings
// cost no allocation; the texts of numbers share one among hundreds.
func Values(headers amqp.Table, yield func(value []byte)) {
	header, _ := headers.Lookup(valuesHeader)
	array, ok := header.Array()
	if !ok {
		yieldValues(header, yield)
		return
	}
	for item := range array.All() {
		yieldValues(item, yield)
	}
}

func yieldValues(v amqp.Value, yield func(value []byte)) {
	if v.Kind() == amqp.KindVoid {
		return
	}
	list, ok := v.Bytes()
	if !ok {
		list = lastingText(v)
	}
	for value, rest := nextValue(list); value != nil; value, rest = nextValue(rest) {
		yield(value)
	}
}

// nextValue cuts the first value from a comma-separated list, or returns nil at its end.
func nextValue(list []byte) (value, rest []byte) {
	for len(list) > 0 {
		value, list, _ = bytes.Cut(list, []byte{','})
		value = bytes.TrimSpace(value)
		if len(value) > 0 {
			return slices.Clip(value), list
		}
	}
	return nil, nil
}

// textChunks holds the unused ends of chunks. A chunk is only ever appended to,
// so a text in it may be kept.
var textChunks = sync.Pool{New: func() any { return new([]byte) }}

const textChunkBytes = 4096

func lastingText(v amqp.Value) []byte {
	free := textChunks.Get().(*[]byte)
	defer textChunks.Put(free)
	if cap(*free) < maxScalarTextBytes {
		*free = make([]byte, 0, textChunkBytes)
	}
	text, _ := textOf(v, *free)
	*free = text[len(text):]
	return text
}

// A valueSet is a list of values, of which a message needs one.
type valueSet map[string]struct{}

// meets reports whether a message's x-stream-filter-value has a value in s. It
// must see the same values as [Values], or the log would skip matches.
func (s valueSet) meets(header amqp.Value) bool {
	array, ok := header.Array()
	if !ok {
		return s.meetsScalar(header)
	}
	for item := range array.All() {
		if s.meetsScalar(item) {
			return true
		}
	}
	return false
}

func (s valueSet) meetsScalar(v amqp.Value) bool {
	var scratch [maxScalarTextBytes]byte
	list, _ := textOf(v, scratch[:0])
	for value, rest := nextValue(list); value != nil; value, rest = nextValue(rest) {
		if _, ok := s[string(value)]; ok {
			return true
		}
	}
	return false
}

func (s valueSet) sorted() [][]byte {
	values := make([][]byte, 0, len(s))
	for value := range s {
		values = append(values, []byte(value))
	}
	order.Sort(values, bytes.Compare)
	return values
}
