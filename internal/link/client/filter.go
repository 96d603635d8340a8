package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

// FilterArguments turns a filter as people write it into the arguments of
// basic.consume. "a,b" asks for either label. Text that starts with { or [ is
// JSON, for conditions on headers and places. "" asks for everything.
func FilterArguments(text string) (amqp091.Table, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return amqp091.Table{}, nil
	}
	if text[0] == '{' || text[0] == '[' {
		value, err := ParseField(text)
		if err != nil {
			return nil, err
		}
		arguments := amqp091.Table{"x-stream-filter": value}
		_, err = parseFilter(arguments)
		return arguments, err
	}
	// An array, because RabbitMQ would take a comma for part of a value.
	var values []any
	for value := range strings.SplitSeq(text, ",") {
		value = strings.TrimSpace(value)
		if value != "" {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return nil, errors.New("want values with commas between them, or JSON")
	}
	return amqp091.Table{"x-stream-filter": values}, nil
}

// ParseField reads JSON as a value for an AMQP table. Whole numbers stay integers.
func ParseField(text string) (any, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("bad JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("bad JSON: more follows the value")
	}
	return fieldOf(value, 1)
}

func fieldOf(value any, depth int) (field any, err error) {
	if depth > amqp.MaxTableDepth {
		return nil, fmt.Errorf("want at most %d levels of nesting", amqp.MaxTableDepth)
	}
	switch value := value.(type) {
	case json.Number:
		if n, err := value.Int64(); err == nil {
			return n, nil
		}
		if field, err = value.Float64(); err != nil {
			return nil, fmt.Errorf("the number %.40s is out of range", value)
		}
		return field, nil
	case []any:
		for i := range value {
			if value[i], err = fieldOf(value[i], depth+1); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for name := range value {
			if len(name) > MaxNameBytes {
				return nil, fmt.Errorf("the name %.40q... is longer than %d bytes", name, MaxNameBytes)
			}
			if value[name], err = fieldOf(value[name], depth+1); err != nil {
				return nil, err
			}
		}
		return amqp091.Table(value), nil
	}
	return value, nil
}

// MaxNameBytes is the most that AMQP allows in the name of a queue, an exchange or a header.
const MaxNameBytes = 255
