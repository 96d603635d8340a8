package command

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// mostFlagsInUsage keeps the usage to one line.
const mostFlagsInUsage = 4

func printOverview(w io.Writer, commands []Command) {
	fmt.Fprint(w, "runnel is an AMQP 0-9-1 and MQTT broker with streams.\n\nUsage: runnel COMMAND [ARGUMENTS] [FLAGS]\n")
	printCommands(w, commands)
	fmt.Fprint(w, `
"runnel help COMMAND" shows a command's arguments and flags.

Exit status: 0 done, 1 failed, 2 bad usage, 3 no broker reached, 4 not found.
`)
}

func printCommands(w io.Writer, commands []Command) {
	fmt.Fprint(w, "\nCommands:\n")
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, c := range commands {
		fmt.Fprintf(columns, "  %s\t%s\n", strings.TrimSpace(c.Name+" "+c.Arguments), c.Summary)
	}
	_ = columns.Flush() // help that cannot be written has nowhere to say so
}

func (c Command) usage() string {
	usage := strings.TrimSpace(c.path + " " + c.Arguments)
	switch {
	case len(c.Subcommands) > 0:
		return usage + " COMMAND [ARGUMENTS] [FLAGS]"
	case len(c.Options) > mostFlagsInUsage:
		return usage + " [FLAGS]"
	}
	for _, o := range c.Options {
		usage += " [" + o.Usage() + "]"
	}
	return usage
}

func (c Command) printHelp(w io.Writer) {
	details := c.Details
	if details == "" {
		details = c.Summary + "."
	}
	fmt.Fprintf(w, "Usage: %s\n\n%s\n", c.usage(), details)
	if len(c.Subcommands) > 0 {
		printCommands(w, c.Subcommands)
		fmt.Fprintf(w, "\n\"%s COMMAND --help\" shows a command's flags.\n", c.path)
	}
	if len(c.Options) == 0 {
		return
	}
	fmt.Fprint(w, "\nFlags:\n")
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, o := range c.Options {
		usage := o.Usage()
		if o.Short != "" {
			usage = "-" + o.Short + ", " + usage
		}
		fmt.Fprintf(columns, "  %s\t%s\n", usage, o.Summary)
	}
	_ = columns.Flush() // as above
}
