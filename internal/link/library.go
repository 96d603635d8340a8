package link

import (
	"encoding/binary"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

// libraryTable keeps the first of entries with one name, as a lookup does.
func libraryTable(table amqp.Table) amqp091.Table {
	converted := amqp091.Table{}
	for name, value := range table.All() {
		if _, seen := converted[string(name)]; !seen {
			converted[string(name)] = libraryValue(value)
		}
	}
	return converted
}

// libraryValue returns what the library writes with the same type.
func libraryValue(v amqp.Value) any {
	switch v.Kind() {
	case amqp.KindBool:
		value, _ := v.Bool()
		return value
	case amqp.KindInt, amqp.KindFloat, amqp.KindDecimal:
		return libraryNumber(v)
	case amqp.KindString:
		text, _ := v.Bytes()
		return string(text)
	case amqp.KindBytes:
		data, _ := v.Bytes()
		return data
	case amqp.KindTimestamp:
		seconds, _ := v.Timestamp()
		return time.Unix(seconds, 0)
	case amqp.KindTable:
		table, _ := v.Table()
		return libraryTable(table)
	case amqp.KindArray:
		array, _ := v.Array()
		items := []any{}
		for item := range array.All() {
			items = append(items, libraryValue(item))
		}
		return items
	default:
		return nil
	}
}

// libraryNumber gives U and L, which the library lacks, as s and l: the same numbers.
func libraryNumber(v amqp.Value) any {
	var space [9]byte
	encoded := amqp.Array(space[:0]).With(v)
	whole, _ := v.Int()
	fraction, _ := v.Float()
	switch encoded[0] {
	case 'b':
		return int8(whole)
	case 'B':
		return uint8(whole)
	case 's', 'U':
		return int16(whole)
	case 'u':
		return uint16(whole)
	case 'I':
		return int32(whole)
	case 'i':
		return uint32(whole)
	case 'f':
		return float32(fraction)
	case 'd':
		return fraction
	case 'D':
		return amqp091.Decimal{Scale: encoded[1], Value: int32(binary.BigEndian.Uint32(encoded[2:]))}
	default:
		return whole
	}
}
