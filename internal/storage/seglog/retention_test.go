package seglog

import (
	"testing"
	"time"
)

func TestSizeLimitsKeepAtMostOneSegmentMore(t *testing.T) {
	for _, limit := range []Retention{{MaxRecords: 1}, {MaxRecords: 40}, {MaxBytes: 1}, {MaxBytes: 5000}} {
		r := openRig(t, Options{}, LogOptions{SegmentBytes: 1000, Retention: limit})
		rng := seeded(1)
		for range 100 {
			r.add(r.records(1+rng.IntN(4), rng.IntN(150))...)
			stats, oldest := r.Stats(), r.segments[0]
			if stats.Start > 1 && (stats.Records < limit.MaxRecords || stats.Bytes < limit.MaxBytes) {
				t.Fatalf("%+v keeps too little: %+v", limit, stats)
			}
			if stats.Records-oldest.count >= limit.MaxRecords && stats.Bytes-oldest.size >= limit.MaxBytes {
				t.Fatalf("%+v keeps too much: %+v", limit, stats)
			}
			wantEqual(t, "segment files", len(r.files(segmentSuffix)), stats.Segments)
		}
		r.reopen()
		r.wantAll()
	}
}

func TestSetRetentionAppliesAtOnce(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 1})
	r.fill(5, 1, 10)
	must(t, r.SetRetention(Retention{MaxRecords: 2, MaxBytes: 1 << 20}))
	wantOffsets(t, r.readFrom(1), []int64{4, 5})
}

func TestExpireGoesByStampsAlone(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{Retention: Retention{SegmentSpan: 100 * time.Millisecond}})
	for _, stamp := range []int64{1000, 1099, 1100, 1150, 1200} {
		r.stamp.Store(stamp)
		r.wall.Add(-1e9)
		r.fill(1, 1, 10)
	}
	r.reopen()
	wantEqual(t, "segments", r.Stats().Segments, 3)
	wantEqual(t, "stamp", r.Stats().Stamp, 1200)

	r.wantNoChange(func() { must(t, r.Expire(1098)) })
	must(t, r.Expire(1149))
	wantOffsets(t, r.readFrom(1), []int64{3, 4, 5})
	must(t, r.Expire(1200))
	wantEqual(t, "stats", r.Stats(), Stats{Start: 6, Next: 6})
	r.wantNoChange(func() { must(t, r.Expire(5000)) })
	r.reopen()
	wantEqual(t, "next offset", r.put(r.records(1, 10)...).First, 6)
	r.wantNoDamage()
}

func TestPurgeDropsAllAndOffsetsContinue(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 200})
	r.fill(4, 1, 50)
	unsynced := r.add(r.records(1, 50)...).Commit
	purged, err := r.Purge()
	must(t, err)
	must(t, unsynced.Wait())
	wantEqual(t, "purged", purged, 5)
	wantEqual(t, "bytes of the store", r.store.Bytes(), 0)
	wantEqual(t, "indexes", len(r.files(indexSuffix)), 0)
	r.fill(1, 1, 10)
	wantOffsets(t, r.readFrom(1), []int64{6})
}

func TestKeptRecordsOutlastTheLimits(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 1200, Retention: Retention{MaxRecords: 1}})
	r.Keep(3)
	r.fill(6, 1, 1000)
	must(t, r.Expire(r.stamp.Load()))
	wantOffsets(t, r.readFrom(1), []int64{3, 4, 5, 6})
	wantEqual(t, "records from 5", r.CountFrom(5), 2)
	r.Keep(0)
	r.fill(1, 1, 1000)
	wantOffsets(t, r.readFrom(1), []int64{7})
}
