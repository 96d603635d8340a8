package config

import (
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

func referenceFile(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("../../config.toml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// withExample turns the commented-out [[streams.defaults]] and [[forward]] blocks on.
func withExample(text string) string {
	block := regexp.MustCompile(`(?m)^# \[\[.*\]\]\n(#.*\n)*`)
	return block.ReplaceAllStringFunc(text, func(lines string) string {
		return regexp.MustCompile(`(?m)^# ?`).ReplaceAllString(lines, "")
	})
}

func TestReferenceFileHoldsTheDefaults(t *testing.T) {
	// Starting from zero shows that the file sets every field by itself.
	l := loader{origins: map[string]string{}}
	l.readTOML("config.toml", referenceFile(t))
	if len(l.mistakes)+len(l.warnings) > 0 {
		t.Fatal(l.mistakes, l.warnings)
	}
	l.fitMemory(0)
	if !reflect.DeepEqual(l.cfg, Default()) {
		t.Errorf("config.toml gives\n%+v\nwant\n%+v", l.cfg, Default())
	}
}

func TestReferenceFileStatesEveryKeyAndRange(t *testing.T) {
	text := withExample(referenceFile(t))
	l := loader{origins: map[string]string{}}
	l.readTOML("f", text)
	lines := strings.Split(text, "\n")
	for _, s := range allSettings() {
		line, err := strconv.Atoi(strings.TrimPrefix(l.origins[s.key], "f:"))
		if err != nil {
			t.Fatalf("config.toml does not set %s: %v", s.key, l.mistakes)
		}
		if got, want := lines[line-2], "# Accepts "+s.accepts+"."; got != want {
			t.Errorf("the line above %s is %q, want %q", s.key, got, want)
		}
	}
}

func TestReferenceFileExample(t *testing.T) {
	got := mustLoad(t, withExample(referenceFile(t))).Streams.Defaults
	want := []StreamDefaults{{Pattern: "sensors.*", MaxAge: 7 * 24 * time.Hour, MaxLength: 1e6, MaxLengthBytes: 500e6, RetainFor: []string{"archiver"}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEveryFieldHasASetting(t *testing.T) {
	var countFields func(reflect.Type) int
	countFields = func(typ reflect.Type) (n int) {
		switch typ.Kind() {
		case reflect.Slice:
			return countFields(typ.Elem())
		case reflect.Struct:
			for f := range typ.Fields() {
				n += countFields(f.Type)
			}
			return n
		}
		return 1
	}
	const sharing = 1 // forward.keys goes into Filter
	if fields, settings := countFields(reflect.TypeFor[Config]()), len(allSettings()); fields+sharing != settings {
		t.Errorf("Config has %d fields and %d settings", fields, settings)
	}
}

func TestDefaultsForTakesTheFirstMatch(t *testing.T) {
	streams := Streams{Defaults: []StreamDefaults{
		{Pattern: "sensors.audit"},
		{Pattern: "sensors.*", MaxLength: 1},
		{Pattern: "s*", MaxLength: 2, MaxAge: time.Hour},
	}}
	for name, want := range map[string]StreamDefaults{
		"sensors.audit": streams.Defaults[0],
		"sensors.a/b.c": streams.Defaults[1],
		"sensors":       streams.Defaults[2],
		"logs":          {},
	} {
		if got := streams.DefaultsFor(name); !reflect.DeepEqual(got, want) {
			t.Errorf("DefaultsFor(%q) = %+v, want %+v", name, got, want)
		}
	}
}

func TestMatchGlob(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"*", "", true},
		{"*", "a/b.c", true},
		{"a", "A", false},
		{"a", "ab", false},
		{"b", "ab", false},
		{"a?c", "a/c", true},
		{"a?c", "aéc", true},
		{"a?c", "ac", false},
		{"*.raw", "x.raw.raw", true},
		{"a*b*c", "abbcbc", true},
		{"a*b*c", "abbcb", false},
		{"a**", "a", true},
		{"*x", "*ax", true},
		{`[a]\`, `[a]\`, true},
		{"[a]", "a", false},
		{strings.Repeat("*a", 50) + "b", strings.Repeat("a", 255), false},
	} {
		if got := matchGlob(c.pattern, c.name); got != c.want {
			t.Errorf("matchGlob(%q, %q) = %v", c.pattern, c.name, got)
		}
	}
}

func TestNearest(t *testing.T) {
	commands := []string{"serve", "check", "version", "help"}
	for word, want := range map[string]string{
		"server": "serve", "SERVE": "serve", "sevre": "serve", "chek": "check", "hlep": "help",
		"vers": "version", "": "", "e": "", "publish": "",
	} {
		if got, ok := Nearest(word, commands); ok != (want != "") || ok && got != want {
			t.Errorf("Nearest(%q) = %q, %v; want %q", word, got, ok, want)
		}
	}
}
