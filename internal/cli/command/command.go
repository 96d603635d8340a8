// Package command is the frame of the command line: flags, help, exit statuses,
// tables, JSON and the terminal. It knows no particular command.
package command

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"runnel/internal/config"
)

// A Process is what a command sees of the world.
type Process struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Environ        []string
	Notify         func(chan<- os.Signal, ...os.Signal)
	Version        string
	Root           string // goes before the paths of an installed broker; "" except in tests
}

// A Command has either Run or Subcommands.
type Command struct {
	Name       string
	Aliases    []string // what people try instead; it leads to a suggestion
	Arguments  string   // as the usage shows them, which also sets how many there may be: "NAME [TAG]", "NAME..."
	TakesEmpty bool     // an argument may be ""
	Summary    string
	Details    string
	Options    []Option
	Run        func(Call) error

	// The first subcommand runs when none is named, if it needs no argument.
	Subcommands []Command

	path string // "runnel users add"; set on the way down the table
}

// Run runs the command that args name, and returns the exit status.
func (p Process) Run(commands []Command, args []string) int {
	if len(args) == 0 {
		printOverview(p.Stderr, commands)
		return ExitUsage
	}
	return p.exit(p.dispatch(commands, args))
}

func (p Process) dispatch(commands []Command, args []string) error {
	first := args[0]
	switch {
	case first == "--version" || first == "-version":
		args = slices.Concat([]string{"version"}, args[1:])
	case first == "help" || isHelpFlag(first):
		if len(args) == 1 || args[1] == "help" || isHelpFlag(args[1]) {
			printOverview(p.Stdout, commands)
			return nil
		}
		args = slices.Concat(args[1:], []string{"--help"})
	}
	c, err := Command{path: "runnel", Subcommands: commands}.find(args[0])
	if err != nil {
		return err
	}
	args = args[1:]
	for len(c.Subcommands) > 0 {
		i := c.firstArgument(args)
		switch {
		case i >= 0 && args[i] != "help":
			if c, err = c.find(args[i]); err != nil {
				return err
			}
			args = slices.Concat(args[:i], args[i+1:])
		case i >= 0 || wantsHelp(args):
			c.printHelp(p.Stdout)
			return nil
		case c.Subcommands[0].fewestArguments() == 0:
			c = c.child(0)
		default:
			return UsageErrorf("%q needs one of: %s", c.path, strings.Join(c.childNames(), ", "))
		}
	}
	if wantsHelp(args) {
		c.printHelp(p.Stdout)
		return nil
	}
	parsed, err := c.Parse(p, args)
	if err != nil {
		return WithStatus(ExitUsage, err)
	}
	parsed.commands = commands
	return c.Run(parsed)
}

func (c Command) child(i int) Command {
	child := c.Subcommands[i]
	child.path = c.path + " " + child.Name
	return child
}

func (c Command) childNames() []string {
	var names []string
	for _, child := range c.Subcommands {
		names = append(names, child.Name)
	}
	return names
}

func (c Command) find(name string) (Command, error) {
	if i := slices.Index(c.childNames(), name); i >= 0 {
		return c.child(i), nil
	}
	if strings.HasPrefix(name, "-") {
		flag, _, _ := strings.Cut(name, "=")
		return c, UsageErrorf(`unknown command %q; flags follow a command, as in "runnel serve --config FILE"`, flag)
	}
	return c, UsageErrorf("unknown command %q; %s", name, c.commandFix(name))
}

func (c Command) commandFix(name string) string {
	near, ok := config.Nearest(name, append(c.childNames(), "help"))
	for _, child := range c.Subcommands {
		if slices.Contains(child.Aliases, name) {
			near, ok = child.Name, true
		}
	}
	if ok {
		return fmt.Sprintf(`did you mean "%s %s"?`, c.path, near)
	}
	return fmt.Sprintf(`"runnel help%s" lists the commands`, strings.TrimPrefix(c.path, "runnel"))
}

// exit prints the error that ended a command, if any, and returns the exit status.
// It prints plain text whatever the log format is, since the settings may be what failed.
func (p Process) exit(err error) int {
	if err == nil {
		return ExitOK
	}
	if message := err.Error(); message != "" {
		for line := range strings.SplitSeq(message, "\n") {
			fmt.Fprintln(p.Stderr, "runnel:", Printable(line))
		}
	}
	return ExitStatus(err)
}

// Note tells the user something beside a command's output.
func (p Process) Note(format string, args ...any) {
	fmt.Fprintln(p.Stderr, "runnel:", Printable(fmt.Sprintf(format, args...)))
}

// Variable returns the value of an environment variable, or "".
func (p Process) Variable(name string) string { return config.Variable(p.Environ, name) }
