package seglog

import (
	"fmt"
	"math"
	"path"
	"slices"
	"sync"
	"syscall"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/vfstest"
)

// trickle writes sensor readings, each in a batch of its own.
func (r *rig) trickle(count int) {
	r.t.Helper()
	rng := seeded(r.made)
	var last Receipt
	for range count {
		r.made++
		r.wall.Add(1000 + rng.Int64N(5))
		r.stamp.Store(r.wall.Load())
		last = r.add(Record{
			Key: []byte("readings"), Header: fmt.Appendf(nil, "hall-%d", r.made/500),
			Body: fmt.Appendf(nil, `{"sensor":"press-%02d","time":%d,"temperature":%.2f,"humidity":%.1f,"status":"ok"}`,
				r.made%12, r.wall.Load(), 20+rng.Float64()*3, 40+rng.Float64()*5),
		})
	}
	must(r.t, last.Commit.Wait())
}

func (r *rig) compressAll() {
	r.t.Helper()
	for {
		tried, err := r.Compress(math.MaxInt64)
		if must(r.t, err); !tried {
			return
		}
	}
}

func (r *rig) wantDiskBytes() {
	r.t.Helper()
	var total int64
	for _, file := range append(r.files(compressedSuffix), r.files(segmentSuffix)...) {
		total += int64(len(r.contents(file)))
	}
	wantEqual(r.t, "bytes on disk", r.Stats().DiskBytes, total)
	wantEqual(r.t, "bytes of the store", r.store.Bytes(), total)
}

func TestCompressedRecordsReadAsBefore(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 300_000})
	r.trickle(3000)
	middle := r.wall.Load()
	r.put(Record{Body: slices.Repeat([]byte("a large body "), 50_000)})
	r.trickle(1000)
	paused := r.NewReader(1, nil)
	defer paused.Close()
	r.read(paused, 10)
	paused.Release()
	before := r.Stats()

	r.compressAll()
	wantEqual(t, "plain segments", len(r.files(segmentSuffix)), 0)
	wantOffsets(t, r.read(paused, everything), r.offsetsFrom(11))
	for range 2 {
		r.wantAll()
		r.wantDiskBytes()
		wantEqual(t, "plain bytes", r.Stats().Bytes, before.Bytes)
		offset, err := r.AtTime(middle)
		must(t, err)
		wantEqual(t, "offset at a time", offset, 3000)
		must(t, r.Verify(nil))
		r.reopen()
	}
	selective := r.NewReader(1, &Selection{Labels: [][]byte{[]byte("hall-7")}})
	defer selective.Close()
	if got := r.read(selective, everything); len(got) > 1500 || !slices.Contains(got, 3600) {
		t.Fatalf("a selection read %v", runsOf(got))
	}
	r.wantNoDamage()
	_, err := r.Purge()
	must(t, err)
	r.wantDiskBytes()
}

func TestTrickledReadingsShrinkToAQuarter(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.trickle(5000)
	r.compressAll()
	if stats := r.Stats(); stats.DiskBytes > stats.Bytes/4 {
		t.Fatalf("%d bytes take %d", stats.Bytes, stats.DiskBytes)
	}
}

func TestWhatIsWarmSmallOrRandomIsLeftAlone(t *testing.T) {
	warm, small, random := openRig(t, Options{}, LogOptions{}), openRig(t, Options{}, LogOptions{}), openRig(t, Options{}, LogOptions{})
	warm.trickle(2000)
	warm.wantNoChange(func() {
		tried, err := warm.Compress(warm.stamp.Load() - 1)
		must(t, err)
		wantEqual(t, "tried", tried, false)
	})
	small.trickle(100)
	small.wantNoChange(small.compressAll)
	random.fill(10, 1, 70_000)
	random.wantNoChange(random.compressAll)
}

func TestCrashDuringCompressionLosesNothing(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 100_000})
	r.trickle(1400)
	rng := seeded(1)
	for _, c := range crashesDuring(r, rng, r.compressAll) {
		after := r.on(c.disk)
		after.options.BootID = c.bootID
		after.open().wantAll()
		after.compressAll()
		after.wantDiskBytes()
		wantEqual(t, c.where+" leftovers", len(after.files(".tmp")), 0)
		after.wantNoDamage()
		after.stop()
	}
}

