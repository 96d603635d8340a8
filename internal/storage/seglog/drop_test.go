package seglog

import (
	"maps"
	"slices"
	"testing"
)

func (r *rig) extents() (runs [][2]int64) {
	r.t.Helper()
	var offsets []int64
	must(r.t, r.Extents(func(first, next int64) {
		for offset := first; offset < next; offset++ {
			offsets = append(offsets, offset)
		}
	}))
	return runsOf(offsets)
}

func TestDropIfDropsSegmentsWhereverTheyLie(t *testing.T) {
	for seed := range seedCount(40) {
		rng := seeded(seed)
		r := newRig(t, Options{}, LogOptions{SegmentBytes: 1 << 10, ReadUnsynced: true}).open()
		for range 6 {
			r.fill(10, 2, 100)
			next := r.Stats().Next
			must(t, r.DropIf(func(first, next int64) bool {
				drop := rng.IntN(2) == 0
				maps.DeleteFunc(r.written, func(offset int64, _ Record) bool { return drop && offset >= first && offset < next })
				return drop
			}))
			if rng.IntN(2) == 0 {
				r.reopen()
			}
			want := slices.Sorted(maps.Keys(r.written))
			wantOffsets(t, r.readFrom(1), want)
			if got := r.extents(); !slices.Equal(got, runsOf(want)) {
				t.Fatalf("seed %d: the extents are %v, want %v", seed, got, runsOf(want))
			}
			stats := r.Stats()
			wantEqual(t, "the next offset", stats.Next, next)
			wantEqual(t, "the count", stats.Records, int64(len(want)))
			wantEqual(t, "the indexes", len(r.files(indexSuffix)) <= stats.Segments, true)
			r.wantNoDamage()
		}
		r.stop()
	}
}

func TestSkippedLeavesOutTheGapsThatWereDropped(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 5, 10)
	must(t, r.SkipTo(1000))
	r.fill(1, 3, 10)
	_, err := r.Purge()
	must(t, err)
	r.fill(1, 1, 10)
	r.reopen()

	reader := r.NewReader(3, nil)
	defer reader.Close()
	wantOffsets(t, r.read(reader, 1), []int64{1003})
	wantEqual(t, "the skipped records", reader.Skipped(), 6)
}
