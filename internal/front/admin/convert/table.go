package convert

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker/errs"
	"runnel/internal/order"
)

const (
	// maxNameBytes is what an AMQP short string holds.
	maxNameBytes = math.MaxUint8
	// maxExactInteger is the largest float up to which every whole number is one.
	maxExactInteger = 1 << 53
)

// CheckName refuses what an encoder would cut short, or JSON could not give back.
func CheckName(what, name string) error {
	if len(name) > maxNameBytes {
		return errs.Invalid.Errorf("%s %.40q… has %d bytes; the limit is %d", what, name, len(name), maxNameBytes)
	}
	if !utf8.ValidString(name) {
		return errs.Invalid.Errorf("%s %q is not UTF-8", what, name)
	}
	return nil
}

// TableToAMQP encodes a table with its entries sorted.
func TableToAMQP(table api.Table) (amqp.Table, error) {
	return encodeTable(table, 1)
}

func encodeTable(table map[string]any, depth int) (amqp.Table, error) {
	var encoded amqp.Table
	for _, name := range order.Keys(table) {
		if err := CheckName("the key", name); err != nil {
			return nil, err
		}
		value, err := encodeValue(table[name], depth)
		if err != nil {
			return nil, err
		}
		encoded = encoded.With(name, value)
	}
	return encoded, nil
}

// encodeValue encodes a value whose container lies at the given depth.
func encodeValue(value any, depth int) (amqp.Value, error) {
	switch value := value.(type) {
	case nil:
		return amqp.Void(), nil
	case bool:
		return amqp.Bool(value), nil
	case string:
		return amqp.String(value), nil
	case json.Number:
		return encodeNumber(value)
	}
	// One level is left for the stored definition that holds the table.
	if depth >= amqp.MaxTableDepth-1 {
		return amqp.Value{}, errs.Invalid.Errorf("objects and lists are nested more than %d deep", amqp.MaxTableDepth-1)
	}
	if nested, ok := value.(map[string]any); ok {
		table, err := encodeTable(nested, depth+1)
		return amqp.TableValue(table), err
	}
	var array amqp.Array
	for _, item := range value.([]any) {
		encoded, err := encodeValue(item, depth+1)
		if err != nil {
			return amqp.Value{}, err
		}
		array = array.With(encoded)
	}
	return amqp.ArrayValue(array), nil
}

// encodeNumber takes 6e4 and 60000.0 for integers, since JSON has only one kind of number.
func encodeNumber(number json.Number) (amqp.Value, error) {
	if n, err := number.Int64(); err == nil {
		return amqp.Int64(n), nil
	}
	f, err := number.Float64()
	switch {
	case err != nil || !strings.ContainsAny(string(number), ".eE"):
		return amqp.Value{}, errs.Invalid.Errorf("the number %.40s does not fit in 64 bits", number)
	case f == math.Trunc(f) && math.Abs(f) <= maxExactInteger:
		return amqp.Int64(int64(f)), nil
	}
	return amqp.Float64(f), nil
}

// TableToJSON decodes a table. Of entries with one name it keeps the first, as lookups do.
func TableToJSON(table amqp.Table) api.Table {
	decoded := api.Table{}
	for name, value := range table.All() {
		if _, present := decoded[string(name)]; !present {
			decoded[string(name)] = decodeValue(value)
		}
	}
	return decoded
}

func decodeValue(value amqp.Value) any {
	switch value.Kind() {
	case amqp.KindBool:
		b, _ := value.Bool()
		return b
	case amqp.KindInt:
		n, _ := value.Int()
		return json.Number(strconv.FormatInt(n, 10))
	case amqp.KindTimestamp:
		seconds, _ := value.Timestamp()
		return json.Number(strconv.FormatInt(seconds, 10))
	case amqp.KindFloat, amqp.KindDecimal:
		f, _ := value.Float()
		return decodeFloat(f)
	case amqp.KindString, amqp.KindBytes:
		text, _ := value.Bytes()
		if !utf8.Valid(text) {
			return "base64:" + base64.StdEncoding.EncodeToString(text)
		}
		return string(text)
	case amqp.KindTable:
		table, _ := value.Table()
		return map[string]any(TableToJSON(table))
	case amqp.KindArray:
		array, _ := value.Array()
		items := []any{}
		for item := range array.All() {
			items = append(items, decodeValue(item))
		}
		return items
	}
	return nil
}

func decodeFloat(f float64) any {
	switch {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return fmt.Sprint(f) // JSON has no such numbers
	case f == math.Trunc(f) && math.Abs(f) <= maxExactInteger:
		return json.Number(strconv.FormatInt(int64(f), 10))
	}
	return json.Number(strconv.FormatFloat(f, 'g', -1, 64))
}

// canonical is the same for tables that read the same as JSON, whatever the
// order of their entries and the widths of their numbers.
func canonical(table amqp.Table) string {
	if len(table) == 0 {
		return ""
	}
	text, _ := json.Marshal(TableToJSON(table)) // it holds nothing that JSON lacks
	return string(text)
}
