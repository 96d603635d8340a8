package bench

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"runnel/internal/storage/seglog"
)

const (
	// logWriteBytes is about what one read of a busy publisher's socket brings.
	logWriteBytes = 64 << 10
	logFillBytes  = 64 << 20
)

var logBodySizes = []int{16, 1 << 10, 64 << 10}

// benchLog is a log on the real disk, whose clock ticks once for each append.
type benchLog struct {
	*seglog.Log
	store *seglog.Store
	dir   string
	now   int64
}

func openBenchLog(b *testing.B, options seglog.LogOptions) *benchLog {
	l := &benchLog{dir: b.TempDir()}
	l.store = seglog.NewStore(seglog.Options{
		Now:    func() (int64, int64) { l.now++; return l.now, l.now },
		Labels: func(header []byte, yield func([]byte)) { yield(header) },
	})
	var err error
	l.Log, err = l.store.Open(l.dir, options)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := l.Close(); err != nil {
			b.Error(err)
		}
		l.store.Close()
	})
	return l
}

func logRecords(count, bodyBytes int) []seglog.Record {
	records := make([]seglog.Record, count)
	for i := range records {
		records[i] = seglog.Record{Key: []byte("site.north"), Header: []byte("common"), Body: make([]byte, bodyBytes)}
	}
	return records
}

func (l *benchLog) append(b *testing.B, records []seglog.Record) (commit *seglog.Commit) {
	for len(records) > 0 {
		receipt, err := l.Append(records)
		if err != nil {
			b.Fatal(err)
		}
		records, commit = records[receipt.Count:], receipt.Commit
	}
	return commit
}

func (l *benchLog) appendAndSync(b *testing.B, records []seglog.Record) {
	if err := l.append(b, records).Wait(); err != nil {
		b.Fatal(err)
	}
}

func (l *benchLog) fill(b *testing.B, totalBytes int64, bodyBytes int) {
	records := logRecords(logWriteBytes/bodyBytes, bodyBytes)
	for l.Stats().Bytes < totalBytes {
		l.append(b, records)
	}
	l.appendAndSync(b, records)
}

// nextLogEntry returns nil at the end of the log.
func nextLogEntry(b *testing.B, reader *seglog.Reader) *seglog.Entry {
	for {
		entry, err := reader.Next()
		if entry != nil || errors.Is(err, io.EOF) {
			return entry
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}

func eachLogBodySize(b *testing.B, run func(b *testing.B, bodyBytes int)) {
	for _, bodyBytes := range logBodySizes {
		b.Run(fmt.Sprintf("%dB", bodyBytes), func(b *testing.B) {
			b.ReportAllocs()
			run(b, bodyBytes)
		})
	}
}

func reportLogRate(b *testing.B, recordsPerLoop int) {
	b.ReportMetric(float64(b.N)*float64(recordsPerLoop)/b.Elapsed().Seconds(), "records/s")
}

// BenchmarkLogAppend includes rolls and retention, and the syncs that they need.
func BenchmarkLogAppend(b *testing.B) {
	eachLogBodySize(b, func(b *testing.B, bodyBytes int) {
		l := openBenchLog(b, seglog.LogOptions{Retention: seglog.Retention{MaxBytes: logFillBytes}})
		records := logRecords(logWriteBytes/bodyBytes, bodyBytes)
		b.SetBytes(logWriteBytes)
		for b.Loop() {
			l.append(b, records)
		}
		reportLogRate(b, len(records))
	})
}

func BenchmarkLogAppendAndSync(b *testing.B) {
	for _, count := range []int{1, 100} {
		b.Run(fmt.Sprintf("%dx200B", count), func(b *testing.B) {
			l := openBenchLog(b, seglog.LogOptions{Retention: seglog.Retention{MaxBytes: logFillBytes}})
			records := logRecords(count, 200)
			b.ReportAllocs()
			for b.Loop() {
				l.appendAndSync(b, records)
			}
			reportLogRate(b, count)
		})
	}
}

func BenchmarkLogReplay(b *testing.B) {
	eachLogBodySize(b, func(b *testing.B, bodyBytes int) {
		l := openBenchLog(b, seglog.LogOptions{})
		l.fill(b, logFillBytes, bodyBytes)
		reader := l.NewReader(1, nil)
		b.SetBytes(int64(bodyBytes))
		for b.Loop() {
			for nextLogEntry(b, reader) == nil {
				reader.Close()
				reader = l.NewReader(1, nil)
			}
		}
		reader.Close()
		reportLogRate(b, 1)
	})
}

// BenchmarkLogSeek finds a random place and reads the record there.
func BenchmarkLogSeek(b *testing.B) {
	l := openBenchLog(b, seglog.LogOptions{})
	l.fill(b, logFillBytes, 200)
	records := l.Stats().Records
	for _, seek := range []struct {
		name string
		find func() (int64, error)
	}{
		{"offset", func() (int64, error) { return 1 + rand.Int64N(records), nil }},
		{"last", func() (int64, error) { return l.Last(1 + rand.Int64N(records)) }},
		{"time", func() (int64, error) { return l.AtTime(rand.Int64N(l.now)) }},
	} {
		b.Run(seek.name, func(b *testing.B) {
			for b.Loop() {
				offset, err := seek.find()
				reader := l.NewReader(offset, nil)
				if err != nil || nextLogEntry(b, reader) == nil {
					b.Fatalf("nothing at offset %d: %v", offset, err)
				}
				reader.Close()
			}
		})
	}
}

// BenchmarkLogFilteredScan looks for the one match in a whole log.
func BenchmarkLogFilteredScan(b *testing.B) {
	l := openBenchLog(b, seglog.LogOptions{})
	l.fill(b, logFillBytes/2, 200)
	l.append(b, []seglog.Record{{Header: []byte("rare")}})
	l.fill(b, logFillBytes, 200)
	selection := &seglog.Selection{Labels: [][]byte{[]byte("rare")}}
	b.SetBytes(l.Stats().Bytes)
	for b.Loop() {
		reader, matches := l.NewReader(1, selection), 0
		for entry := nextLogEntry(b, reader); entry != nil; entry = nextLogEntry(b, reader) {
			if string(entry.Header) == "rare" {
				matches++
			}
		}
		reader.Close()
		if matches != 1 {
			b.Fatalf("found %d matches", matches)
		}
	}
}

// BenchmarkLogRecovery opens a log whose newest segment, which is checked in
// full, is nearly complete.
func BenchmarkLogRecovery(b *testing.B) {
	eachLogBodySize(b, func(b *testing.B, bodyBytes int) {
		l := openBenchLog(b, seglog.LogOptions{})
		l.fill(b, logFillBytes-1<<20, bodyBytes)
		for b.Loop() {
			err := l.Close()
			if err == nil {
				l.Log, err = l.store.Open(l.dir, seglog.LogOptions{})
			}
			if err != nil {
				b.Fatal(err)
			}
		}
	})
}
