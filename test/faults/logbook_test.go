package faults

import (
	"context"
	"log/slog"
	"slices"
	"sync"
)

// logbook is a slog.Handler that keeps what a broker logs.
type logbook struct {
	attrs []slog.Attr
	pages *logPages
}

type logPages struct {
	mu    sync.Mutex
	lines []logLine
}

// logLine maps "msg" and each attribute to its text.
type logLine map[string]string

func newLogbook() *logbook { return &logbook{pages: new(logPages)} }

func (l *logbook) Enabled(context.Context, slog.Level) bool { return true }
func (l *logbook) WithGroup(string) slog.Handler            { return l }

func (l *logbook) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &logbook{attrs: slices.Concat(l.attrs, attrs), pages: l.pages}
}

func (l *logbook) Handle(_ context.Context, record slog.Record) error {
	line := logLine{"msg": record.Message}
	record = record.Clone()
	record.AddAttrs(l.attrs...)
	for attr := range record.Attrs {
		line[attr.Key] = attr.Value.String()
	}
	l.pages.mu.Lock()
	defer l.pages.mu.Unlock()
	l.pages.lines = append(l.pages.lines, line)
	return nil
}

func (l *logbook) saying(message string) []logLine {
	l.pages.mu.Lock()
	defer l.pages.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.pages.lines), func(line logLine) bool { return line["msg"] != message })
}

const (
	damageMessage = "damage found"
	tornMessage   = "recovered from an unclean stop"
)

func (l *logbook) damage() []logLine     { return l.saying(damageMessage) }
func (l *logbook) tornWrites() []logLine { return l.saying(tornMessage) }
