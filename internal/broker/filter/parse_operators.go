package filter

import (
	"fmt"
	"math"
	"slices"

	"runnel/amqp"
)

const (
	notOperator, inOperator = "not", "in"
	operatorNames           = "not, in, gt, gte, lt or lte"

	// originTimeHeader is in milliseconds, and AMQP's timestamps are in seconds.
	originTimeHeader = "x-origin-time"
)

// readOperators reads what a header is compared with, if that is not one scalar.
func (p *parser) readOperators(header string, v amqp.Value, depth int) (*operators, error) {
	table, _ := v.Table()
	switch {
	case depth > amqp.MaxTableDepth:
		return nil, errTooDeep
	case v.Kind() == amqp.KindArray:
		return nil, refusal(conditionOn(header), v, `one value, or {"in": [...]} for a choice`)
	case len(table) == 0:
		return nil, refusal(conditionOn(header), v, "a value, or a table with "+operatorNames)
	}
	o := new(operators)
	var seen []string
	for name, operand := range table.All() {
		if slices.Contains(seen, string(name)) {
			return nil, fmt.Errorf("%s has the operator %s twice", conditionOn(header), name)
		}
		seen = append(seen, string(name))
		if err := p.readOperator(o, header, string(name), operand, depth+1); err != nil {
			return nil, err
		}
	}
	for _, low := range o.bounds {
		for _, high := range o.bounds {
			if low.side > high.side && (!low.admits(high.number) || !high.admits(low.number)) {
				return nil, fmt.Errorf("%s has bounds that no number lies between", conditionOn(header))
			}
		}
	}
	return o, nil
}

func (p *parser) readOperator(into *operators, header, name string, operand amqp.Value, depth int) (err error) {
	switch name {
	case notOperator:
		if _, isScalar := scalarOf(operand); isScalar {
			into.not = new(operators)
			into.not.in, err = p.readChoices(header, amqp.ArrayValue(amqp.Array(nil).With(operand)), depth-1)
		} else if err = p.countTerm(); err == nil {
			into.not, err = p.readOperators(header, operand, depth)
		}
		return err
	case inOperator:
		into.in, err = p.readChoices(header, operand, depth)
		return err
	case "gt", "gte", "lt", "lte":
		b := bound{side: 1, inclusive: len(name) == len("gte")}
		if name[0] == 'l' {
			b.side = -1
		}
		if seconds, isTime := operand.Timestamp(); isTime && header == originTimeHeader && math.Abs(float64(seconds)) < math.MaxInt64/1000 {
			operand = amqp.Int64(seconds * 1000)
		}
		var ok bool
		if b.number, ok = numberOf(operand); !ok || math.IsInf(b.float, 0) {
			return refusal(conditionOn(header)+" "+name, operand, "a number")
		}
		into.bounds = append(into.bounds, b)
		return p.countTerm()
	}
	return fmt.Errorf("%s has the unknown operator %.32s; want %s", conditionOn(header), amqp.String(name), operatorNames)
}

func (p *parser) readChoices(header string, v amqp.Value, depth int) (*choices, error) {
	array, _ := v.Array()
	if len(array) == 0 {
		return nil, refusal(conditionOn(header)+" "+inOperator, v, "an array of at least one value")
	}
	c := new(choices)
	for item := range array.All() {
		l, err := p.readLiteral(item, depth+1)
		if err != nil {
			return nil, err
		}
		c.add(l)
	}
	return c, nil
}

func (p *parser) readLiteral(v amqp.Value, depth int) (l literal, err error) {
	if depth > amqp.MaxTableDepth {
		return l, errTooDeep
	}
	l.kind = v.Kind()
	l.scalar, _ = scalarOf(v)
	add := func(name []byte, value amqp.Value) bool {
		var item literal
		item, err = p.readLiteral(value, depth+1)
		item.name = string(name)
		l.items = append(l.items, item)
		return err == nil
	}
	if table, isTable := v.Table(); isTable {
		table.All()(add)
	} else if array, isArray := v.Array(); isArray {
		array.All()(func(item amqp.Value) bool { return add(nil, item) })
	}
	if err != nil {
		return l, err
	}
	return l, p.countTerm()
}

// readNegation reads a filter that a message must not meet. It has the same match type,
// so that a filter and its negation divide a stream between them.
func (p *parser) readNegation(v amqp.Value, depth int, read func(inner *parser) error) error {
	if depth > amqp.MaxTableDepth {
		return errTooDeep
	}
	inner := parser{termsLeft: p.termsLeft, match: p.match, bare: valueSet{}}
	if err := read(&inner); err != nil {
		return err
	}
	negated, err := inner.finish(false)
	if err != nil {
		return err
	}
	if negated == nil {
		return refusal(filterArgument+" "+notOperator, v, "at least one condition")
	}
	p.negated, p.termsLeft = append(p.negated, negated), inner.termsLeft
	return p.countTerm()
}

// readLabels reads an x-stream-filter entry, which takes "in" and "not" too.
func (p *parser) readLabels(v amqp.Value, depth int) error {
	table, _ := v.Table()
	if len(table) == 0 {
		return p.readList(v, depth)
	}
	for name, operand := range table.All() {
		var err error
		switch string(name) {
		case inOperator:
			before := len(p.lists)
			if err = p.readList(operand, depth+1); err == nil && len(p.lists) == before {
				err = refusal(filterArgument+" "+inOperator, operand, "at least one value")
			}
		case notOperator:
			err = p.readNegation(operand, depth+1, func(inner *parser) error { return inner.readLabels(operand, depth+1) })
		default:
			err = fmt.Errorf("the values of %s have the unknown operator %.32s; want not or in", filterArgument, amqp.String(string(name)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
