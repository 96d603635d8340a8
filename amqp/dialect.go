package amqp

import (
	"bytes"
	"encoding/binary"
)

// Dialect is a set of integer types that a reader of tables gets right.
// Libraries disagree on their type octets, and most drop the connection at one
// that they do not know.
type Dialect uint8

const (
	// DialectRabbitMQ has the types of RabbitMQ's errata, and so neither U nor L.
	DialectRabbitMQ Dialect = iota
	// DialectSpecification has only U, u, I, i and L. It suits readers that take
	// s for a short string, l for unsigned, and b and B for each other.
	DialectSpecification
	// DialectSigned has only b, s, I and l.
	DialectSigned
	// DialectLong has only l.
	DialectLong
)

// replacements maps each type octet that a dialect lacks to one that holds all its values.
var replacements = [...][256]byte{
	DialectRabbitMQ:      {'U': 's', 'L': 'l'},
	DialectSpecification: {'b': 'U', 'B': 'U', 's': 'U', 'l': 'L'},
	DialectSigned:        {'B': 's', 'U': 's', 'u': 'I', 'i': 'l', 'L': 'l'},
	DialectLong:          {'b': 'l', 'B': 'l', 's': 'l', 'U': 'l', 'u': 'l', 'I': 'l', 'i': 'l', 'L': 'l'},
}

// doubtfulTypes has, for each dialect, the types that it lacks and those that may hold them.
var doubtfulTypes = func() (sets [len(replacements)]typeSet) {
	for d := range sets {
		sets[d] = nestingTypes
		for tag, replacement := range replacements[d] {
			if replacement != 0 {
				sets[d] |= typeBit(byte(tag))
			}
		}
	}
	return sets
}()

// InDialect reports whether d has the type of every header, nested ones too.
func (p Properties) InDialect(d Dialect) bool {
	return len(p) == 0 || p[0]&byte(hasHeaders>>8) == 0 || p.headersInDialect(d)
}

func (p Properties) headersInDialect(d Dialect) bool {
	// Two searches are much quicker than a walk, and seldom find anything.
	if d == DialectRabbitMQ && bytes.IndexByte(p, 'L') < 0 && bytes.IndexByte(p, 'U') < 0 {
		return true
	}
	return d.hasAll(p.Headers(), true, 1)
}

// FindHeaders is for a caller that copies p and adds a header as it goes. It returns where
// the table is, with its length; that is empty if p has none. It reports false if p needs
// other changes too: it has a header of that name, a type that d lacks, or a fault.
func (p Properties) FindHeaders(d Dialect, name string) (from, to int, unchanged bool) {
	flags, from := p.skipToHeaders()
	if flags&hasHeaders == 0 {
		return from, from, from > 0 && from <= len(p)
	}
	to = longEnd(p, from)
	if to > len(p) {
		return 0, 0, false
	}
	headers := Table(p[from+longLengthBytes : to])
	types, plain, sound := headers.outline()
	if !plain || isPlain(name) {
		if _, found := headers.Lookup(name); found {
			return 0, 0, false
		}
	}
	return from, to, sound && (types&doubtfulTypes[d] == 0 || d.hasAll(headers, true, 1))
}

// hasAll walks a table if named is set, and else an array.
func (d Dialect) hasAll(fields []byte, named bool, depth int) bool {
	for depth <= MaxTableDepth {
		valueAt, end := firstField(fields, named)
		if end == 0 {
			break
		}
		tag := fields[valueAt]
		if replacements[d][tag] != 0 {
			return false
		}
		if nests(tag) && !d.hasAll(fields[valueAt+nestedAt:end], tag == 'F', depth+1) {
			return false
		}
		fields = fields[end:]
	}
	return true
}

// AppendInDialect appends a copy of p in which each integer has its old value,
// and a type that d has. The copy is longer than p if that takes a wider type,
// which [DialectRabbitMQ] never does. dst must not overlap p.
//
// p should have been validated. If it is malformed, so may the copy be.
func (p Properties) AppendInDialect(dst []byte, d Dialect) Properties {
	flags, at := p.skipToHeaders()
	end := longEnd(p, at)
	if flags&hasHeaders == 0 || end > len(p) {
		return append(dst, p...)
	}
	dst = d.appendFields(append(dst, p[:at]...), p[at+longLengthBytes:end], true, 1)
	return append(dst, p[end:]...)
}

// appendFields appends a table or an array, after its length.
func (d Dialect) appendFields(dst, fields []byte, named bool, depth int) []byte {
	dst = append(dst, 0, 0, 0, 0)
	start := len(dst)
	for depth <= MaxTableDepth {
		valueAt, end := firstField(fields, named)
		if end == 0 {
			break
		}
		tag := fields[valueAt]
		switch replacement := replacements[d][tag]; {
		case replacement != 0:
			n, _ := decodeValue(fields[valueAt:end]).Int()
			dst = appendValue(append(dst, fields[:valueAt]...), Value{tag: replacement, bits: uint64(n)})
		case nests(tag):
			dst = d.appendFields(append(dst, fields[:valueAt+1]...), fields[valueAt+nestedAt:end], tag == 'F', depth+1)
		default:
			dst = append(dst, fields[:end]...)
		}
		fields = fields[end:]
	}
	dst = append(dst, fields...)
	binary.BigEndian.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst
}

// nestedAt is where a nested table or array starts, after its type octet and its length.
const nestedAt = 1 + longLengthBytes

func nests(tag byte) bool { return tag == 'F' || tag == 'A' }

// firstField is [Table.entryAt] for the start of a table or an array.
func firstField(fields []byte, named bool) (valueAt, end int) {
	if named {
		return Table(fields).entryAt(0)
	}
	return 0, valueSize(fields)
}
