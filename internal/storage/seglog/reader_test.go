package seglog

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"testing"
)

func TestReaderResumesWithinABatch(t *testing.T) {
	for _, cacheBytes := range []int64{0, 1} {
		r := openRig(t, Options{CacheBytes: cacheBytes}, LogOptions{})
		records := r.records(20, 50)
		for i := range records {
			records[i].Exchange, records[i].Key = []byte("same"), fmt.Append(nil, i/3)
		}
		r.put(records...)
		reader := r.NewReader(2, nil)
		for offset := int64(2); offset <= 20; offset++ {
			wantOffsets(t, r.read(reader, 1), []int64{offset})
			reader.Release()
		}
		wantOffsets(t, r.read(reader, 1), nil)
	}
}

func TestReaderEntersABlockThatGrewSinceItWasCached(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 2, 10)
	r.wantAll()
	r.fill(1, 2, 10)
	wantOffsets(t, r.readFrom(4), []int64{4})
}

func TestRepeatMarksUnchangedFields(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	a, b := Record{Key: []byte("a")}, Record{Key: []byte("b")}
	r.put(a, a, b, b, b, b)
	reader := r.NewReader(1, nil)
	defer reader.Close()
	for i, want := range []bool{false, true, false, true, false, true} {
		if i == 4 {
			reader.Release()
		}
		entry, err := next(reader)
		must(t, err)
		wantEqual(t, fmt.Sprint("Repeat of entry ", i), entry.Repeat, want)
	}
}

func TestReaderPastTheEndWaitsForItsOffset(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	reader := r.NewReader(4, nil)
	defer reader.Close()
	r.fill(1, 2, 10)
	wantOffsets(t, r.read(reader, everything), nil)
	r.fill(1, 3, 10)
	wantOffsets(t, r.read(reader, everything), []int64{4, 5})
}

func TestOvertakenReaderCountsWhatItMissed(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 1, Retention: Retention{MaxRecords: 2}})
	reader := r.NewReader(1, nil)
	defer reader.Close()
	r.fill(7, 1, 10)
	wantOffsets(t, r.read(reader, everything), []int64{6, 7})
	wantEqual(t, "skipped", reader.Skipped(), 5)
	wantEqual(t, "skipped since", reader.Skipped(), 0)
}

func TestOpenBodyOutlivesItsSegment(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 1, 1<<20)
	reader := r.NewReader(1, nil)
	entry, err := reader.Next()
	must(t, err)
	wantEqual(t, "body bytes in memory", len(entry.Body), 0)
	body, err := reader.OpenBody()
	must(t, err)
	reader.Close()
	_, err = r.Purge()
	must(t, err)
	must(t, r.tryClose())

	got, err := io.ReadAll(io.NewSectionReader(body.File, body.Position, body.Size))
	must(t, err)
	if !bytes.Equal(got, r.written[1].Body) {
		t.Error("the body has changed")
	}
	body.Close()
	wantEqual(t, "open files", r.disk.OpenFiles(), 0)
}

func TestBodyDroppedBeforeItIsOpenedIsSkipped(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 1, 1<<20)
	reader := r.NewReader(1, nil)
	defer reader.Close()
	_, err := reader.Next()
	must(t, err)
	_, err = r.Purge()
	must(t, err)
	r.fill(1, 1, 10)

	_, err = reader.OpenBody()
	wantError(t, err, ErrRecordGone)
	wantOffsets(t, r.read(reader, everything), []int64{2})
	wantEqual(t, "skipped", reader.Skipped(), 1)
	r.wantNoDamage()
}

func TestSeeksInAnEmptyLog(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	last, err := r.Last(5)
	must(t, err)
	atTime, err := r.AtTime(0)
	must(t, err)
	wantOffsets(t, []int64{last, atTime, r.NewestSegment()}, []int64{1, 1, 1})
}

func TestSeeksAcrossGaps(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 3, 10)
	must(t, r.SkipTo(100))
	r.fill(1, 2, 10)
	must(t, r.SkipTo(200))
	wantEqual(t, "newest segment", r.NewestSegment(), 100)
	wantOffsets(t, r.readFrom(50), []int64{100, 101})
	for n, want := range []int64{200, 101, 100, 3, 2, 1, 1} {
		got, err := r.Last(int64(n))
		must(t, err)
		wantEqual(t, fmt.Sprint("Last ", n), got, want)
	}
	_, err := r.Purge()
	must(t, err)
	wantEqual(t, "newest segment of none", r.NewestSegment(), 200)
}

