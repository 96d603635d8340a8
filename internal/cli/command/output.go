package command

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Print writes value as JSON if --json was given, and otherwise what text writes.
func (c Call) Print(value any, text func(w io.Writer)) error {
	var out bytes.Buffer
	if c.Has(JSONOption) {
		encoded, err := EncodeJSON(value, "  ")
		if err != nil {
			return err
		}
		out.Write(encoded)
	} else {
		text(&out)
	}
	if _, err := out.WriteTo(c.Stdout); err != nil {
		return fmt.Errorf("cannot write the output: %w", err)
	}
	return nil
}

// Done reports a change: value with --json, and otherwise one line.
func (c Call) Done(value any, format string, args ...any) error {
	return c.Print(value, func(w io.Writer) { fmt.Fprintln(w, Printable(fmt.Sprintf(format, args...))) })
}

// EncodeJSON ends with a newline. It also escapes the characters that JSON
// allows but a terminal would act on, such as C1 controls and bidi overrides.
func EncodeJSON(value any, indent string) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	unsafe := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	if !bytes.ContainsFunc(encoded.Bytes(), unsafe) {
		return encoded.Bytes(), nil
	}
	var out []byte
	for _, r := range encoded.String() {
		if !unsafe(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out, nil
}

func Count[T int | int64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Printable escapes what could drive a terminal or start a false line.
func Printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}
