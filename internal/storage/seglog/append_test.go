package seglog

import (
	"fmt"
	"testing"

	"runnel/internal/storage/vfs"
)

func TestBodiesOfEverySizeComeBack(t *testing.T) {
	t.Parallel()
	sizes := []int{0, 1, 15, 16, 3 << 20}
	for _, edge := range []int{pageBytes, batchTargetBytes, headBytes, writeBufferBytes} {
		for _, short := range []int{-1, 0, 10, 19, 20, 21, 22, 23, 24, 31, 32, 80} {
			sizes = append(sizes, edge-short)
		}
	}
	r := openRig(t, Options{}, LogOptions{})
	for _, size := range sizes {
		r.put(r.records(1, size)...)
	}
	r.wantAll()
	r.reopen()
	r.wantAll()
	must(t, r.Verify(nil))
	r.wantNoDamage()
}

func TestOneAppendOfMixedSizes(t *testing.T) {
	t.Parallel()
	r := openRig(t, Options{}, LogOptions{})
	var records []Record
	for _, size := range []int{0, 70 << 10, 5, 300 << 10, 0, 1 << 20, 9, 63 << 10, 2 << 10, 0} {
		records = append(records, r.records(1, size)...)
	}
	records[3].Header = noise[:MaxFieldBytes]
	records[5].Exchange = noise[:MaxFieldBytes]
	r.put(records...)
	r.wantAll()
}

func TestMoreRecordsThanABatchCanCount(t *testing.T) {
	t.Parallel()
	r := openRig(t, Options{}, LogOptions{})
	receipt, err := r.Append(make([]Record, maxAppendRecords+10))
	must(t, err)
	must(t, receipt.Commit.Wait())
	wantEqual(t, "count", receipt.Count, maxAppendRecords)
	r.reopen()
	r.written[maxAppendRecords] = Record{}
	wantOffsets(t, r.readFrom(maxAppendRecords), []int64{maxAppendRecords})
}

func TestOnTheRealFileSystem(t *testing.T) {
	t.Parallel()
	store, dir := NewStore(Options{FS: vfs.OS{}}), t.TempDir()+"/queues/1"
	defer store.Close()
	r := newRig(t, Options{}, LogOptions{})
	for range 2 {
		var err error
		r.Log, err = store.Open(dir, LogOptions{SegmentBytes: 1 << 20, OnDamage: func(d Damage) { t.Error(d) }})
		must(t, err)
		r.fill(3, 100, 16)
		r.fill(1, 1, 2<<20)
		r.fill(1, 1, 0)
		r.wantAll()
		must(t, r.Verify(nil))
		must(t, r.Close())
	}
}

func TestRecordThatIsTooLargeIsRefusedInItsTurn(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	records := r.records(3, 10)
	records[1].Exchange, records[1].Header = []byte("t"), noise[:MaxFieldBytes]
	receipt, err := r.tryAppend(records)
	must(t, err)
	wantEqual(t, "count", receipt.Count, 1)
	_, err = r.Append(records[1:])
	wantError(t, err, ErrTooLarge)
	wantEqual(t, "next offset", r.put(records[2]).First, 2)
	r.wantAll()
}

func TestSegmentsKeepToTheirSize(t *testing.T) {
	for _, limit := range []int{1, 100, 1000, 5000, 100_000} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			r := openRig(t, Options{}, LogOptions{SegmentBytes: int64(limit)})
			for _, size := range []int{0, 30, limit / 7, limit / 2, limit + 1, 3} {
				r.fill(2, 3, size)
			}
			r.wantAll()
			var total int64
			for _, seg := range r.segments {
				if size := len(r.contents(seg.path())); size > limit && seg.count > 1 {
					t.Errorf("%s has %d records in %d bytes", seg.path(), seg.count, size)
				}
				total += seg.size
			}
			wantEqual(t, "bytes of the log", r.Stats().Bytes, total)
			wantEqual(t, "bytes of the store", r.store.Bytes(), total)
			wantEqual(t, "indexes", len(r.files(indexSuffix)), r.Stats().Segments-1)
		})
	}
}

func TestSegmentSizeIsChecked(t *testing.T) {
	for _, size := range []int64{-1, maxSegmentBytes + 1} {
		if err := newRig(t, Options{}, LogOptions{SegmentBytes: size}).tryOpen(); err == nil {
			t.Errorf("a segment size of %d was accepted", size)
		}
	}
}

func TestSmallRecordsStaySmall(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	records := r.records(100, 16)
	for i := range records {
		records[i].Key, records[i].Header = []byte("sensors.north"), []byte("persistent")
	}
	for range 20 {
		r.add(records...)
	}
	must(t, r.tryClose())
	if size := len(r.contents(r.files(segmentSuffix)[0])); size > 20*len(r.written) {
		t.Errorf("%d records of 16 bytes take %d bytes", len(r.written), size)
	}
}

func TestSkipTo(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	must(t, r.SkipTo(10))
	wantEqual(t, "first offset", r.put(r.records(2, 8)...).First, 10)
	r.wantNoChange(func() { must(t, r.SkipTo(12)) })
	r.add(r.records(1, 8)...)
	must(t, r.SkipTo(5_000_000))
	if err := r.SkipTo(maxOffset + 1); err == nil {
		t.Error("an offset beyond the limit was accepted")
	}

	after := r.powerCut(seeded(1)).open()
	defer after.stop()
	wantEqual(t, "offset after the gap", after.put(after.records(1, 8)...).First, 5_000_000)
	after.wantAll()
	after.wantNoDamage()
}

func TestOffsetsRunOutWithoutWrapping(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	must(t, r.SkipTo(maxOffset))
	if _, err := r.Append(r.records(1, 8)); err == nil {
		t.Error("a record was accepted beyond the last offset")
	}
}

func TestClosedLogRefusesEverything(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	commit := r.add(r.records(1, 8)...).Commit
	must(t, r.Close())
	must(t, commit.Wait())

	_, appendErr := r.Append(r.records(1, 8))
	_, purgeErr := r.Purge()
	_, readErr := r.NewReader(1, nil).Next()
	for _, err := range []error{
		appendErr, purgeErr, readErr, r.Close(), r.SkipTo(9), r.Expire(9), r.SetRetention(Retention{}), r.Verify(nil),
	} {
		wantError(t, err, ErrClosed)
	}
	wantEqual(t, "bytes of the store", r.store.Bytes(), 0)
	wantEqual(t, "open files", r.disk.OpenFiles(), 0)
}
