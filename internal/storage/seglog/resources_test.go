package seglog

import (
	"fmt"
	"path"
	"strings"
	"syscall"
	"testing"

	"runnel/test/support/memfs"
)

func (r *rig) cachedBytes() int64 {
	cache := r.store.chunks
	cache.mu.Lock()
	defer cache.mu.Unlock()
	return cache.bytes
}

func TestOpeningAndReadingWriteNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, options Options) {
		r := newRig(t, options, LogOptions{SegmentBytes: 1000})
		defer r.stop()
		r.wantNoChange(func() { r.open().reopen() })
		r.fill(10, 2, 200)
		must(t, r.tryClose())
		r.wantNoChange(func() {
			r.open().wantAll()
			must(t, r.Verify(nil))
			r.reopen()
		})
		wantEqual(t, "next offset", r.Stats().Next, 21)
	})
}

func TestStartUpReadsOnlyTheNewestSegment(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 1000})
	r.fill(10, 2, 200)
	newest, killed := strings.TrimSuffix(r.active.path(), segmentSuffix), r.killed()
	must(t, r.tryClose())
	for _, stopped := range []*rig{r, killed} {
		stopped.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpRead && !strings.HasPrefix(op.Path, newest) && path.Base(op.Path) != manifestName {
				t.Errorf("read %s", op.Path)
			}
			return nil
		})
		wantEqual(t, "records", stopped.open().Stats().Records, 20)
		stopped.stop()
	}
}

func TestVerifyReportsProgress(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 1000})
	r.fill(10, 2, 200)
	var total int64
	must(t, r.Verify(func(bytes int64) { total += bytes }))
	wantEqual(t, "bytes", total, r.Stats().Bytes)
}

func TestOpenFilesStayBoundedWithManyLogs(t *testing.T) {
	const limit = 6
	r := openRig(t, Options{MaxOpenFiles: limit}, LogOptions{})
	// The manifest and a new segment are opened outside the cache, one at a time.
	r.disk.SetHook(func(memfs.Op) error {
		if open := r.disk.OpenFiles(); open > limit+1 {
			t.Errorf("%d files are open", open)
		}
		return nil
	})
	for i := range 30 {
		log, err := r.store.Open(fmt.Sprint("/other", i), LogOptions{SegmentBytes: 200})
		must(t, err)
		t.Cleanup(func() { must(t, log.Close()) })
		for range 3 {
			_, err = log.Append(r.records(1, 100))
			must(t, err)
		}
		reader := log.NewReader(1, nil)
		entry, err := next(reader)
		must(t, err)
		wantEqual(t, "offset", entry.Offset, 1)
		reader.Close()
	}
}

func TestPausedReadersHoldNoMoreThanTheCache(t *testing.T) {
	t.Parallel()
	const limit = 200 << 10
	r := openRig(t, Options{CacheBytes: limit}, LogOptions{})
	r.fill(1, 1000, 1000)
	for offset := int64(1); offset < 1000; offset += 50 {
		reader := r.NewReader(offset, nil)
		wantOffsets(t, r.read(reader, 1), []int64{offset})
		reader.Release()
		if cached := r.cachedBytes(); cached > limit || reader.chunk != nil {
			t.Fatalf("%d bytes are cached", cached)
		}
	}
}

func TestIdleFilesAreGivenUpWhenDescriptorsRunOut(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 1})
	r.disk.SetMaxOpenFiles(1)
	r.fill(6, 1, 10)
	r.reopen()
	r.wantAll()
	must(t, r.Verify(nil))
	r.wantNoDamage()
}

func TestRecordComesAgainIfItsBodyCannotBeOpened(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 1, headBytes)
	reader := r.NewReader(1, nil)
	defer reader.Close()
	_, err := reader.Next()
	must(t, err)
	r.store.files.evict(r.active, false)
	r.failNext(memfs.OpOpen, segmentSuffix, syscall.ENOMEM)
	_, err = reader.OpenBody()
	wantError(t, err, syscall.ENOMEM)
	wantOffsets(t, r.read(reader, everything), []int64{1})
	r.wantNoDamage()
}

func TestLackOfDescriptorsIsNotDamage(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{SegmentBytes: 1})
	r.fill(3, 1, 10)
	r.reopen()
	starve := func(op memfs.Op) error {
		if op.Kind == memfs.OpOpen || op.Kind == memfs.OpCreate {
			return syscall.EMFILE
		}
		return nil
	}
	r.disk.SetHook(starve)
	reader := r.NewReader(1, nil)
	defer reader.Close()
	_, readErr := next(reader)
	_, appendErr := r.Append(r.records(1, 10))
	_, seekErr := r.Last(3)
	for _, err := range []error{readErr, appendErr, seekErr, r.Verify(nil), r.on(r.disk).tryOpen()} {
		wantError(t, err, syscall.EMFILE)
	}

	r.disk.SetHook(nil)
	r.fill(1, 1, 10)
	wantOffsets(t, r.read(reader, everything), []int64{1, 2, 3, 4})
	r.reopen()
	must(t, r.Verify(nil))
	r.wantNoDamage()
}
