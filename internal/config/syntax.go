package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/BurntSushi/toml"
)

// syntaxFixes are the usual slips, as patterns for a line without its comment.
// The first that matches replaces the toml package's message, which names only
// the character at which it stopped. A fix of "" keeps that message.
var syntaxFixes = []struct{ pattern, fix string }{
	{"[\u00a0\u202f\u200b\u3000\ufeff]", "it has an invisible character, such as a no-break space; type the line again"},
	{`^(;|//)`, "a comment starts with #"},
	{`[“”„‘’]`, `use straight quotes (") in place of curly ones`},
	{`^\[`, "a section is a name in brackets on a line of its own, such as [storage]"},
	{`^[^=]*$`, "a setting is written name = value"},
	{`^[^=]*=$`, "the value is missing"},
	{`^=|^[^=]*(\{|[^\s=]\s+[^\s=])|^[^=]*=\s*[\[{]`, ""}, // an odd key, a list or a table
	{`([,;])$`, "remove the $1 at the end"},
	{`^[^=]*=\s*("[^"]*|'[^']*)$`, "the closing quote is missing"},
	{`^[^=]*=\s*".*\\`, "put text with backslashes in single quotes"},
	{`(?i)^(\S+)\s*=\s*(true|yes|on)$`, "write $1 = true"},
	{`(?i)^(\S+)\s*=\s*(false|no|off)$`, "write $1 = false"},
	{`^[^=]*=\s*\d[\d,' ]*$`, "write a number with no separators or leading zeros"},
	{`^([^\s=]+)\s*=\s*([^\s"'\\][^"'\\]{0,79})["']?$`, `the value needs quotes: $1 = "$2"`},
	{`^[^=]*=\s*[^\s"']`, "the value needs quotes"},
}

// checkSyntax returns why text is not TOML, and the number of the line at fault.
func checkSyntax(text string) (int, error) {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return i + 1, errors.New("this is not UTF-8 text; save the file as UTF-8")
		}
	}
	_, err := toml.Decode(text, new(map[string]any))
	parseErr, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return 1, err
	}
	// The byte position is used because Position.Line is one too high when the fault is a line end.
	index := strings.Count(text[:min(max(parseErr.Position.Start, 0), len(text))], "\n")
	return index + 1, explainSyntax(strings.Trim(lines[index], " \t"), parseErr)
}

func explainSyntax(line string, err toml.ParseError) error {
	if strings.Contains(err.Message, "has already been defined") {
		return fmt.Errorf("%s repeats an earlier line; keep one of them", showLine(line))
	}
	// LastKey names the value that a line within a long string belongs to.
	if mayHoldSecret(line) || !strings.Contains(line, "=") && mayHoldSecret(err.LastKey) {
		return errors.New("cannot read this line, which is not shown since it may hold a secret; write name = 'value', in straight single quotes")
	}
	return fmt.Errorf("cannot read %s: %s", showLine(line), cmp.Or(syntaxFix(line), err.Message))
}

func syntaxFix(line string) string {
	code, _, _ := strings.Cut(line, "#")
	code = strings.TrimRight(code, " \t")
	for _, slip := range syntaxFixes {
		pattern := regexp.MustCompile(slip.pattern)
		if match := pattern.FindStringSubmatchIndex(code); match != nil {
			return string(pattern.ExpandString(nil, slip.fix, code, match))
		}
	}
	return ""
}

// showLine quotes a line of the file without escaping the quotes within it.
func showLine(line string) string {
	if mayHoldSecret(line) {
		return "this line"
	}
	if len(line) <= 80 {
		return fmt.Sprintf("%#q", line)
	}
	return quote(line)
}
