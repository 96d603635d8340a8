package metrics

import (
	"bufio"
	"strconv"
	"time"
	"unicode/utf8"

	"runnel/internal/front/admin/convert"
)

// exposition writes Prometheus's text format. The writer keeps the first error for its Flush.
type exposition struct {
	*bufio.Writer
	// name is that of the family being written.
	name string
}

// labels is the text between a sample's braces.
type labels string

// with adds a label. A value must be UTF-8, and two names must never become one
// series, so a byte that is not text is written as U+FFFD and two hex digits,
// and so are the bytes of a real U+FFFD.
func (l labels) with(name, value string) labels {
	const hex = "0123456789ABCDEF"
	text := append(make([]byte, 0, 128), l...)
	if l != "" {
		text = append(text, ',')
	}
	text = append(append(text, name...), `="`...)
	for value != "" {
		r, size := utf8.DecodeRuneInString(value)
		switch {
		case r == '"' || r == '\\':
			text = append(text, '\\', value[0])
		case r == '\n':
			text = append(text, `\n`...)
		case r == utf8.RuneError || r < ' ':
			for i := range size {
				text = append(utf8.AppendRune(text, utf8.RuneError), hex[value[i]>>4], hex[value[i]&15])
			}
		default:
			text = append(text, value[:size]...)
		}
		value = value[size:]
	}
	return labels(append(text, '"'))
}

func labelled(name, value string) labels { return labels("").with(name, value) }

// The types of a family.
const (
	kindCounter   = "counter"
	kindGauge     = "gauge"
	kindHistogram = "histogram"
)

// family begins a metric, all of whose samples must follow.
func (e *exposition) family(name, kind, help string) {
	e.name = name
	_, _ = e.WriteString("# HELP " + name + " " + help + "\n# TYPE " + name + " " + kind + "\n")
}

// sample writes whole numbers with all their digits, up to the 2⁵³ that Prometheus can hold.
func (e *exposition) sample(l labels, value float64) { e.part("", l, value) }

// part writes a sample whose name has a suffix, as a histogram's do.
func (e *exposition) part(suffix string, l labels, value float64) {
	line := append(append(e.AvailableBuffer(), e.name...), suffix...)
	if l != "" {
		line = append(append(append(line, '{'), l...), '}')
	}
	line = strconv.AppendFloat(append(line, ' '), value, 'f', -1, 64)
	_, _ = e.Write(append(line, '\n'))
}

func (e *exposition) counter(name, help string, value int64) {
	e.family(name, kindCounter, help)
	e.sample("", float64(value))
}

func (e *exposition) gauge(name, help string, value int64) {
	e.family(name, kindGauge, help)
	e.sample("", float64(value))
}

// seriesTable is a list of things, each of which has a sample in the same families.
type seriesTable[T any] struct {
	*exposition
	prefix string
	rows   []T
	labels []labels
}

func newSeriesTable[T any](e *exposition, prefix string, rows []T, labelsOf func(*T) labels) seriesTable[T] {
	return seriesTable[T]{e, prefix, rows, convert.Map(rows, labelsOf)}
}

func (t seriesTable[T]) column(name, kind, help string, write func(labels, *T)) {
	if len(t.rows) > 0 {
		t.family(t.prefix+name, kind, help)
	}
	for i := range t.rows {
		write(t.labels[i], &t.rows[i])
	}
}

func (t seriesTable[T]) counters(name, help string, value func(*T) int64) {
	t.column(name, kindCounter, help, func(l labels, row *T) { t.sample(l, float64(value(row))) })
}

func (t seriesTable[T]) gauges(name, help string, value func(*T) int64) {
	t.column(name, kindGauge, help, func(l labels, row *T) { t.sample(l, float64(value(row))) })
}

// times gives 0 for a zero time, so that a rule about how long ago it was also catches "never".
func (t seriesTable[T]) times(name, help string, value func(*T) time.Time) {
	t.column(name, kindGauge, help, func(l labels, row *T) { t.sample(l, float64(max(value(row).UnixMilli(), 0))/1000) })
}

// states gives each row one sample, with its state as a label.
func (t seriesTable[T]) states(name, help string, state func(*T) string) {
	t.column(name, kindGauge, help, func(l labels, row *T) { t.sample(l.with("state", state(row)), 1) })
}

func oneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}
