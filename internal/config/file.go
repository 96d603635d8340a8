package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/BurntSushi/toml"

	"runnel/internal/order"
	"runnel/internal/textfile"
	"runnel/internal/units"
)

const maxFileBytes = 256 * units.KiB

// readText returns a file as UTF-8 with LF line ends. Its errors leave out the path.
func readText(path string) (string, error) {
	data, err := textfile.Read(path, maxFileBytes)
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(textfile.UTF8(data))), err
}

// readFile applies a config file. namedBy says where the path came from, if that is not plain.
func (l *loader) readFile(path, namedBy string) {
	text, err := readText(path)
	if err != nil {
		l.mistakes = append(l.mistakes, fmt.Errorf("cannot read the config file %q%s: %w", path, namedBy, err))
		return
	}
	l.readTOML(path, text)
}

// readTOML applies one header or key at a time, since the toml package does not
// tell on which line a key was. A statement ends at the first line where it decodes.
func (l *loader) readTOML(path, text string) {
	if line, err := checkSyntax(text); err != nil {
		l.refuse(fmt.Sprintf("%s:%d", path, line), "%w", err)
		return
	}
	r := fileReader{loader: l}
	section, sectionOK := "", true
	lines, start := strings.Split(text, "\n"), 0
	for end, last := range lines {
		if end > start && !strings.ContainsAny(last, `]}"'`) {
			continue // cannot end a value of several lines
		}
		statement := strings.TrimSpace(strings.Join(lines[start:end+1], "\n"))
		var table map[string]any
		meta, err := toml.Decode(statement, &table)
		if err != nil {
			continue // the value goes on
		}
		r.origin, start = fmt.Sprintf("%s:%d", path, start+1), end+1
		if strings.HasPrefix(statement, "[") {
			section = meta.Keys()[0].String()
			sectionOK = r.openSection(section, strings.HasPrefix(statement, "[["))
		} else if sectionOK && len(table) > 0 { // the keys of a refused section would only repeat the complaint
			r.readTable(section, table)
		}
	}
	if start < len(lines) {
		l.refuse(fmt.Sprintf("%s:%d", path, start+1), "this statement has no end")
	}
	if len(l.mistakes) == 0 {
		r.checkPatterns()
	}
}

// A fileReader applies one file's statements in order.
type fileReader struct {
	*loader
	origin       string   // FILE:LINE of the current statement
	entryOrigins []string // where each of cfg.Streams.Defaults starts
}

func (r *fileReader) openSection(section string, isList bool) bool {
	switch {
	case !slices.Contains(sectionNames(), section):
		r.refuse(r.origin, "unknown section [%s]; %s", section, sectionFix(section))
		return false
	case isList != isListSection(section):
		r.refuse(r.origin, "write this section as %s", sectionHeader(section))
		return false
	case section == forwardKey:
		r.cfg.Forward = append(r.cfg.Forward, DefaultForward())
		r.forwardOrigins = append(r.forwardOrigins, r.origin)
	case section == defaultsKey:
		r.cfg.Streams.Defaults = append(r.cfg.Streams.Defaults, StreamDefaults{})
		r.entryOrigins = append(r.entryOrigins, r.origin)
	}
	return true
}

func (r *fileReader) readTable(section string, table map[string]any) {
	settings := r.cfg.settings()
	switch section {
	case defaultsKey:
		settings = r.cfg.Streams.Defaults[len(r.cfg.Streams.Defaults)-1].settings()
	case forwardKey:
		settings = r.cfg.Forward[len(r.cfg.Forward)-1].settings()
	}
	for _, name := range order.Keys(table) {
		key, value := joinKey(section, toml.Key{name}.String()), table[name]
		if s, ok := findSetting(settings, key); ok {
			r.setValue(s, value)
		} else if slices.Contains(sectionNames(), key) {
			r.readInlineSection(key, value)
		} else {
			r.refuse(r.origin, "unknown key %s; %s", fullKey(key, value), keyFix(fullKey(key, value), section))
		}
	}
}

// fullKey follows a dotted key, which is decoded as nested tables, to its end.
func fullKey(key string, value any) string {
	if table, ok := value.(map[string]any); ok && len(table) == 1 {
		for name, inner := range table {
			return fullKey(joinKey(key, toml.Key{name}.String()), inner)
		}
	}
	return key
}

// readInlineSection reads a section that is written as a dotted key or in braces.
func (r *fileReader) readInlineSection(section string, value any) {
	tables, isList := value.([]any)
	if !isList {
		tables = []any{value}
	}
	for _, item := range tables {
		table, ok := item.(map[string]any)
		if !ok {
			r.refuse(r.origin, "%s is a section, not a setting; write %s and put its keys below", section, sectionHeader(section))
			return
		}
		if !r.openSection(section, isList) {
			return
		}
		r.readTable(section, table)
	}
}

func (r *fileReader) setValue(s setting, value any) {
	shown, err := readValue(s.field, value)
	if err != nil {
		if s.secret {
			shown = notShown
		}
		r.refuse(r.origin, "%s cannot be %s: %w", s.key, shown, err)
	}
	r.origins[s.key] = r.origin
}

// readValue hands a decoded TOML value to a field, and also returns it as an error should show it.
func readValue(f field, value any) (shown string, err error) {
	switch value := value.(type) {
	case string:
		return quote(value), f.read(value)
	case int64, bool:
		shown = fmt.Sprint(value)
		if f.freeText {
			return shown, f.refusal("put it in quotes")
		}
		return shown, f.read(shown)
	case float64:
		// Even a whole one is refused: 10.000 may mean ten thousand.
		return "the decimal number " + strconv.FormatFloat(value, 'g', -1, 64), f.refusal("")
	case []any:
		return "this list", f.readNested(value)
	case map[string]any:
		return "this table", f.readNested(value)
	}
	return "a date or a time of day", f.refusal("")
}

func (r *fileReader) checkPatterns() {
	for i, d := range r.cfg.Streams.Defaults {
		if d.Pattern == "" {
			r.refuse(r.entryOrigins[i], `this %s has no pattern; add pattern = "*" for every stream`, sectionHeader(defaultsKey))
		} else if looksLikeRegexp(d.Pattern) {
			r.warnings = append(r.warnings, fmt.Sprintf(
				"%s: the pattern %s looks like a regular expression, but only * and ? are special",
				r.entryOrigins[i], quote(d.Pattern)))
		}
	}
}

// looksLikeRegexp spots a pattern copied from another broker's policy, which
// would match nothing and so let a stream grow without limit.
func looksLikeRegexp(pattern string) bool {
	return pattern == ".*" || strings.HasPrefix(pattern, "^") || strings.HasSuffix(pattern, "$") || strings.Contains(pattern, `\.`)
}
