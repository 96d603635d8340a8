package manage

import (
	"slices"
	"strings"

	"runnel/internal/broker/settings"
	"runnel/internal/cli/command"
	"runnel/internal/config"
)

// checkArgumentName refuses a misspelling of an argument, and warns of any other that is unknown.
// The broker would keep either without a word, as AMQP asks.
func checkArgumentName(c command.Call, name string) error {
	known := settings.ArgumentNames()
	if slices.Contains(known, name) {
		return nil
	}
	for _, meant := range known {
		if bareName(meant) == bareName(name) {
			return command.UsageErrorf("%s: there is no argument %q; did you mean %s?", argumentOption.Flag(), name, meant)
		}
	}
	hint := ""
	if nearest, ok := config.Nearest(name, known); ok {
		hint = "; the nearest is " + nearest
	}
	c.Note("the argument %q is unknown, and has no effect%s", name, hint)
	return nil
}

func bareName(argument string) string {
	return strings.TrimPrefix(strings.NewReplacer("-", "", "_", "").Replace(strings.ToLower(argument)), "x")
}
