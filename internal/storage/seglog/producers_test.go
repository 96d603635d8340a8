package seglog

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// send appends a record for each number, and returns the numbers that were new.
func (r *rig) send(producer string, sequences ...int64) (stored []int64, last Receipt) {
	r.t.Helper()
	for len(sequences) > 0 {
		var err error
		last, err = r.trySend(Producer{ID: []byte(producer), Sequences: sequences})
		must(r.t, err)
		if !last.Repeat {
			stored = append(stored, sequences[:last.Count]...)
		}
		sequences = sequences[last.Count:]
	}
	return stored, last
}

func (r *rig) trySend(producer Producer) (Receipt, error) {
	records := make([]Record, len(producer.Sequences))
	for i, sequence := range producer.Sequences {
		records[i] = Record{Key: producer.ID, Body: fmt.Appendf(nil, "%0200d", sequence)}
	}
	return r.AppendFrom(producer, records)
}

func (r *rig) wantStored(producer string, sent, want []int64) {
	r.t.Helper()
	if stored, _ := r.send(producer, sent...); !slices.Equal(stored, want) {
		r.t.Fatalf("of %v from %s, %v were stored; want %v", sent, producer, stored, want)
	}
}

// sequences returns the numbers in the log's records.
func (r *rig) sequences() (numbers []int64) {
	r.t.Helper()
	reader := r.NewReader(1, nil)
	defer reader.Close()
	for {
		entry, err := next(reader)
		if must(r.t, err); entry == nil {
			return numbers
		}
		var number int64
		for _, digit := range entry.Body {
			number = 10*number + int64(digit-'0')
		}
		numbers = append(numbers, number)
	}
}

func upTo(n int64) (numbers []int64) {
	for i := range n {
		numbers = append(numbers, i+1)
	}
	return numbers
}

func TestRepeatsAreNotStored(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.wantStored("a", []int64{0, 0, 1, 5, 5, 3, 6}, []int64{0, 1, 5, 6})
	r.wantStored("b", []int64{2}, []int64{2})
	_, original := r.send("a", 7)
	_, repeat := r.send("a", 7)
	wantEqual(t, "a repeat", repeat, Receipt{Count: 1, Repeat: true, Commit: original.Commit})
	must(t, repeat.Commit.Wait())
	wantOffsets(t, r.sequences(), []int64{0, 1, 5, 6, 2, 7})

	_, err := r.trySend(Producer{Sequences: []int64{-1}})
	wantEqual(t, "a negative number is refused", err != nil, true)
}

func TestProducersOutliveTheirRecords(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 2000, Retention: Retention{MaxRecords: 5}})
	r.send("quiet", 9)
	r.send("busy", upTo(1000)...)
	_, err := r.Purge()
	must(t, err)
	for _, after := range []*rig{r.killed(), r.powerCut(seeded(1))} {
		after.open()
		after.wantStored("quiet", []int64{9, 10}, []int64{10})
		_, repeat := after.send("busy", 1000)
		must(t, repeat.Commit.Wait())
		wantEqual(t, "repeat", repeat.Repeat, true)
		after.stop()
	}
}

func TestProducersAreFoundWithoutTheManifest(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 2000})
	r.send("quiet", 9)
	r.send("busy", upTo(50)...)
	must(t, r.tryClose())
	must(t, r.disk.Remove(logDir+"/"+manifestName))
	r.open()
	r.wantStored("quiet", []int64{9, 10}, []int64{10})
	r.wantStored("busy", []int64{50, 51}, []int64{51})
}

func TestTheProducerThatWroteLongestAgoIsForgotten(t *testing.T) {
	r := openRig(t, Options{MaxProducers: 2}, LogOptions{})
	r.send("a", 1)
	r.send("b", 1)
	r.send("a", 2)
	r.send("c", 1)
	r.reopen()
	r.wantStored("a", []int64{2}, nil)
	r.wantStored("c", []int64{1}, nil)
	r.wantStored("b", []int64{1}, []int64{1})
}

func TestAResendAfterAFailedSyncIsNoRepeat(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	_, first := r.send("a", 1)
	must(t, first.Commit.Wait())
	_, lost := r.send("a", 2, 3)
	r.send("new", 1)
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			r.disk.SetHook(nil)
			return syscall.EIO
		}
		return nil
	})
	wantError(t, lost.Commit.Wait(), syscall.EIO)
	_, err := r.trySend(Producer{ID: []byte("a"), Sequences: []int64{4}, After: lost.Commit})
	wantError(t, err, ErrOutOfOrder)
	r.wantStored("a", upTo(4), []int64{2, 3, 4})
	r.wantStored("new", []int64{1}, []int64{1})
}

func TestResendingAllAfterAnyCrashLeavesEachRecordOnce(t *testing.T) {
	inBothModes(t, func(t *testing.T, options Options) {
		for seed := range seedCount(3) {
			rng, all := seeded(seed), upTo(40)
			r := openRig(t, options, LogOptions{SegmentBytes: 2500})
			cuts, kills := vfstest.Crashes(r.disk, rng, func() {
				for some := range slices.Chunk(all, 1+rng.IntN(4)) {
					if _, receipt := r.send("a", some...); rng.IntN(3) == 0 {
						must(t, receipt.Commit.Wait())
					}
					must(t, r.SkipTo(r.Stats().Next+int64(rng.IntN(8)/7)))
				}
			})
			for i, disk := range append(cuts, kills...) {
				after := r.on(disk)
				if i < len(cuts) {
					after.options.BootID = "another"
				}
				after.open().send("a", all...)
				after.reopen()
				wantOffsets(t, after.sequences(), all)
				after.stop()
			}
		}
	})
}
