package load

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// WriteTable writes the medians with a column per broker, each after the first
// with its ratio to the first, and then why any figures are missing.
func (r Report) WriteTable(w io.Writer) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	heading := []string{"workload", fmt.Sprintf("median of %d", r.Rounds)}
	for i, name := range r.Brokers {
		if heading = append(heading, name); i > 0 {
			heading = append(heading, "ratio")
		}
	}
	fmt.Fprintln(table, strings.Join(heading, "\t"))
	var notes []string
	for _, comparison := range r.Comparisons {
		for _, row := range comparison.rows() {
			fmt.Fprintln(table, strings.Join(row, "\t"))
		}
		for _, o := range comparison.Outcomes {
			if o.Status != Measured {
				notes = append(notes, fmt.Sprintf("%s on %s: %s\n", comparison.Workload, o.Broker, o.Reason))
			}
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}

	var out strings.Builder
	for line := range strings.Lines(text.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	if len(notes) > 0 {
		out.WriteString("\n" + strings.Join(notes, ""))
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// rows returns a row for each figure that any broker has, and at least one.
func (c Comparison) rows() [][]string {
	var figures []Figure
	for _, o := range c.Outcomes {
		for _, f := range o.Figures {
			if !slices.ContainsFunc(figures, func(listed Figure) bool { return listed.Name == f.Name }) {
				figures = append(figures, f)
			}
		}
	}
	if len(figures) == 0 {
		return [][]string{c.row(true, "", "")}
	}
	var rows [][]string
	for i, f := range figures {
		rows = append(rows, c.row(i == 0, f.Name, f.Name+", "+f.Unit))
	}
	return rows
}

func (c Comparison) row(first bool, figure, label string) []string {
	row := []string{"", label}
	if first {
		row[0] = c.Workload
	}
	for i, o := range c.Outcomes {
		var value, ratio string
		if f := o.figure(figure); f != nil {
			value = formatFigure(f.Median)
			if f.Ratio != 0 {
				ratio = formatFigure(f.Ratio) + "×"
			}
		} else if first {
			value = string(o.Status)
		}
		if row = append(row, value); i > 0 {
			row = append(row, ratio)
		}
	}
	return row
}

// formatFigure gives about three digits, which is more than a rerun reproduces.
func formatFigure(value float64) string {
	suffix := ""
	switch {
	case value == 0:
		return "0"
	case value >= 999_500:
		value, suffix = value/1e6, "M"
	case value >= 10_000:
		value, suffix = value/1e3, "k"
	}
	decimals := 0
	for limit := 100.0; value < limit && decimals < 4; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64) + suffix
}
