package command

import (
	"fmt"
	"slices"
	"strings"

	"runnel/internal/config"
)

// endOfFlags makes arguments of all that follows it.
const endOfFlags = "--"

// Parse reads "--name value" and "--name=value", with one dash or two, before or
// after the arguments. Package flag would stop at the first argument and take a
// following flag for a missing value, and its errors offer no fix.
func (c Command) Parse(p Process, words []string) (Call, error) {
	parsed := Call{Process: p, Given: map[string][]string{}}
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		if word == endOfFlags {
			parsed.Args = append(parsed.Args, words...)
			break
		}
		if !isFlag(word) {
			parsed.Args = append(parsed.Args, word)
			continue
		}
		flag, value, hasValue := strings.Cut(word, "=")
		o, ok := c.option(flag)
		if !ok {
			return parsed, fmt.Errorf("unknown flag %q; %s", flag, c.optionFix(flag))
		}
		isSwitch := o.Placeholder == ""
		if !isSwitch && !hasValue && len(words) > 0 && !isFlag(words[0]) {
			value, words, hasValue = words[0], words[1:], true
		}
		switch {
		case isSwitch && hasValue:
			return parsed, fmt.Errorf("%s takes no value", o.Flag())
		case !isSwitch && !hasValue, o.Name == ConfigOption.Name && value == "":
			return parsed, fmt.Errorf("%s needs a value: %s", o.Flag(), o.Usage())
		case o.Key != "":
			parsed.Sources.Flags = append(parsed.Sources.Flags, config.Flag{Name: o.Flag(), Key: o.Key, Value: value})
		}
		parsed.Given[o.Name] = append(parsed.Given[o.Name], value)
		parsed.Order = append(parsed.Order, o)
	}
	if err := c.checkCount(parsed.Args); err != nil {
		return parsed, err
	}
	// Tried alone, a bad value shows as a usage error rather than a config error.
	_, _, err := config.Load(parsed.Sources)
	parsed.Sources.File, parsed.Sources.Environ = parsed.Value(ConfigOption), p.Environ
	return parsed, err
}

// isFlag leaves "-" and negative numbers to be values.
func isFlag(word string) bool {
	return len(word) > 1 && word[0] == '-' && (word[1] < '0' || word[1] > '9')
}

func isHelpFlag(word string) bool {
	return word == "-h" || word == "--help" || word == "-help"
}

func wantsHelp(words []string) bool {
	if end := slices.Index(words, endOfFlags); end >= 0 {
		words = words[:end]
	}
	return slices.ContainsFunc(words, isHelpFlag)
}

// option finds a flag of the command, or of any of its subcommands.
func (c Command) option(flag string) (Option, bool) {
	name := strings.TrimLeft(flag, "-")
	for _, o := range c.Options {
		if o.Name == name || o.Short != "" && o.Short == name {
			return o, true
		}
	}
	for _, child := range c.Subcommands {
		if o, ok := child.option(flag); ok {
			return o, true
		}
	}
	return Option{}, false
}

func (c Command) optionFix(flag string) string {
	var names []string
	for _, o := range c.Options {
		names = append(names, o.Name)
	}
	if strings.TrimLeft(flag, "-") == "password" && slices.Contains(names, PasswordFileOption.Name) {
		return "a password is never an argument, which other users could see; use the prompt, --password-file or " + PasswordVariable
	}
	if near, ok := config.Nearest(strings.TrimLeft(flag, "-"), names); ok {
		return "did you mean --" + near + "?"
	}
	return "usage: " + c.usage()
}

// firstArgument returns the index of the first word that is neither a flag nor a flag's value, or -1.
func (c Command) firstArgument(words []string) int {
	for i := 0; i < len(words) && words[i] != endOfFlags; i++ {
		if !isFlag(words[i]) {
			return i
		}
		if o, ok := c.option(words[i]); ok && o.Placeholder != "" {
			i++
		}
	}
	return -1
}

func (c Command) fewestArguments() int {
	required, _, _ := strings.Cut(c.Arguments, "[")
	return len(strings.Fields(required))
}

// checkCount does not repeat a surplus argument, which may be a misplaced password.
func (c Command) checkCount(args []string) error {
	names := strings.Fields(c.Arguments)
	switch {
	case len(args) < c.fewestArguments():
		return fmt.Errorf("%s is missing; usage: %s", strings.TrimSuffix(names[len(args)], "..."), c.usage())
	case len(args) > len(names) && !strings.Contains(c.Arguments, "..."):
		return fmt.Errorf("too many arguments; usage: %s", c.usage())
	}
	if i := slices.Index(args, ""); i >= 0 && !c.TakesEmpty {
		return fmt.Errorf("%s is empty; usage: %s", strings.Trim(names[min(i, len(names)-1)], "[.]"), c.usage())
	}
	return nil
}
