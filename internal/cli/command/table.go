package command

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

const VHostHeading = "VHOST"

// A Table is rows of text in aligned columns. Any cell may hold a user's text.
type Table struct {
	headings []string
	rows     [][]string
	indent   string
}

func NewTable(headings ...string) *Table { return &Table{headings: headings} }

func (t *Table) Add(cells ...any) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = cmp.Or(Printable(fmt.Sprint(cell)), "-")
	}
	t.rows = append(t.rows, row)
}

// Write leaves out a VHOST column that says only "/". A table without rows is
// the line empty, or nothing.
func (t *Table) Write(w io.Writer, empty string) {
	if len(t.rows) == 0 {
		if empty != "" {
			fmt.Fprintln(w, t.indent+empty)
		}
		return
	}
	hidden := slices.Index(t.headings, VHostHeading)
	if hidden >= 0 && slices.ContainsFunc(t.rows, func(row []string) bool { return row[hidden] != DefaultVHost }) {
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
	_ = columns.Flush() // w is Print's buffer
}

// WriteSection puts a title above a table that has rows.
func (t *Table) WriteSection(w io.Writer, title string) {
	if len(t.rows) > 0 {
		fmt.Fprintf(w, "\n%s\n", title)
		t.indent = "  "
		t.Write(w, "")
	}
}
