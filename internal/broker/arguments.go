package broker

import (
	"math"
	"strconv"

	"runnel/amqp"
)

// argument is one entry of a method's arguments. An absent one is void.
type argument struct {
	name  string
	value amqp.Value
}

func lookup(arguments amqp.Table, name string) argument {
	value, _ := arguments.Lookup(name)
	return argument{name, value}
}

func (a argument) given() bool { return a.value.Kind() != amqp.KindVoid }

func (a argument) text() (string, bool) {
	text, ok := a.value.Bytes()
	return string(text), ok
}

// number reads an integer of any width, a whole-valued float or a string of digits.
func (a argument) number() (int64, bool) {
	switch a.value.Kind() {
	case amqp.KindInt:
		return a.value.Int()
	case amqp.KindFloat:
		f, _ := a.value.Float()
		return int64(f), f == math.Trunc(f) && math.Abs(f) < math.MaxInt64
	default:
		text, ok := a.text()
		n, err := strconv.ParseInt(text, 10, 64)
		return n, ok && err == nil
	}
}

// refuse names the argument, its value and what would be accepted.
func (a argument) refuse(accepted string) *amqp.Error {
	return refusal("%s is %s; it must be %s", a.name, a.value, accepted)
}
