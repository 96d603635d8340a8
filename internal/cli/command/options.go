package command

import (
	"fmt"

	"runnel/internal/config"
)

// An Option is a flag.
type Option struct {
	Name        string // without dashes
	Short       string // one letter, or ""
	Placeholder string // "" for a switch, which takes no value
	Summary     string
	Key         string // the setting that it overrides, if any
}

// The options that several commands share.
var (
	ConfigOption  = Option{Name: "config", Placeholder: "FILE", Summary: "read settings from this TOML file (default: none)"}
	DataDirOption = Option{Name: "data-dir", Placeholder: "DIR", Key: "data_dir",
		Summary: fmt.Sprintf("the data folder (default %q)", config.Default().DataDir)}
	JSONOption = Option{Name: "json", Summary: "print JSON"}
)

func (o Option) Flag() string { return "--" + o.Name }

func (o Option) Usage() string {
	if o.Placeholder == "" {
		return o.Flag()
	}
	return o.Flag() + " " + o.Placeholder
}

// A Call is one run of a command.
type Call struct {
	Process
	Args    []string       // as many as Command.Arguments allows
	Sources config.Sources // --config, the environment, and the flags that have a Key
	Given   map[string][]string
	Order   []Option // each use of a flag, as they stood

	commands []Command // all that the program has
}

func (c Call) Has(o Option) bool { return len(c.Given[o.Name]) > 0 }

// Values returns what each use of a flag gave.
func (c Call) Values(o Option) []string { return c.Given[o.Name] }

// Value returns what the last use of a flag gave, or "".
func (c Call) Value(o Option) string { return c.ValueOr(o, "") }

func (c Call) ValueOr(o Option, fallback string) string {
	values := c.Values(o)
	if len(values) == 0 {
		return fallback
	}
	return values[len(values)-1]
}

// BadValue is the usage error for a flag whose value cannot be read.
func (c Call) BadValue(o Option, cause error) error {
	return UsageErrorf("%s: bad value %.80q: %w", o.Flag(), c.Value(o), cause)
}
