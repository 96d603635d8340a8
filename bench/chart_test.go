package bench

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	figuresPath = "../docs/performance.md"
	chartPath   = "../docs/performance.svg"
)

var update = flag.Bool("update", false, "draw "+chartPath+" again")

// The chart is drawn from the manual's tables, so that the two cannot differ.
func TestChartShowsTheManualsFigures(t *testing.T) {
	manual, err := os.ReadFile(figuresPath)
	if err != nil {
		t.Fatal(err)
	}
	bars := readBars(t, string(manual))
	if len(bars) == 0 {
		t.Fatalf("%s has no table of figures", figuresPath)
	}
	chart := drawChart(bars)
	if *update {
		if err := os.WriteFile(chartPath, chart, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(chartPath); err != nil || !bytes.Equal(stored, chart) {
		t.Fatalf("%s is out of date (%v); run go test ./bench -update", chartPath, err)
	}
}

// bar says how many times better than LavinMQ runnel did.
type bar struct {
	label string
	ratio float64
}

// readBars takes the rows of the tables that have a column for LavinMQ and then one for runnel.
func readBars(t *testing.T, manual string) (bars []bar) {
	t.Helper()
	column, onCard := -1, false
	for line := range strings.Lines(manual) {
		cells := strings.Split(line, "|")
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		switch {
		case strings.HasPrefix(line, "## "):
			onCard = strings.Contains(line, "SD card")
		case strings.HasPrefix(line, "|-"):
		case !strings.HasPrefix(line, "| `"):
			column = slices.Index(cells, "LavinMQ")
		case column > 0:
			lavinMQ, runnel := merit(cells[column]), merit(cells[column+1])
			if lavinMQ == 0 || runnel == 0 {
				t.Fatalf("cannot read the figures in %q", line)
			}
			label := strings.NewReplacer("`", "", `"`, "").Replace(cells[1])
			if onCard {
				label += ", on the card"
			}
			bars = append(bars, bar{label, runnel / lavinMQ})
		}
	}
	return bars
}

var figure = regexp.MustCompile(`^([0-9.]+)(|k|M| µs| ms| s| MiB| B)$`)

// merit grows as a figure gets better: a rate as it is, and the inverse of a cost. It is zero for no figure.
func merit(cell string) float64 {
	parts := figure.FindStringSubmatch(cell)
	if parts == nil {
		return 0
	}
	value, _ := strconv.ParseFloat(parts[1], 64)
	if rate, isRate := map[string]float64{"": 1, "k": 1e3, "M": 1e6}[parts[2]]; isRate {
		return value * rate
	}
	return 1 / value / map[string]float64{" µs": 1e-6, " ms": 1e-3, " s": 1, " MiB": 1, " B": 1}[parts[2]]
}

func drawChart(bars []bar) []byte {
	const (
		width, top, rowHeight = 820, 64, 19
		labelsEnd, parity     = 250, 380 // parity is where a ratio of 1 lies
		decade                = 105
		lowest, highest       = 0.1, 1000
		better, worse         = "#1f6fb5", "#c8452d"
	)
	x := func(ratio float64) float64 { return parity + decade*math.Log10(min(max(ratio, lowest), highest)) }
	bottom := top + rowHeight*len(bars)
	var svg bytes.Buffer
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`, width, bottom+10)
	put(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	put(`<text x="10" y="22" font-size="14">How many times better than LavinMQ runnel does, on a logarithmic scale.</text>`)
	for _, ratio := range []float64{lowest, 1, 10, 100, highest} {
		put(`<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%g×</text>`, x(ratio), top-4, bottom, top-10, ratio)
	}
	for i, b := range bars {
		y, colour, rounded := top+i*rowHeight, better, strconv.FormatFloat(b.ratio, 'f', 0, 64)
		if b.ratio < 1 {
			colour = worse
		}
		if b.ratio < 10 {
			rounded = strconv.FormatFloat(b.ratio, 'f', 1, 64)
		}
		from, to := min(x(b.ratio), parity), max(x(b.ratio), parity)
		put(`<text x="%d" y="%d" text-anchor="end">%s</text>`, labelsEnd, y+12, b.label)
		put(`<rect x="%.0f" y="%d" width="%.0f" height="13" fill="%s"/>`, from, y+1, max(to-from, 1), colour)
		put(`<text x="%.0f" y="%d">%s×</text>`, to+5, y+12, rounded)
	}
	put(`</svg>`)
	return svg.Bytes()
}
