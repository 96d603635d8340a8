package config

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/BurntSushi/toml"
)

// A statement is a [section] header or a key = value pair.
type statement struct {
	line   int            // where it starts, from 1
	header toml.Key       // nil for a pair
	isList bool           // the header has double brackets
	pair   map[string]any // one entry, nested if the key is dotted
}

// A syntaxError is a place where the text is not TOML.
type syntaxError struct {
	line int
	text string
}

// parseStatements reads TOML and keeps the line of each statement. The toml
// package does not tell where a key was, so once the whole text has proved
// valid, each statement is decoded alone.
func parseStatements(text string) ([]statement, *syntaxError) {
	lines := strings.Split(text, "\n")
	if err := checkSyntax(text, lines); err != nil {
		return nil, err
	}
	var statements []statement
	start := 0
	for end, last := range lines {
		if end > start && !strings.ContainsAny(last, `]}"'`) {
			continue // cannot end a value of several lines
		}
		source := strings.Join(lines[start:end+1], "\n")
		var pair map[string]any
		meta, err := toml.Decode(source, &pair)
		if err != nil {
			continue // the value goes on
		}
		source = strings.TrimSpace(source)
		if strings.HasPrefix(source, "[") {
			statements = append(statements, statement{line: start + 1, header: meta.Keys()[0], isList: strings.HasPrefix(source, "[[")})
		} else if len(pair) > 0 {
			statements = append(statements, statement{line: start + 1, pair: pair})
		}
		start = end + 1
	}
	if start < len(lines) {
		return nil, &syntaxError{start + 1, "this statement has no end"}
	}
	return statements, nil
}

func checkSyntax(text string, lines []string) *syntaxError {
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return &syntaxError{i + 1, "this is not UTF-8 text; save the file as UTF-8"}
		}
	}
	var whole map[string]any
	_, err := toml.Decode(text, &whole)
	if err == nil {
		return nil
	}
	parseErr, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return &syntaxError{1, err.Error()}
	}
	// The byte position is used because Position.Line is one too high when the fault is a line end.
	index := strings.Count(text[:min(max(parseErr.Position.Start, 0), len(text))], "\n")
	line := strings.TrimSpace(lines[index])
	if strings.Contains(parseErr.Message, "has already been defined") {
		return &syntaxError{index + 1, fmt.Sprintf("%s repeats an earlier line; keep one of them", showLine(line))}
	}
	// LastKey names the value that a line within a long string belongs to.
	if mayHoldSecret(line) || !strings.Contains(line, "=") && mayHoldSecret(parseErr.LastKey) {
		return &syntaxError{index + 1, "cannot read this line, " + secretLineFix}
	}
	fix := syntaxFix(lines[index])
	if fix == "" {
		fix = parseErr.Message
	}
	return &syntaxError{index + 1, fmt.Sprintf("cannot read %s: %s", showLine(line), fix)}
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

// syntaxFix knows the usual slips on a line that is not TOML, or returns "".
func syntaxFix(line string) string {
	code, _, _ := strings.Cut(line, "#")
	hasOddSpace := strings.ContainsAny(code, "\u00a0\u202f\u200b\u3000\ufeff")
	code = strings.TrimSpace(code)
	name, value, isPair := strings.Cut(code, "=")
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	switch {
	case hasOddSpace:
		return "it has an invisible character, such as a no-break space; type the line again"
	case strings.HasPrefix(code, ";"), strings.HasPrefix(code, "//"):
		return "a comment starts with #"
	case strings.ContainsAny(code, "“”„‘’"):
		return `use straight quotes (") in place of curly ones`
	case strings.HasPrefix(code, "["):
		return "a section is a name in brackets on a line of its own, such as [storage]"
	case !isPair:
		return "a setting is written name = value"
	case value == "":
		return "the value is missing"
	case strings.ContainsAny(value[:1], "[{"), strings.ContainsAny(name, " \t{"), name == "":
		return ""
	case strings.ContainsAny(value[len(value)-1:], ",;"):
		return "remove the " + value[len(value)-1:] + " at the end"
	case strings.ContainsAny(value[:1], `"'`):
		return quotedValueFix(value)
	}
	return bareValueFix(name, value)
}

func quotedValueFix(value string) string {
	switch {
	case strings.Count(value, value[:1]) == 1:
		return "the closing quote is missing"
	case value[0] == '"' && strings.Contains(value, `\`):
		return "put text with backslashes in single quotes"
	}
	return ""
}

func bareValueFix(name, value string) string {
	switch strings.ToLower(value) {
	case "true", "yes", "on":
		return "write " + name + " = true"
	case "false", "no", "off":
		return "write " + name + " = false"
	}
	if strings.Trim(value, "0123456789,' ") == "" {
		return "write a number with no separators or leading zeros"
	}
	return fmt.Sprintf("the value needs quotes: %s = %s", name, quote(strings.Trim(value, `"'`)))
}
