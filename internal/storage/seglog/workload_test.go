package seglog

import (
	"math/rand/v2"
	"slices"
)

// promises is what a log has told its user so far.
type promises struct {
	// Records below written were appended, and those below durable committed.
	written, durable int64
	// used is above every offset that a reader saw or a commit covered.
	used int64
	// Records below start may have been dropped; those below dropped must be.
	start, dropped int64
}

// workload uses a log at random, from one goroutine, and keeps its promises.
// The same seed gives the same file operations.
type workload struct {
	*rig
	rng *rand.Rand
	promises
	pending []Receipt
	// doubtful holds offsets that were readable when their commit failed.
	doubtful map[int64]bool
	// errors counts the calls that failed.
	errors int
	// splitWrite makes records so large that each is written in several parts.
	splitWrite bool
}

func newWorkload(r *rig, rng *rand.Rand) *workload {
	return &workload{rig: r, rng: rng, doubtful: map[int64]bool{}}
}

func workloadOptions(rng *rand.Rand) LogOptions {
	return LogOptions{
		SegmentBytes: pick[int64](rng, 1500, 4000, 12_000),
		Retention:    pick(rng, Retention{}, Retention{}, Retention{MaxRecords: 8}),
	}
}

func (w *workload) succeeded(err error) bool {
	if err != nil {
		w.errors++
	}
	return err == nil
}

func (w *workload) step() {
	w.stamp.Add(10)
	if w.Log == nil && !w.succeeded(w.tryOpen()) {
		return
	}
	switch choice := w.rng.IntN(100); {
	case choice < 55:
		w.append()
		if w.rng.IntN(2) == 0 {
			w.wait()
		}
	case choice < 70:
		w.readAll()
	case choice < 75:
		if _, err := w.Purge(); w.succeeded(err) {
			w.dropped = w.promises.written
		}
	case choice < 80:
		w.succeeded(w.Expire(w.stamp.Load() - 40))
	case choice < 84:
		if offset := w.Stats().Next + 100; w.succeeded(w.SkipTo(offset)) {
			w.used = offset
		}
	default:
		w.start = max(w.start, w.Stats().Start)
		w.succeeded(w.tryClose())
	}
	w.collect()
}

func (w *workload) append() {
	records := w.records(1+w.rng.IntN(3), pick(w.rng, 8, 8, 300, 1200))
	if w.splitWrite {
		records = w.records(1, writeBufferBytes)
	}
	receipt, err := w.Append(records)
	if !w.succeeded(err) {
		return
	}
	if receipt.First < w.used {
		w.t.Fatalf("offset %d is used again; those below %d were taken", receipt.First, w.used)
	}
	for i, record := range records[:receipt.Count] {
		w.rig.written[receipt.First+int64(i)] = record
	}
	w.promises.written = receipt.First + int64(receipt.Count)
	w.pending = append(w.pending, receipt)
}

func (w *workload) wait() {
	if n := len(w.pending); n > 0 {
		_ = w.pending[n-1].Commit.Wait() // collect looks at every result
	}
}

// collect notes the commits that have finished.
func (w *workload) collect() {
	if w.Log != nil {
		w.start = max(w.start, w.Stats().Start)
	}
	for ; len(w.pending) > 0; w.pending = w.pending[1:] {
		receipt := w.pending[0]
		done, err := receipt.Commit.Result()
		if !done {
			return
		}
		end := receipt.First + int64(receipt.Count)
		if w.succeeded(err) {
			w.durable, w.used = end, max(w.used, end)
			continue
		}
		for offset := receipt.First; offset < end; offset++ {
			if w.doubtful[offset] = true; !w.options.ReadUnsynced {
				delete(w.rig.written, offset)
			}
		}
	}
}

func (w *workload) readAll() {
	reader := w.NewReader(1, nil)
	defer reader.Close()
	for {
		entry, err := next(reader)
		if !w.succeeded(err) || entry == nil {
			return
		}
		if record, ok := w.rig.written[entry.Offset]; !ok || !sameRecord(entry.Record, record) {
			w.t.Fatalf("offset %d is not what was written", entry.Offset)
		}
		if !w.options.ReadUnsynced && entry.Offset >= w.durable {
			w.t.Fatalf("offset %d was read before its commit", entry.Offset)
		}
		w.used = max(w.used, entry.Offset+1)
	}
}

// wantKept checks an open log against promises, and returns what it holds.
func (w *workload) wantKept(r *rig, p promises) []int64 {
	r.t.Helper()
	got := r.readFrom(1)
	for _, offset := range r.offsetsFrom(p.start) {
		if _, found := slices.BinarySearch(got, offset); !found && offset < p.durable && !w.doubtful[offset] {
			r.t.Fatalf("offset %d is lost: the log holds %v, and promised %+v", offset, runsOf(got), p)
		}
	}
	if n := len(got); n > 0 && (got[0] < p.dropped || got[n-1] >= p.written) {
		r.t.Fatalf("the log holds %v, but promised %+v", runsOf(got), p)
	}
	stats := r.Stats()
	if stats.Next < p.used {
		r.t.Fatalf("the next offset is %d, but those below %d were taken", stats.Next, p.used)
	}
	wantEqual(r.t, "records", stats.Records, int64(len(got)))
	return got
}
