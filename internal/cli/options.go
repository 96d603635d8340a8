package cli

import (
	"fmt"

	"runnel/internal/config"
)

// An option is a flag.
type option struct {
	name        string // without dashes
	short       string // one letter, or ""
	placeholder string // "" for a switch, which takes no value
	summary     string
	key         string // the setting that it overrides, if any
}

// The options that several commands share.
var (
	configOption  = option{name: "config", placeholder: "FILE", summary: "read settings from this TOML file (default: none)"}
	dataDirOption = option{name: "data-dir", placeholder: "DIR", key: "data_dir",
		summary: fmt.Sprintf("the data folder (default %q)", config.Default().DataDir)}
	jsonOption = option{name: "json", summary: "print JSON"}
)

func (o option) flag() string { return "--" + o.name }

func (o option) usage() string {
	if o.placeholder == "" {
		return o.flag()
	}
	return o.flag() + " " + o.placeholder
}

// A call is one run of a command.
type call struct {
	process
	args    []string       // as many as command.arguments allows
	sources config.Sources // --config, the environment, and the flags that have a key
	given   map[string][]string
	order   []option // each use of a flag, as they stood
}

func (c call) has(o option) bool { return len(c.given[o.name]) > 0 }

// values returns what each use of a flag gave.
func (c call) values(o option) []string { return c.given[o.name] }

// value returns what the last use of a flag gave, or "".
func (c call) value(o option) string { return c.valueOr(o, "") }

func (c call) valueOr(o option, fallback string) string {
	values := c.values(o)
	if len(values) == 0 {
		return fallback
	}
	return values[len(values)-1]
}

// badValue is the usage error for a flag whose value cannot be read.
func (c call) badValue(o option, cause error) error {
	return usageErrorf("%s: bad value %.80q: %w", o.flag(), c.value(o), cause)
}
