package filter

import "runnel/amqp"

// A headerCondition asks for a header with a given name, and a value or one that operators accept.
type headerCondition struct {
	name string
	scalar
	// operators, if not nil, takes the place of scalar.
	operators *operators
}

func (c *headerCondition) metBy(headers amqp.Table) bool {
	v, present := headers.Lookup(c.name)
	if c.operators != nil {
		return c.operators.accept(v, present)
	}
	return present && c.equals(v)
}

// A scalar is a copy of a string, number or boolean, in the forms that are quickest to compare.
type scalar struct {
	text    string
	whole   int64
	isWhole bool
}

// scalarOf reports false for a table or an array.
func scalarOf(v amqp.Value) (s scalar, ok bool) {
	text, ok := textOf(v, nil)
	s.text = string(text)
	s.whole, s.isWhole = wholeNumber(v)
	return s, ok
}

func (s *scalar) equals(v amqp.Value) bool {
	if n, ok := wholeNumber(v); ok && s.isWhole {
		return n == s.whole
	}
	var scratch [maxScalarTextBytes]byte
	text, ok := textOf(v, scratch[:0])
	return ok && string(text) == s.text
}

// A literal is a copy of any value, to be compared whole.
type literal struct {
	kind amqp.Kind
	// name is set in the items of a table.
	name string
	scalar
	items []literal
}

func (l *literal) equals(v amqp.Value) bool {
	count := 0
	switch table, isTable := v.Table(); {
	case l.kind != amqp.KindArray && l.kind != amqp.KindTable:
		return l.scalar.equals(v)
	case l.kind != v.Kind():
		return false
	case isTable: // in any order, which many clients take from a hash map
		for i := range l.items {
			if entry, found := table.Lookup(l.items[i].name); !found || !l.items[i].equals(entry) {
				return false
			}
		}
		for range table.All() {
			count++
		}
	default:
		array, _ := v.Array()
		for item := range array.All() {
			if count == len(l.items) || !l.items[count].equals(item) {
				return false
			}
			count++
		}
	}
	return count == len(l.items)
}
