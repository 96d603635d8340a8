package cli

import (
	"fmt"
	"slices"
	"strings"

	"runnel/internal/config"
)

// An option is a flag that takes a value.
type option struct {
	name        string // without dashes
	placeholder string
	summary     string
	key         string // the setting that it overrides; "" for --config
}

var (
	configOption  = option{"config", "FILE", "read settings from this TOML file (default: none)", ""}
	dataDirOption = option{"data-dir", "DIR",
		fmt.Sprintf("the data folder (default %q)", config.Default().DataDir), "data_dir"}
	amqpAddrOption = option{"amqp-addr", "HOST:PORT",
		fmt.Sprintf("where clients connect (default %q)", config.Default().AMQP.Addr), "amqp.addr"}
	httpAddrOption = option{"http-addr", "HOST:PORT",
		fmt.Sprintf(`where HTTP is served; "" turns it off (default %q)`, config.Default().HTTP.Addr), "http.addr"}
)

func (o option) flag() string { return "--" + o.name }

func (o option) usage() string { return o.flag() + " " + o.placeholder }

// parseOptions reads "--name value" and "--name=value", with one dash or two.
// Package flag would take a following flag for a missing value, and its errors
// offer no fix.
func (c command) parseOptions(args []string) (config.Sources, error) {
	var sources config.Sources
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		if !strings.HasPrefix(arg, "-") {
			return sources, fmt.Errorf("unexpected argument %q; usage: %s", arg, c.usage())
		}
		flag, value, hasValue := strings.Cut(arg, "=")
		name := strings.TrimLeft(flag, "-")
		i := slices.IndexFunc(c.options, func(o option) bool { return o.name == name })
		if i < 0 {
			return sources, fmt.Errorf("unknown flag %q; %s", flag, c.optionFix(name))
		}
		o := c.options[i]
		if !hasValue && len(args) > 0 && !strings.HasPrefix(args[0], "-") {
			value, args, hasValue = args[0], args[1:], true
		}
		switch {
		case !hasValue, o == configOption && value == "":
			return sources, fmt.Errorf("%s needs a value: %s", o.flag(), o.usage())
		case o == configOption:
			sources.File = value
		default:
			sources.Flags = append(sources.Flags, config.Flag{Name: o.flag(), Key: o.key, Value: value})
		}
	}
	// Tried alone, a bad value shows as a usage error rather than a config error.
	_, _, err := config.Load(config.Sources{Flags: sources.Flags})
	return sources, err
}

func (c command) optionFix(name string) string {
	var names []string
	for _, o := range c.options {
		names = append(names, o.name)
	}
	if near, ok := config.Nearest(name, names); ok {
		return "did you mean --" + near + "?"
	}
	return "usage: " + c.usage()
}
