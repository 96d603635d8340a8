// Package cli is runnel's command line, and the wiring of the packages behind it.
package cli

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"

	"runnel/internal/config"
)

// Exit statuses. check gives the last two its own meanings.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// Main runs the command that args name and returns the exit status.
func Main(args []string) int {
	p := process{stdout: os.Stdout, stderr: os.Stderr, environ: os.Environ(), notify: signal.Notify}
	return p.run(args)
}

// A process is what a command sees of the world.
type process struct {
	stdout, stderr io.Writer
	environ        []string
	notify         func(chan<- os.Signal, ...os.Signal)
}

type command struct {
	name    string
	summary string
	details string
	options []option
	run     func(p process, sources config.Sources) int
}

var commands = []command{serveCommand, checkCommand, versionCommand}

func (p process) run(args []string) int {
	if len(args) == 0 {
		printOverview(p.stderr)
		return exitUsage
	}
	name, args := args[0], args[1:]
	switch {
	case name == "--version" || name == "-version":
		name = versionCommand.name
	case name == "help" || isHelpFlag(name):
		if len(args) == 0 || args[0] == "help" || isHelpFlag(args[0]) {
			printOverview(p.stdout)
			return exitOK
		}
		name, args = args[0], []string{"--help"}
	}
	i := slices.IndexFunc(commands, func(c command) bool { return c.name == name })
	if i < 0 {
		p.complain(fmt.Errorf("unknown command %q; %s", name, commandFix(name)))
		return exitUsage
	}
	c := commands[i]
	if slices.ContainsFunc(args, isHelpFlag) {
		c.printHelp(p.stdout)
		return exitOK
	}
	sources, err := c.parseOptions(args)
	if err != nil {
		p.complain(err)
		return exitUsage
	}
	sources.Environ = p.environ
	return c.run(p, sources)
}

func isHelpFlag(arg string) bool {
	return arg == "-h" || arg == "--help" || arg == "-help"
}

func commandFix(name string) string {
	if slices.Contains([]string{"run", "start", "up"}, name) {
		name = serveCommand.name
	}
	names := []string{"help"}
	for _, c := range commands {
		names = append(names, c.name)
	}
	if near, ok := config.Nearest(name, names); ok {
		return fmt.Sprintf(`did you mean "runnel %s"?`, near)
	}
	if strings.HasPrefix(name, "-") {
		return `flags follow a command, as in "runnel serve --config FILE"`
	}
	return `"runnel help" lists the commands`
}

// complain prints an error that ends a command. It is plain text whatever the
// log format is, since the settings may be what failed.
func (p process) complain(err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(p.stderr, "runnel:", printable(line))
	}
}
