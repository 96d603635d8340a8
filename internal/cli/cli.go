// Package cli is runnel's command line: a table of commands, the parsing of
// their flags, and what they print.
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"

	"runnel/internal/config"
)

// commands is every command, in the order of the help.
var commands = []command{
	serveCommand,
	statusCommand,
	publishCommand,
	tailCommand,
	queuesCommand,
	streamsCommand,
	bookmarksCommand,
	connectionsCommand,
	usersCommand,
	vhostsCommand,
	uplinksCommand,
	definitionsCommand,
	configCommand,
	backupCommand,
	promoteCommand,
	checkCommand,
	benchCommand,
	installCommand,
	versionCommand,
}

// Main runs the command that args name and returns the exit status.
func Main(args []string) int {
	p := process{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, environ: os.Environ(), notify: signal.Notify}
	return p.run(args)
}

// A process is what a command sees of the world.
type process struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	environ        []string
	notify         func(chan<- os.Signal, ...os.Signal)
	root           string // goes before the paths of an installed broker; "" except in tests
}

// A command has either run or subcommands.
type command struct {
	name       string
	aliases    []string // what people try instead; it leads to a suggestion
	arguments  string   // as the usage shows them, which also sets how many there may be: "NAME [TAG]", "NAME..."
	takesEmpty bool     // an argument may be ""
	summary    string
	details    string
	options    []option
	run        func(call) error

	// The first subcommand runs when none is named, if it needs no argument.
	subcommands []command

	path string // "runnel users add"; set on the way down the table
}

func (p process) run(args []string) int {
	if len(args) == 0 {
		printOverview(p.stderr)
		return exitUsage
	}
	return p.exit(p.dispatch(args))
}

func (p process) dispatch(args []string) error {
	switch first := args[0]; {
	case first == "--version" || first == "-version":
		args = slices.Concat([]string{versionCommand.name}, args[1:])
	case first == "help" || isHelpFlag(first):
		if len(args) == 1 || args[1] == "help" || isHelpFlag(args[1]) {
			printOverview(p.stdout)
			return nil
		}
		args = slices.Concat(args[1:], []string{"--help"})
	}
	c, err := command{path: "runnel", subcommands: commands}.find(args[0])
	if err != nil {
		return err
	}
	args = args[1:]
	for len(c.subcommands) > 0 {
		i := c.firstArgument(args)
		switch {
		case i >= 0 && args[i] != "help":
			if c, err = c.find(args[i]); err != nil {
				return err
			}
			args = slices.Concat(args[:i], args[i+1:])
		case i >= 0 || wantsHelp(args):
			c.printHelp(p.stdout)
			return nil
		case c.subcommands[0].fewestArguments() == 0:
			c = c.child(0)
		default:
			return usageErrorf("%q needs one of: %s", c.path, strings.Join(c.childNames(), ", "))
		}
	}
	if wantsHelp(args) {
		c.printHelp(p.stdout)
		return nil
	}
	parsed, err := c.parse(p, args)
	if err != nil {
		return withStatus(exitUsage, err)
	}
	return parsed.explainSocket(c.run(parsed))
}

func (c command) child(i int) command {
	child := c.subcommands[i]
	child.path = c.path + " " + child.name
	return child
}

func (c command) childNames() []string {
	var names []string
	for _, child := range c.subcommands {
		names = append(names, child.name)
	}
	return names
}

func (c command) find(name string) (command, error) {
	if i := slices.Index(c.childNames(), name); i >= 0 {
		return c.child(i), nil
	}
	if strings.HasPrefix(name, "-") {
		flag, _, _ := strings.Cut(name, "=")
		return c, usageErrorf(`unknown command %q; flags follow a command, as in "runnel serve --config FILE"`, flag)
	}
	return c, usageErrorf("unknown command %q; %s", name, c.commandFix(name))
}

func (c command) commandFix(name string) string {
	near, ok := config.Nearest(name, append(c.childNames(), "help"))
	for _, child := range c.subcommands {
		if slices.Contains(child.aliases, name) {
			near, ok = child.name, true
		}
	}
	if ok {
		return fmt.Sprintf(`did you mean "%s %s"?`, c.path, near)
	}
	return fmt.Sprintf(`"runnel help%s" lists the commands`, strings.TrimPrefix(c.path, "runnel"))
}

// exit prints the error that ended a command, if any, and returns the exit status.
// It prints plain text whatever the log format is, since the settings may be what failed.
func (p process) exit(err error) int {
	if err == nil {
		return exitOK
	}
	if message := err.Error(); message != "" {
		for line := range strings.SplitSeq(message, "\n") {
			fmt.Fprintln(p.stderr, "runnel:", printable(line))
		}
	}
	if coded, ok := errors.AsType[statusError](err); ok {
		return coded.status
	}
	return exitFailure
}

// note tells the user something beside a command's output.
func (p process) note(format string, args ...any) {
	fmt.Fprintln(p.stderr, "runnel:", printable(fmt.Sprintf(format, args...)))
}

// variable returns the value of an environment variable, or "".
func (p process) variable(name string) string {
	for _, pair := range slices.Backward(p.environ) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}
