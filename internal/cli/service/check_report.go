package service

import (
	"fmt"
	"io"

	"runnel/internal/broker"
	"runnel/internal/cli/command"
	"runnel/internal/units"
)

const adviceOnDamage = `What to do next:
  1. Copy the folder if you may want the damaged bytes. This check changed nothing.
  2. Start the broker as usual. It keeps what is intact, never delivers a damaged
     message, and logs what it has to skip. A queue folder that no definition names
     is moved to damaged/, from where it can be restored (docs/durability.md).
  3. Damage that keeps appearing points to a failing disk or card: replace it.
`

func printReport(w io.Writer, dir string, report broker.CheckReport) {
	fmt.Fprintf(w, "Data folder %q\n", dir)
	printFindings(w, "damage", report.Problems)
	var messages, bytes int64
	streams := 0
	for _, s := range report.Queues {
		verdict := "ok"
		if len(s.Problems) > 0 {
			verdict = "DAMAGED"
		}
		contents := fmt.Sprintf("%s, %s, %s in %s", verdict, command.Count(s.Messages, "message"), units.FormatBytes(s.Bytes), command.Count(s.Segments, "segment"))
		if s.Stream {
			streams++
			fmt.Fprintf(w, "Stream %s: %s, %s\n", command.QuoteQueue(s.VHost, s.Name), contents, command.Count(s.Bookmarks, "bookmark"))
		} else {
			fmt.Fprintf(w, "Queue %s: %s\n", command.QuoteQueue(s.VHost, s.Name), contents)
		}
		printFindings(w, "damage", s.Problems)
		printFindings(w, "note", s.Notes)
		messages += s.Messages
		bytes += s.Bytes
	}
	totals := command.Count(streams, "stream")
	queues := len(report.Queues) - streams
	if queues > 0 {
		totals += ", " + command.Count(queues, "queue")
	}
	totals += fmt.Sprintf(", %s, %s", command.Count(messages, "message"), units.FormatBytes(bytes))
	problems := countProblems(report)
	if problems > 0 {
		fmt.Fprintf(w, "\nFound %s in %s.\n\n%s", command.Count(problems, "problem"), totals, adviceOnDamage)
		return
	}
	fmt.Fprintf(w, "\nThe folder is sound: %s. There is nothing to do.\n", totals)
}

func printFindings(w io.Writer, label string, findings []string) {
	for _, finding := range findings {
		fmt.Fprintf(w, "  %s: %s\n", label, command.Printable(finding))
	}
}

func countProblems(report broker.CheckReport) int {
	problems := len(report.Problems)
	for _, s := range report.Queues {
		problems += len(s.Problems)
	}
	return problems
}
