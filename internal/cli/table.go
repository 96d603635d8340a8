package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

const vhostHeading = "VHOST"

// A table is rows of text in aligned columns. Any cell may hold a user's text.
type table struct {
	headings []string
	rows     [][]string
	indent   string
}

func newTable(headings ...string) *table { return &table{headings: headings} }

func (t *table) add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		if row[i] = printable(fmt.Sprint(cell)); row[i] == "" {
			row[i] = "-"
		}
	}
	t.rows = append(t.rows, row)
}

// write leaves out a VHOST column that says only "/". A table without rows is
// the line empty, or nothing.
func (t *table) write(w io.Writer, empty string) {
	if len(t.rows) == 0 {
		if empty != "" {
			fmt.Fprintln(w, t.indent+empty)
		}
		return
	}
	hidden := slices.Index(t.headings, vhostHeading)
	if hidden >= 0 && slices.ContainsFunc(t.rows, func(row []string) bool { return row[hidden] != defaultVHost }) {
		hidden = -1
	}
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range slices.Concat([][]string{t.headings}, t.rows) {
		if hidden >= 0 {
			row = slices.Concat(row[:hidden], row[hidden+1:])
		}
		if len(row) > 0 {
			fmt.Fprintln(columns, t.indent+strings.Join(row, "\t"))
		}
	}
	_ = columns.Flush() // w is print's buffer
}

// writeSection puts a title above a table that has rows.
func (t *table) writeSection(w io.Writer, title string) {
	if len(t.rows) > 0 {
		fmt.Fprintf(w, "\n%s\n", title)
		t.indent = "  "
		t.write(w, "")
	}
}
