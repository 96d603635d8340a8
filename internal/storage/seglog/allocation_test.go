//go:build !race

// The race detector makes pools drop what they are given.

package seglog

import (
	"testing"
	"time"
)

func TestNoAllocationPerRecord(t *testing.T) {
	const runs, perRun = 50, 2000
	store := NewStore(Options{SyncInterval: time.Hour, ReadUnsynced: true, Labels: func(header []byte, yield func([]byte)) { yield(header) }})
	defer store.Close()
	log, err := store.Open(t.TempDir(), LogOptions{})
	must(t, err)
	defer log.Close()
	records := make([]Record, perRun)
	for i := range records {
		records[i] = Record{Key: noise[:8], Header: noise[i:][:4], Body: noise[:16]}
	}
	allocations := testing.AllocsPerRun(runs, func() {
		receipt, err := log.Append(records)
		must(t, err)
		wantEqual(t, "count", receipt.Count, perRun)
	})
	if allocations > 1 {
		t.Errorf("appending a block of %d records allocates %v times", perRun, allocations)
	}

	reader := log.NewReader(1, nil)
	defer reader.Close()
	allocations = testing.AllocsPerRun(runs, func() {
		for range perRun {
			entry, err := next(reader)
			must(t, err)
			wantEqual(t, "body bytes", entry.BodyBytes, 16)
		}
	})
	if allocations > 2 {
		t.Errorf("reading a block of %d records allocates %v times", perRun, allocations)
	}
}
