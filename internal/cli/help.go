package cli

import (
	"fmt"
	"io"
)

func printOverview(w io.Writer) {
	fmt.Fprint(w, "runnel is an AMQP 0-9-1 broker with streams.\n\nUsage: runnel COMMAND [FLAGS]\n\nCommands:\n")
	for _, c := range commands {
		fmt.Fprintf(w, "  %-9s%s\n", c.name, c.summary)
	}
	fmt.Fprint(w, "\n\"runnel help COMMAND\" shows a command's flags.\n")
}

func (c command) usage() string {
	usage := "runnel " + c.name
	for _, o := range c.options {
		usage += " [" + o.usage() + "]"
	}
	return usage
}

func (c command) printHelp(w io.Writer) {
	fmt.Fprintf(w, "Usage: %s\n\n%s\n", c.usage(), c.details)
	if len(c.options) == 0 {
		return
	}
	fmt.Fprint(w, "\nFlags:\n")
	for _, o := range c.options {
		fmt.Fprintf(w, "  %-23s%s\n", o.usage(), o.summary)
	}
	fmt.Fprint(w, "\nFlags beat variables such as RUNNEL_DATA_DIR, which beat the file.\nRUNNEL_CONFIG may name the file.\n")
}
