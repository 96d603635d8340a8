package filter

import "runnel/amqp"

// A headerCondition asks for a table entry with a given name and value.
type headerCondition struct {
	name string
	want wantedValue
}

func (c *headerCondition) metBy(table amqp.Table) bool {
	v, ok := table.Lookup(c.name)
	return ok && c.want.equals(v)
}

// A wantedValue is a copy of a value, in the form that is quickest to compare.
type wantedValue struct {
	kind    amqp.Kind
	text    string // of a scalar
	whole   int64
	isWhole bool
	items   []wantedValue     // of an array
	entries []headerCondition // of a table
}

func (w *wantedValue) equals(v amqp.Value) bool {
	switch w.kind {
	case amqp.KindArray:
		array, ok := v.Array()
		return ok && w.equalsArray(array)
	case amqp.KindTable:
		table, ok := v.Table()
		return ok && w.equalsTable(table)
	}
	if n, ok := wholeNumber(v); ok && w.isWhole {
		return n == w.whole
	}
	var scratch [maxScalarTextBytes]byte
	text, ok := textOf(v, scratch[:0])
	return ok && string(text) == w.text
}

func (w *wantedValue) equalsArray(array amqp.Array) bool {
	count := 0
	for item := range array.All() {
		if count == len(w.items) || !w.items[count].equals(item) {
			return false
		}
		count++
	}
	return count == len(w.items)
}

// equalsTable ignores order, which many clients take from a hash map.
func (w *wantedValue) equalsTable(table amqp.Table) bool {
	for i := range w.entries {
		if !w.entries[i].metBy(table) {
			return false
		}
	}
	count := 0
	for range table.All() {
		count++
	}
	return count == len(w.entries)
}
