package bench

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"runnel/internal/bench/load"
	"runnel/internal/cli/command"
	"runnel/internal/units"
)

// WriteWorkloads lists workloads.
func WriteWorkloads(w io.Writer, workloads []load.Workload) {
	t := command.NewTable("WORKLOAD", "COUNT", "NEEDS", "DESCRIPTION")
	for _, workload := range workloads {
		t.Add(workload.Name, formatCount(workload.Count), workload.Needs, workload.Description)
	}
	t.Write(w, "")
}

// WriteTable writes the box, the medians, and why any are missing.
func WriteTable(w io.Writer, report load.Report, dir string) {
	line := func(label, format string, args ...any) {
		fmt.Fprintf(w, "%-9s %s\n", label, command.Printable(fmt.Sprintf(format, args...)))
	}
	if b := report.Box; b != nil {
		if b.InMemory {
			dir += " (in memory, so syncs mean nothing)"
		}
		line("Box", "%s, %s/%s, %s", cmp.Or(b.Processor, "unknown processor"), b.OS, b.Arch, command.Count(b.Cores, "core"))
		line("Disk", "%s: %s/s, and %s for a sync", dir, units.FormatBytes(int64(b.DiskBytesPerSecond)), formatQuantity(b.SyncMicroseconds, "us"))
		line("Loopback", "%s/s, and %s for a round trip", units.FormatBytes(int64(b.LoopbackBytesPerSecond)), formatQuantity(b.RoundTripMicroseconds, "us"))
	}
	for _, b := range report.Brokers {
		line("Broker", "%s: %s, %s", b.Name, cmp.Or(b.Product, "unnamed"), cmp.Or(b.URL, "storage.sync = "+strconv.Quote(b.Sync)))
	}
	fmt.Fprintln(w)
	if len(report.Brokers) == 1 {
		soloTable(report).Write(w, "")
	} else {
		sideBySideTable(report).Write(w, "")
	}
	writeMissing(w, report)
}

// soloTable has a row for each workload.
func soloTable(report load.Report) *command.Table {
	t := command.NewTable("WORKLOAD", "COUNT", "RESULT", "SHARE", "OF THE LIMIT", "ALSO")
	for _, comparison := range report.Comparisons {
		o := comparison.Outcomes[0]
		if o.Status == load.Skipped {
			continue
		} else if o.Status != load.Measured {
			t.Add(comparison.Workload, "", o.Status, "", "", "")
			continue
		}
		main := o.Figures[0]
		var share, limit, also string
		if main.Limit != nil {
			limit = formatQuantity(main.Limit.Value, main.Unit)
			if main.IsRate() {
				limit = formatFigure(main.Limit.Value)
			}
			share, limit = formatShare(main.Limit), limit+", "+main.Limit.Name
		}
		if i := slices.IndexFunc(o.Figures[1:], func(f load.Figure) bool { return f.Name != "time" }); i >= 0 {
			f := o.Figures[1+i]
			also = formatQuantity(f.Median, f.Unit) + " " + figureLabel(f)
		}
		t.Add(comparison.Workload, formatCount(comparison.Count), formatQuantity(main.Median, main.Unit), share, limit, also)
	}
	return t
}

// sideBySideTable has a row for each figure, and a column for each broker.
func sideBySideTable(report load.Report) *command.Table {
	headings := []string{"WORKLOAD", "FIGURE"}
	for _, b := range report.Brokers {
		headings = append(headings, b.Name)
	}
	t := command.NewTable(headings...)
	for _, comparison := range report.Comparisons {
		var figures []load.Figure
		for _, o := range comparison.Outcomes {
			for _, f := range o.Figures {
				if !slices.ContainsFunc(figures, func(listed load.Figure) bool { return listed.Name == f.Name }) {
					figures = append(figures, f)
				}
			}
		}
		for i, f := range figures {
			addFigure(t, comparison, f, i == 0)
		}
	}
	return t
}

// addFigure adds a figure's row, and below it one for each limit that it has.
func addFigure(t *command.Table, comparison load.Comparison, figure load.Figure, isMain bool) {
	const blank = " " // The table would put a dash in an empty cell.
	rows := [][]any{{blank, figureLabel(figure) + ", " + formatUnit(figure.Unit)}}
	if isMain {
		rows[0][0] = comparison.Workload
	}
	for i, o := range comparison.Outcomes {
		f, cell := o.Figure(figure.Name), ""
		switch {
		case f == nil && isMain:
			cell = string(o.Status)
		case f != nil && i > 0 && f.Ratio != 0:
			cell = fmt.Sprintf("%-6s %s×", formatFigure(f.Median), formatFigure(f.Ratio))
		case f != nil:
			cell = formatFigure(f.Median)
		}
		rows[0] = append(rows[0], cell)
		if f == nil || f.Limit == nil {
			continue
		}
		label := "share of " + f.Limit.Name
		at := slices.IndexFunc(rows, func(row []any) bool { return row[1] == label })
		if at < 0 {
			at = len(rows)
			rows = append(rows, append([]any{blank, label}, slices.Repeat([]any{""}, len(comparison.Outcomes))...))
		}
		rows[at][2+i] = formatShare(f.Limit)
	}
	for _, row := range rows {
		t.Add(row...)
	}
}

// writeMissing names together the workloads that a broker lacks for one reason.
func writeMissing(w io.Writer, report load.Report) {
	var reasons []string
	workloads := map[string][]string{}
	for _, comparison := range report.Comparisons {
		for _, o := range comparison.Outcomes {
			if o.Status == load.Measured {
				continue
			}
			reason := fmt.Sprintf("%s on %s: %s", o.Status, o.Broker, strings.TrimPrefix(o.Reason, string(o.Status)+": "))
			if workloads[reason] == nil {
				reasons = append(reasons, reason)
			}
			workloads[reason] = append(workloads[reason], comparison.Workload)
		}
	}
	if reasons != nil {
		fmt.Fprintln(w)
	}
	for _, reason := range reasons {
		fmt.Fprintln(w, command.Printable(strings.Join(workloads[reason], ", ")+" "+reason))
	}
}

func figureLabel(f load.Figure) string {
	return strings.NewReplacer("latency_", "", "peak_anonymous_memory", "anonymous", "anonymous_memory", "anonymous",
		"broker_writes", "by broker", "cpu", "CPU", "_", " ").Replace(f.Name)
}

func formatUnit(unit string) string { return strings.Replace(unit, "us", "µs", 1) }

func formatQuantity(value float64, unit string) string {
	if unit == "us" && value >= 10_000 {
		value, unit = value/1000, "ms"
	}
	return formatFigure(value) + " " + formatUnit(unit)
}

func formatShare(limit *load.Limit) string {
	if limit.Share < 0.01 {
		return "<1%"
	}
	return fmt.Sprintf("%.0f%%", 100*limit.Share)
}

// formatCount leaves out zeros that say nothing: "4M", "1.25M", "20".
func formatCount(n int) string {
	text := formatFigure(float64(n))
	number := strings.TrimRight(text, "kM")
	if !strings.Contains(number, ".") {
		return text
	}
	return strings.TrimSuffix(strings.TrimRight(number, "0"), ".") + text[len(number):]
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
