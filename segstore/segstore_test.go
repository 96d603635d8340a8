package segstore_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/segstore"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string, options segstore.Options) *segstore.Log {
	t.Helper()
	log, err := segstore.Open(dir, options)
	must(t, err)
	t.Cleanup(func() { log.Close() })
	return log
}

// fill appends a record of each size, whose bytes are its offset in a new log.
func fill(t *testing.T, log *segstore.Log, sizes ...int) {
	t.Helper()
	var records []segstore.Record
	var want []int64
	for i, size := range sizes {
		records = append(records, segstore.Record{Key: []byte("key"), Body: bytes.Repeat([]byte{byte(i + 1)}, size)})
		want = append(want, int64(i+1))
	}
	if offsets, err := log.Append(records...); err != nil || !slices.Equal(offsets, want) {
		t.Fatalf("Append gave %v and %v, want %v", offsets, err, want)
	}
}

// wantSizes reads what fill wrote.
func wantSizes(t *testing.T, log *segstore.Log, want ...int) {
	t.Helper()
	reader := log.NewReader(1)
	defer reader.Close()
	var sizes []int
	for {
		entry, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		if string(entry.Key) != "key" || bytes.Count(entry.Body, []byte{byte(entry.Offset)}) != len(entry.Body) {
			t.Fatalf("record %d has other bytes than were appended", entry.Offset)
		}
		sizes = append(sizes, len(entry.Body))
	}
	if !slices.Equal(sizes, want) {
		t.Fatalf("read bodies of %v bytes, want %v", sizes, want)
	}
}

func TestRecordsOfAnySizeOutliveARestart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "log")
	sizes := []int{0, 10, 100 << 10, 2 << 20, 10}
	log := open(t, dir, segstore.Options{})
	fill(t, log, sizes...)
	must(t, log.Close())

	log = open(t, dir, segstore.Options{OnDamage: func(err error) { t.Error(err) }})
	wantSizes(t, log, sizes...)
	if stats := log.Stats(); stats.Start != 1 || stats.Next != 6 || stats.Records != 5 || stats.Bytes < 2<<20 {
		t.Errorf("got %+v", stats)
	}
}

func TestAppendStopsAtARecordThatIsTooLarge(t *testing.T) {
	log := open(t, t.TempDir(), segstore.Options{})
	small := segstore.Record{Key: []byte("key"), Body: []byte{1}}
	offsets, err := log.Append(small, segstore.Record{Header: make([]byte, 192<<10+1)}, small)
	if !errors.Is(err, segstore.ErrTooLarge) || !slices.Equal(offsets, []int64{1}) {
		t.Errorf("got %v and %v", offsets, err)
	}
	wantSizes(t, log, 1)
}

func TestOldSegmentsGo(t *testing.T) {
	log := open(t, t.TempDir(), segstore.Options{SegmentBytes: 1000, MaxRecords: 3})
	fill(t, log, 601, 602, 603, 604, 605)
	wantSizes(t, log, 603, 604, 605)
	must(t, log.DropBefore(4))
	wantSizes(t, log, 604, 605)
}

func TestOffsetAtFindsARecordByItsTime(t *testing.T) {
	log := open(t, t.TempDir(), segstore.Options{})
	fill(t, log, 1)
	reader := log.NewReader(1)
	defer reader.Close()
	entry, err := reader.Next()
	must(t, err)
	if age := time.Since(entry.Time); age.Abs() > time.Hour {
		t.Errorf("a new record is %v old", age)
	}
	for later, want := range map[time.Duration]int64{0: 1, time.Millisecond: 2} {
		if got, err := log.OffsetAt(entry.Time.Add(later)); err != nil || got != want {
			t.Errorf("%v after the record: got %d and %v, want %d", later, got, err, want)
		}
	}
}

func TestDamageIsReportedAndPassedOver(t *testing.T) {
	dir := t.TempDir()
	log := open(t, dir, segstore.Options{SegmentBytes: 1000})
	fill(t, log, 601, 602, 603)
	must(t, log.Close())
	path := filepath.Join(dir, "00000000000000000002.seg")
	data, err := os.ReadFile(path)
	must(t, err)
	data[300] ^= 1
	must(t, os.WriteFile(path, data, 0o600))

	var report string
	log = open(t, dir, segstore.Options{OnDamage: func(err error) { report += err.Error() }})
	wantSizes(t, log, 601, 603)
	if !strings.Contains(report, path) || !strings.Contains(report, "offsets 2 to 2 are lost") {
		t.Errorf("the report is %q", report)
	}
}

func TestAFolderIsOpenOnlyOnce(t *testing.T) {
	dir := t.TempDir()
	if _, err := segstore.Open(dir, segstore.Options{SegmentBytes: -1}); err == nil {
		t.Fatal("a negative segment size was accepted")
	}
	open(t, dir, segstore.Options{})
	if _, err := segstore.Open(dir, segstore.Options{}); err == nil {
		t.Error("the folder was opened twice")
	}
}

func TestWaitEndsWithItsContextOrTheLog(t *testing.T) {
	log := open(t, t.TempDir(), segstore.Options{})
	reader := log.NewReader(1)
	defer reader.Close()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := reader.Wait(cancelled); !errors.Is(err, context.Canceled) {
		t.Errorf("Wait gave %v", err)
	}
	must(t, log.Close())
	must(t, reader.Wait(t.Context()))
	_, nextErr := reader.Next()
	_, appendErr := log.Append(segstore.Record{})
	for _, err := range []error{nextErr, appendErr, log.Close()} {
		if !errors.Is(err, segstore.ErrClosed) {
			t.Errorf("a closed log gave %v", err)
		}
	}
}
