package filter

import "runnel/amqp"

// A headerCondition asks for a header with a given name and value.
type headerCondition struct {
	name    string
	text    string
	whole   int64
	isWhole bool
}

func (c *headerCondition) metBy(headers amqp.Table) bool {
	v, ok := headers.Lookup(c.name)
	if !ok {
		return false
	}
	if n, ok := wholeNumber(v); ok && c.isWhole {
		return n == c.whole
	}
	var scratch [maxScalarTextBytes]byte
	text, ok := textOf(v, scratch[:0])
	return ok && string(text) == c.text
}
