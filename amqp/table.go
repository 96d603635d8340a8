package amqp

import (
	"fmt"
	"iter"
)

// MaxTableDepth is how deep tables and arrays may nest, counting the outermost.
// It bounds the stack that a peer can make a decoder use.
const MaxTableDepth = 32

var errTooDeep = fmt.Errorf("tables and arrays nest more than %d deep", MaxTableDepth)

// Table is a field table as it is on the wire, without its length: a run of
// entries, each a short string, a type octet and a value. Nil is the empty
// table. On bytes that were not validated, lookups and loops end at the first
// malformed entry.
type Table []byte

// Validate checks t and everything nested in it.
func (t Table) Validate() error {
	if err := t.check(1); err != nil {
		return Errorf(SyntaxError, "malformed table: %v", err)
	}
	return nil
}

// Lookup scans t for the first entry with that name.
func (t Table) Lookup(name string) (Value, bool) {
	for at := 0; at < len(t); {
		valueAt, end := t.entryAt(at)
		if end == 0 {
			break
		}
		if string(t[at+1:valueAt]) == name {
			return decodeValue(t[valueAt:end]), true
		}
		at = end
	}
	return Value{}, false
}

// All yields the names and values of t in order. Both alias t.
func (t Table) All() iter.Seq2[[]byte, Value] {
	return func(yield func([]byte, Value) bool) {
		for rest := t; ; {
			valueAt, end := rest.entryAt(0)
			if end == 0 || !yield(rest[1:valueAt:valueAt], decodeValue(rest[valueAt:end])) {
				return
			}
			rest = rest[end:]
		}
	}
}

// With appends an entry to t, as append does. It does not replace an earlier
// entry with the same name.
func (t Table) With(name string, v Value) Table {
	return appendValue(appendShort(t, name), v)
}

// entryAt returns where an entry's type octet is and where the entry ends. The end
// is 0 if there is no well-formed entry.
func (t Table) entryAt(at int) (valueAt, end int) {
	valueAt = shortEnd(t, at)
	if uint(valueAt) >= uint(len(t)) {
		return valueAt, 0
	}
	layout := &fieldTypes[t[valueAt]]
	end = valueAt + 1 + int(layout.width)
	if layout.sized {
		end = longEnd(t, valueAt+1)
	}
	if end > len(t) || !layout.known {
		return valueAt, 0
	}
	return valueAt, end
}

// check validates a table that lies at the given depth. Only the innermost
// entry is named, since a whole path might not fit in a reply text.
func (t Table) check(depth int) error {
	if depth > MaxTableDepth {
		return errTooDeep
	}
	for len(t) > 0 {
		valueAt, end := t.entryAt(0)
		if valueAt > len(t) {
			return fmt.Errorf("the name of a field is %w", errCutShort)
		}
		if end == 0 {
			return valueError("field "+Value{tag: 'S', data: t[1:valueAt]}.String(), t[valueAt:])
		}
		if err := checkNested(t[valueAt:end], depth); err != nil {
			return err
		}
		t = t[end:]
	}
	return nil
}

// Array is a field array as it is on the wire, without its length: a run of
// values, each after its type octet. Nil is the empty array. On bytes that were
// not validated, loops end at the first malformed value.
type Array []byte

// Validate checks a and everything nested in it.
func (a Array) Validate() error {
	if err := a.check(1); err != nil {
		return Errorf(SyntaxError, "malformed array: %v", err)
	}
	return nil
}

// All yields the values of a in order. They alias a.
func (a Array) All() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for rest := a; ; {
			size := valueSize(rest)
			if size == 0 || !yield(decodeValue(rest[:size])) {
				return
			}
			rest = rest[size:]
		}
	}
}

// With appends a value to a, as append does.
func (a Array) With(v Value) Array {
	return appendValue(a, v)
}

func (a Array) check(depth int) error {
	if depth > MaxTableDepth {
		return errTooDeep
	}
	for len(a) > 0 {
		size := valueSize(a)
		if size == 0 {
			return valueError("an array element", a)
		}
		if err := checkNested(a[:size], depth); err != nil {
			return err
		}
		a = a[size:]
	}
	return nil
}

// checkNested spares the values that hold no others from being decoded.
func checkNested(raw []byte, depth int) error {
	if raw[0] != 'F' && raw[0] != 'A' {
		return nil
	}
	return decodeValue(raw).check(depth)
}

// check validates a value whose container lies at the given depth.
func (v Value) check(depth int) error {
	switch v.tag {
	case 'F':
		return Table(v.data).check(depth + 1)
	case 'A':
		return Array(v.data).check(depth + 1)
	}
	return nil
}

// valueError explains why valueSize refused buf.
func valueError(subject string, buf []byte) error {
	if len(buf) > 0 && !fieldTypes[buf[0]].known {
		return fmt.Errorf("%s has unknown type %q", subject, buf[0])
	}
	return fmt.Errorf("%s is %w", subject, errCutShort)
}
