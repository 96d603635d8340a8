package amqp

import (
	"bytes"
	"math"
)

// Equal reports whether v and other are of one [Kind] and mean the same.
// Numbers are compared whatever their width, and NaN equals NaN. Tables are
// compared whatever their order, by what [Table.Lookup] would find in them.
// Malformed tables and arrays are equal only if their bytes are.
func (v Value) Equal(other Value) bool {
	if v.tag == other.tag && v.bits == other.bits && bytes.Equal(v.data, other.data) {
		return true
	}
	return v.check(0) == nil && other.check(0) == nil && equalValues(v, other)
}

// equalValues and its helpers take validated values, which bounds the recursion.
func equalValues(a, b Value) bool {
	if a.Kind() != b.Kind() {
		return false
	}
	switch a.Kind() {
	case KindBool:
		return (a.bits != 0) == (b.bits != 0)
	case KindInt:
		x, _ := a.Int()
		y, _ := b.Int()
		return x == y
	case KindFloat, KindDecimal:
		x, _ := a.Float()
		y, _ := b.Float()
		return x == y || math.IsNaN(x) && math.IsNaN(y)
	case KindTable:
		return equalTables(a.data, b.data)
	case KindArray:
		return equalArrays(a.data, b.data)
	default:
		return a.bits == b.bits && bytes.Equal(a.data, b.data)
	}
}

// equalTables indexes both sides, since a lookup per entry would let a peer buy
// quadratic time with one large table.
func equalTables(a, b Table) bool {
	left, right := indexTable(a), indexTable(b)
	if len(left) != len(right) {
		return false
	}
	for name, v := range left {
		if other, ok := right[name]; !ok || !equalValues(v, other) {
			return false
		}
	}
	return true
}

func indexTable(t Table) map[string]Value {
	index := make(map[string]Value)
	for name, v := range t.All() {
		if _, seen := index[string(name)]; !seen {
			index[string(name)] = v
		}
	}
	return index
}

func equalArrays(a, b Array) bool {
	for v := range a.All() {
		size := valueSize(b)
		if size == 0 || !equalValues(v, decodeValue(b[:size])) {
			return false
		}
		b = b[size:]
	}
	return len(b) == 0
}
