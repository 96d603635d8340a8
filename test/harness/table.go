package harness

import (
	"maps"

	"runnel/amqp"
)

var SingleActive = Table{"x-single-active-consumer": true}

func Quorum(args Table) Table { return With(args, "x-queue-type", "quorum") }

// Sevens is the number 7 in every integer field type, as it is on the wire.
var Sevens = []string{
	"b\x07", "B\x07",
	"s\x00\x07", "u\x00\x07", "U\x00\x07",
	"I\x00\x00\x00\x07", "i\x00\x00\x00\x07",
	"l\x00\x00\x00\x00\x00\x00\x00\x07", "L\x00\x00\x00\x00\x00\x00\x00\x07",
}

// RawEntry is a table entry whose value is given as wire bytes.
func RawEntry(name, value string) amqp.Table {
	return append(amqp.Table{byte(len(name))}, name+value...)
}

// With returns a copy of a table with one entry set.
func With(original Table, key string, value any) Table {
	changed := Table{}
	maps.Copy(changed, original)
	changed[key] = value
	return changed
}

// Without returns a copy of a table with one entry left out.
func Without(original Table, key string) Table {
	changed := maps.Clone(original)
	delete(changed, key)
	return changed
}
