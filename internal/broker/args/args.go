// Package args reads tables of arguments, which are how the settings of queues,
// exchanges and bindings are stored. Its errors say what would be accepted.
package args

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"runnel/amqp"
	"runnel/internal/broker/errs"
	"runnel/internal/order"
)

// maxBytes bounds what one declare or bind makes the broker keep.
const maxBytes = 16 << 10

// Arg is one entry of a table. An absent one is void.
type Arg struct {
	Name  string
	Value amqp.Value
}

func Lookup(table amqp.Table, name string) Arg {
	value, _ := table.Lookup(name)
	return Arg{name, value}
}

func (a Arg) Given() bool { return a.Value.Kind() != amqp.KindVoid }

func (a Arg) Text() (string, bool) {
	text, ok := a.Value.Bytes()
	return string(text), ok
}

// Number reads an integer of any width, a whole-valued float or a string of digits.
func (a Arg) Number() (int64, bool) {
	switch a.Value.Kind() {
	case amqp.KindInt:
		return a.Value.Int()
	case amqp.KindFloat:
		f, _ := a.Value.Float()
		return int64(f), f == math.Trunc(f) && math.Abs(f) < math.MaxInt64
	default:
		text, ok := a.Text()
		n, err := strconv.ParseInt(text, 10, 64)
		return n, ok && err == nil
	}
}

// Refuse names the argument, its value and what would be accepted.
func (a Arg) Refuse(accepted string) error {
	return errs.Invalid.Errorf("%s is %s; it must be %s", a.Name, a.Value, accepted)
}

// CheckSize refuses a table that is too large to keep.
func CheckSize(table amqp.Table) error {
	if len(table) > maxBytes {
		return errs.Invalid.Errorf("the arguments take %d bytes; the limit is %d", len(table), maxBytes)
	}
	return nil
}

// Without returns a copy of a table that lacks the named entries.
func Without(table amqp.Table, names ...string) amqp.Table {
	var kept amqp.Table
	for name, value := range table.All() {
		if !slices.Contains(names, string(name)) {
			kept = kept.With(string(name), value)
		}
	}
	return kept
}

// Changed returns a table with changes applied. A void value among those removes its entry.
func Changed(table, changes amqp.Table) amqp.Table {
	for name, value := range changes.All() {
		table = Without(table, string(name))
		if value.Kind() != amqp.KindVoid {
			table = table.With(string(name), value)
		}
	}
	return table
}

// DescribeChange takes a void value for an argument that is absent.
func DescribeChange(name string, from, to amqp.Value) string {
	return name + ": " + from.String() + " -> " + to.String()
}

// Sorted makes tables with the same entries equal, since clients send maps in any order.
func Sorted(table amqp.Table) amqp.Table {
	var entries []Arg
	for name, value := range table.All() {
		entries = append(entries, Arg{string(name), value})
	}
	order.Stable(entries, func(a, b Arg) int { return cmp.Compare(a.Name, b.Name) })
	var sorted amqp.Table
	for _, entry := range entries {
		if nested, ok := entry.Value.Table(); ok {
			entry.Value = amqp.TableValue(Sorted(nested))
		}
		sorted = sorted.With(entry.Name, entry.Value)
	}
	return sorted
}

// NamesBesides returns the names in a table that are not known.
func NamesBesides(table amqp.Table, known ...string) (others []string) {
	for name := range table.All() {
		if !slices.Contains(known, string(name)) {
			others = append(others, string(name))
		}
	}
	return others
}
