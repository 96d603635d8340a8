package metrics

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// A name that can be read back cannot be mistaken for another.
func FuzzLabelValuesCanBeReadBack(f *testing.F) {
	for _, seed := range []string{"", "plain", "\"\\\n\\n", "\x00\r\t", "\xff\xfe", "\ufffd", "\ufffdFF", "\xef\xbf", "é\xc3"} {
		f.Add(seed)
	}
	escape := regexp.MustCompile(`\\.|\x{fffd}[0-9A-F]{2}`)
	f.Fuzz(func(t *testing.T, name string) {
		written := string(labelled("l", name))
		value := written[len(`l="`) : len(written)-1]
		if !utf8.ValidString(value) || strings.ContainsAny(escape.ReplaceAllString(value, ""), "\"\\\n\x00") {
			t.Fatalf("%q is written %q", name, written)
		}
		read := escape.ReplaceAllStringFunc(value, func(escaped string) string {
			if escaped[0] == '\\' {
				return strings.Replace(escaped[1:], "n", "\n", 1)
			}
			b, _ := strconv.ParseUint(escaped[len(escaped)-2:], 16, 8)
			return string([]byte{byte(b)})
		})
		if read != name {
			t.Errorf("%q is written %q, which reads %q", name, written, read)
		}
	})
}