func TestAtTimeWithAClockThatSteps(t *testing.T) {
	for _, segmentBytes := range []int64{0, 1} {
		r := openRig(t, Options{}, LogOptions{SegmentBytes: segmentBytes})
		for _, wall := range []int64{5000, 6000, 10, 20, 9000, 7000} {
			r.wall.Store(wall)
			r.fill(1, 1, 10)
		}
		r.reopen()
		for millis, want := range map[int64]int64{-1: 1, 15: 1, 5000: 1, 5001: 2, 6001: 5, 9000: 5, 9001: 7} {
			got, err := r.AtTime(millis)
			must(t, err)
			wantEqual(t, fmt.Sprint("AtTime ", millis), got, want)
		}
	}
}

func TestSelectionNeverHidesAMatch(t *testing.T) {
	t.Parallel()
	for seed := range seedCount(3) {
		rng := seeded(seed)
		r := openRig(t, Options{}, LogOptions{SegmentBytes: 300 << 10})
		wanted := fmt.Append(nil, rng.IntN(40))
		selection := &Selection{Labels: [][]byte{[]byte("absent"), wanted}, Unlabelled: seed%2 == 0}
		// One reader follows the blocks as they grow; the others meet them complete.
		follower, followed := r.NewReader(1, selection), []int64(nil)
		for range 100 {
			records := r.records(3, 3000)
			for i := range records {
				if rng.IntN(40) > 0 {
					records[i].Header = fmt.Appendf(nil, "%d,%d", rng.IntN(40), rng.IntN(40))
				}
			}
			r.put(records...)
			followed = append(followed, r.read(follower, everything)...)
			follower.Release()
		}
		r.reopen()
		stored := r.read(r.NewReader(1, selection), everything)
		must(t, r.disk.Remove(r.files(indexSuffix)[0]))
		r.reopen()
		rebuilt := r.read(r.NewReader(1, selection), everything)

		for offset, record := range r.written {
			matches := selection.Unlabelled && len(record.Header) == 0
			commaLabels(record.Header, func(label []byte) { matches = matches || bytes.Equal(label, wanted) })
			for _, got := range [][]int64{followed, stored, rebuilt} {
				if matches && !slices.Contains(got, offset) {
					t.Fatalf("seed %d: offset %d is hidden", seed, offset)
				}
			}
		}
	}
}

func TestSelectionSkipsReads(t *testing.T) {
	t.Parallel()
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 512 << 10})
	records := r.records(2000, 1000)
	for i := range records {
		records[i].Header = []byte("common")
	}
	records[700].Header = []byte("rare")
	r.put(records...)
	r.reopen()

	before := r.disk.Counts().ReadBytes
	reader := r.NewReader(1, &Selection{Labels: [][]byte{[]byte("rare")}})
	defer reader.Close()
	if got := r.read(reader, everything); !slices.Contains(got, 701) {
		t.Fatalf("got %v", runsOf(got))
	}
	wantEqual(t, "offset after the scan", reader.Offset(), 2001)
	if read := r.disk.Counts().ReadBytes - before; read > batchTargetBytes+10<<10 {
		t.Errorf("read %d bytes for one block", read)
	}
}

func TestHeldBodiesOutliveTheReaderAndTheCache(t *testing.T) {
	r := openRig(t, Options{CacheBytes: 1}, LogOptions{})
	r.fill(8, 1, 40<<10)
	reader := r.NewReader(1, nil)
	var bodies [][]byte
	for range 8 {
		entry, err := next(reader)
		must(t, err)
		bodies = append(bodies, entry.Body)
		t.Cleanup(reader.Hold().Release)
	}
	reader.Close()
	r.wantAll()
	for i, body := range bodies {
		wantEqual(t, "the body is intact", bytes.Equal(body, r.written[int64(i+1)].Body), true)
	}
}

func TestOneLogCanReadUnsynced(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{ReadUnsynced: true})
	r.stamp.Store(77)
	receipt := r.add(r.records(1, 10)...)
	reader := r.NewReader(1, nil)
	defer reader.Close()
	entry, err := next(reader)
	must(t, err)
	done, _ := receipt.Commit.Result()
	wantEqual(t, "synced", done, false)
	wantEqual(t, "the stamp", entry.Stamp, 77)
}
