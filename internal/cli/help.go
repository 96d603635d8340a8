package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// mostFlagsInUsage keeps the usage to one line.
const mostFlagsInUsage = 4

func printOverview(w io.Writer) {
	fmt.Fprint(w, "runnel is an AMQP 0-9-1 broker with streams.\n\nUsage: runnel COMMAND [ARGUMENTS] [FLAGS]\n")
	printCommands(w, commands)
	fmt.Fprint(w, `
"runnel help COMMAND" shows a command's arguments and flags.

Exit status: 0 done, 1 failed, 2 bad usage, 3 no broker reached, 4 not found.
`)
}

func printCommands(w io.Writer, commands []command) {
	fmt.Fprint(w, "\nCommands:\n")
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range commands {
		fmt.Fprintf(columns, "  %s\t%s\n", strings.TrimSpace(c.name+" "+c.arguments), c.summary)
	}
	_ = columns.Flush() // help that cannot be written has nowhere to say so
}

func (c command) usage() string {
	usage := strings.TrimSpace(c.path + " " + c.arguments)
	switch {
	case len(c.subcommands) > 0:
		return usage + " COMMAND [ARGUMENTS] [FLAGS]"
	case len(c.options) > mostFlagsInUsage:
		return usage + " [FLAGS]"
	}
	for _, o := range c.options {
		usage += " [" + o.usage() + "]"
	}
	return usage
}

func (c command) printHelp(w io.Writer) {
	details := c.details
	if details == "" {
		details = c.summary + "."
	}
	fmt.Fprintf(w, "Usage: %s\n\n%s\n", c.usage(), details)
	if len(c.subcommands) > 0 {
		printCommands(w, c.subcommands)
		fmt.Fprintf(w, "\n\"%s COMMAND --help\" shows a command's flags.\n", c.path)
	}
	if len(c.options) == 0 {
		return
	}
	fmt.Fprint(w, "\nFlags:\n")
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, o := range c.options {
		usage := o.usage()
		if o.short != "" {
			usage = "-" + o.short + ", " + usage
		}
		fmt.Fprintf(columns, "  %s\t%s\n", usage, o.summary)
	}
	_ = columns.Flush() // as above
}
