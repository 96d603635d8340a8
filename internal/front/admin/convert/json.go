// Package convert translates between the API's JSON and the broker's types, for the handlers
// and for definitions files alike. It changes nothing in the broker.
package convert

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"runnel/internal/textfile"
)

// PlainText returns JSON as valid UTF-8 without a byte order mark.
func PlainText(data []byte) ([]byte, error) {
	data = textfile.UTF8(data)
	// encoding/json would quietly put U+FFFD in a name or a password. A NUL suggests UTF-16 without its mark.
	for at := 0; at < len(data); {
		r, size := utf8.DecodeRune(data[at:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return nil, fmt.Errorf("%s: the text is not UTF-8", locate(data, int64(at)+1))
		}
		at += size
	}
	return data, nil
}

// DecodeJSON says what is wrong in the terms of JSON, and not of Go.
func DecodeJSON(data []byte, into any) error {
	err := json.Unmarshal(data, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("%s: not valid JSON: %w", locate(data, syntax.Offset), syntax)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		got := strings.NewReplacer("bool", "a boolean", "array", "a list", "object", "an object", "string", "a string", "number ", "", "number", "a number").Replace(mismatch.Value)
		// The path also names embedded structs, which mean nothing to the reader.
		field := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]
		if field == "" {
			field = "it"
		}
		return fmt.Errorf("%s must be %s, not %.40s", field, describeType(mismatch.Type), got)
	}
	return err
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "an object"
	case reflect.Uint8:
		return "a whole number from 0 to 255"
	}
	return "a whole number"
}

// locate names the place of the last of the first count bytes.
func locate(data []byte, count int64) string {
	before := data[:max(min(count, int64(len(data)))-1, 0)]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1)
}

// IsEmpty reports whether a JSON value is absent, null, or an object or a list with nothing in it.
func IsEmpty(value []byte) bool {
	if len(value) == 0 || string(value) == "null" {
		return true
	}
	return (value[0] == '[' || value[0] == '{') && len(bytes.TrimSpace(value[1:len(value)-1])) == 0
}

// MustMarshal is for the API's own types, whose every value JSON can hold.
func MustMarshal(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
