package config

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/filter"
	"runnel/internal/order"
)

const (
	filterKey      = "forward.filter"
	filterInBraces = `write the whole filter once, in braces: filter = { level = "alarm", site = 7 }`
)

// filterField turns a TOML value into the x-stream-filter of a consumer.
func filterField(target *amqp.Table) field {
	setNested := func(value any) (string, bool) {
		if _, given := target.Lookup("x-stream-filter"); given { // a second dotted key would replace the first
			return filterInBraces, false
		}
		// The commands take JSON. Here it would be a label that no message has.
		text, _ := value.(string)
		if strings.HasPrefix(text, "{") || strings.HasPrefix(text, "[") {
			return `write a table or a list without quotes around it: filter = { level = "alarm" }`, false
		}
		encoded, err := encodeValue(value, 1)
		if err != nil {
			return err.Error(), false
		}
		*target = target.With("x-stream-filter", encoded)
		return "", true
	}
	return field{
		accepts:   "a filter value, a list of them, or a table of header conditions",
		freeText:  true,
		set:       func(text string) (string, bool) { return setNested(text) },
		setNested: setNested,
	}
}

// keysField adds x-stream-routing-key to those arguments.
func keysField(target *amqp.Table) field {
	setNested := func(value any) (string, bool) {
		if _, isTable := value.(map[string]any); isTable {
			return `to leave keys out, write ! before the pattern: keys = "!alarm.#"`, false
		}
		encoded, err := encodeValue(value, 1)
		if err != nil {
			return err.Error(), false
		}
		*target = target.With(filter.KeysArgument, encoded)
		return "", true
	}
	return field{
		accepts:   "a pattern of routing keys, or a list of them",
		freeText:  true,
		set:       func(text string) (string, bool) { return setNested(text) },
		setNested: setNested,
	}
}

func checkKeys(arguments amqp.Table, maxTerms int) error {
	patterns, _ := arguments.Lookup(filter.KeysArgument)
	_, err := filter.ParseKeys(patterns, maxTerms)
	return err
}

func encodeValue(value any, depth int) (amqp.Value, error) {
	if depth >= amqp.MaxTableDepth {
		return amqp.Value{}, fmt.Errorf("nest it less than %d deep", amqp.MaxTableDepth)
	}
	switch value := value.(type) {
	case string:
		return amqp.String(value), nil
	case int64:
		return amqp.Int64(value), nil
	case float64:
		return amqp.Float64(value), nil
	case time.Time:
		// The toml package gives a time without a zone one with such a name.
		if strings.HasSuffix(value.Location().String(), "-local") {
			return amqp.Value{}, errors.New("write a time with its zone, as in 2026-03-01T08:30:00Z, or put text in quotes")
		}
		return amqp.Timestamp(value.Unix()), nil
	case bool:
		return amqp.Bool(value), nil
	case []any:
		var array amqp.Array
		for _, item := range value {
			encoded, err := encodeValue(item, depth+1)
			if err != nil {
				return amqp.Value{}, err
			}
			array = array.With(encoded)
		}
		return amqp.ArrayValue(array), nil
	case map[string]any:
		var table amqp.Table
		for _, name := range order.Keys(value) {
			if len(name) > maxNameBytes {
				return amqp.Value{}, fmt.Errorf("a header's name has at most %d bytes", maxNameBytes)
			}
			encoded, err := encodeValue(value[name], depth+1)
			if err != nil {
				return amqp.Value{}, err
			}
			table = table.With(name, encoded)
		}
		return amqp.TableValue(table), nil
	}
	return amqp.Value{}, errors.New("write a table in braces")
}
