package filter

import (
	"cmp"
	"math"

	"runnel/amqp"
)

// operators is a table such as {"gt": 30, "not": 85}. A header must satisfy all of it.
type operators struct {
	// in and not are nil if they are not given.
	in     *choices
	not    *operators
	bounds []bound
}

// accept takes a missing header too, which only "not" can accept.
func (o *operators) accept(v amqp.Value, present bool) bool {
	if o.in != nil && (!present || !o.in.has(v)) {
		return false
	}
	if len(o.bounds) > 0 {
		n, ok := numberOf(v)
		for i := range o.bounds {
			if !ok || !o.bounds[i].admits(n) {
				return false
			}
		}
	}
	return o.not == nil || !o.not.accept(v, present)
}

// choices holds the values of "in".
type choices struct {
	texts  valueSet
	wholes map[int64]struct{}
	// others are tables and arrays.
	others []literal
}

func (c *choices) add(l literal) {
	if l.kind == amqp.KindTable || l.kind == amqp.KindArray {
		c.others = append(c.others, l)
		return
	}
	if c.texts == nil {
		c.texts, c.wholes = valueSet{}, map[int64]struct{}{}
	}
	c.texts[l.text] = struct{}{}
	if l.isWhole {
		c.wholes[l.whole] = struct{}{}
	}
}

func (c *choices) has(v amqp.Value) bool {
	if n, ok := wholeNumber(v); ok {
		if _, found := c.wholes[n]; found {
			return true
		}
	}
	var scratch [maxScalarTextBytes]byte
	if text, isScalar := textOf(v, scratch[:0]); isScalar {
		_, found := c.texts[string(text)]
		return found
	}
	for i := range c.others {
		if c.others[i].equals(v) {
			return true
		}
	}
	return false
}

// A bound is one of gt, gte, lt and lte.
type bound struct {
	number
	// side is 1 if a value must lie above it, and -1 if below.
	side      int
	inclusive bool
}

func (b *bound) admits(n number) bool {
	side := n.compare(b.number)
	return side == b.side || side == 0 && b.inclusive
}

// A number keeps an integer exact, which a float does not above 2^53.
type number struct {
	float   float64
	whole   int64
	isWhole bool
	// single says that it came as a float of 32 bits.
	single bool
}

// numberOf reads a number of any type, a timestamp, or a string that spells a number.
func numberOf(v amqp.Value) (n number, ok bool) {
	if n.whole, n.isWhole = wholeNumber(v); !n.isWhole {
		n.whole, n.isWhole = spelledInteger(v)
	}
	if n.isWhole {
		n.float = float64(n.whole)
		return n, true
	}
	if n.float, ok = v.Float(); !ok {
		n.float, ok = finiteNumber(v)
	}
	n.single = isSingle(v)
	return n, ok && !math.IsNaN(n.float)
}

// spelledInteger reads a string of digits that fits. strconv's errors would allocate.
func spelledInteger(v amqp.Value) (n int64, ok bool) {
	text, _ := v.Bytes()
	digits := cutSign(text)
	for _, c := range digits {
		if c < '0' || c > '9' || n > (math.MaxInt64-int64(c-'0'))/10 {
			return 0, false
		}
		n = n*10 + int64(c-'0')
	}
	if len(text) > 0 && text[0] == '-' {
		n = -n
	}
	return n, len(digits) > 0
}

func (n number) compare(other number) int {
	switch {
	case n.isWhole && other.isWhole:
		return cmp.Compare(n.whole, other.whole)
	case n.single || other.single: // widened, a sensor's 30.1 would be above 30.1
		return cmp.Compare(float32(n.float), float32(other.float))
	}
	return cmp.Compare(n.float, other.float)
}