func TestFailedCompressionLosesNothing(t *testing.T) {
	base := openRig(t, Options{}, LogOptions{})
	base.trickle(700)
	for n, failed := 0, true; failed; n++ {
		r := base.killed().open()
		stop := vfstest.FailNth(r.disk, n, syscall.ENOSPC)
		_, _ = r.Compress(math.MaxInt64) // some steps may fail without harm
		failed = stop()
		r.wantAll()
		r.reopen()
		r.compressAll()
		r.wantAll()
		wantEqual(t, "packed segments", len(r.files(compressedSuffix)), 1)
		r.stop()
	}
}

func TestDamageToACompressedSegmentCostsOneBlock(t *testing.T) {
	base := openRig(t, Options{}, LogOptions{})
	base.trickle(3000)
	base.compressAll()
	must(t, base.tryClose())
	file := base.files(compressedSuffix)[0]
	size := len(base.contents(file))
	for _, position := range []int{3, segmentHeaderBytes + 2, segmentHeaderBytes + 100, size / 2, size - 1} {
		r := base.killed()
		vfstest.Edit(t, r.disk, file, vfstest.Flip(position))
		held := r.open().readFrom(1)
		damage := r.takeDamage()
		if len(damage) != 1 || damage[0].Path != file || damage[0].Copy == "" {
			t.Fatalf("byte %d: reported %v", position, damage)
		}
		lost := damage[0].NextOffset - damage[0].FirstOffset
		if int64(len(held)) != 3000-lost || lost > 600 || (lost == 0) != (position < segmentHeaderBytes) {
			t.Fatalf("byte %d: holds %v after %v", position, runsOf(held), damage)
		}
		r.wantDiskBytes()
		r.stop()
	}
}

func TestCompressedSegmentsNeedNoOtherFile(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 100_000})
	r.trickle(1400)
	r.compressAll()
	must(t, r.tryClose())
	for _, file := range append(r.files(indexSuffix), path.Join(logDir, manifestName)) {
		must(t, r.disk.Remove(file))
	}
	r.open().trickle(1)
	r.wantAll()
}

func TestCompressionBesideReadersAndRetention(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 30_000, Retention: Retention{MaxRecords: 1000}})
	done := make(chan struct{})
	var others sync.WaitGroup
	repeat := func(work func() error) {
		others.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
				}
				if err := work(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	repeat(func() error { _, err := r.Compress(math.MaxInt64); return err })
	repeat(func() error {
		reader := r.NewReader(1, nil)
		defer reader.Close()
		for {
			if entry, err := next(reader); entry == nil {
				return err
			}
		}
	})
	for range 20 {
		r.trickle(300)
	}
	close(done)
	others.Wait()
	r.wantAll()
	r.wantNoDamage()
}

func FuzzCompressedSegment(f *testing.F) {
	base := openRig(f, Options{}, LogOptions{})
	base.trickle(700)
	base.compressAll()
	must(f, base.tryClose())
	file := base.files(compressedSuffix)[0]
	f.Add(base.contents(file))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := base.killed()
		r.t = t
		must(t, vfs.WriteAtomic(r.disk, file, data))
		defer r.open().stop()
		r.readFrom(1)
	})
}

func TestACompressedBodyThatGoesBadAfterItsCheckIsNotReadAsZeros(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	want := slices.Repeat([]byte("a large body "), 50_000)
	r.put(Record{Body: want})
	r.compressAll()
	reader := r.NewReader(1, nil)
	defer reader.Close()
	_, err := next(reader)
	must(t, err)
	body, err := reader.OpenBody()
	must(t, err)
	defer body.Close()
	got := make([]byte, body.Size)
	if n, _ := body.File.ReadAt(got, body.Position); !slices.Equal(got[:n], want) {
		t.Fatalf("read %d bytes that are not the body", n)
	}

	compressed := r.files(compressedSuffix)[0]
	middle := int64(len(r.contents(compressed)) / 2)
	must(t, r.disk.SetUnreadable(compressed, middle, middle+partHeaderBytes+1))
	if n, err := body.File.ReadAt(got, body.Position); n == len(got) || err == nil {
		t.Fatalf("read %d of %d bytes (%v)", n, len(got), err)
	}
}
