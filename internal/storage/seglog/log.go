package seglog

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"runnel/internal/storage/journal"
)

// LogOptions configure one [Log]. The zero value keeps everything.
type LogOptions struct {
	// SegmentBytes is the most that a segment holds, unless its only record is
	// larger. Zero means 8 MiB; the limit is 1 GiB.
	SegmentBytes int64
	// Retention says how much to keep.
	Retention Retention
	// ReadUnsynced does for this log what [Options].ReadUnsynced does for all.
	ReadUnsynced bool
	// InPlace keeps the zeros that are written ahead usable on a full disk that
	// copies on write. The file system then keeps no checksums of its own.
	InPlace bool
	// OnDamage is told of everything that was found broken, and of what was done
	// about it. It must not call into the log.
	OnDamage func(Damage)
	// Copier, if not nil, makes every [Commit] wait for the log's copies too.
	Copier Copier
}

const maxSegmentBytes = 1 << 30

// Log is a sequence of records in one folder. It is safe for concurrent use.
type Log struct {
	store        *Store
	dir          string
	segmentBytes int64
	readUnsynced bool
	inPlace      bool
	onDamage     func(Damage)
	copier       Copier
	mirrored     bool         // the log is a Mirror's
	keepFrom     atomic.Int64 // see Keep

	logged loggedFiles
	// syncsLogged says that the last commit went to the commit log.
	syncsLogged atomic.Bool

	// compressMu is held by the one call that compresses.
	compressMu sync.Mutex

	// writeMu is held, through its I/O, by whoever changes the files.
	writeMu   sync.Mutex
	manifest  *journal.Journal
	retention Retention
	producers producers
	// countedProducers is the log's part of Store.producers.
	countedProducers int
	// reserved is the offset that appends may not reach until the manifest allows
	// more. Zero means that the manifest shows the log as closed.
	reserved int64
	// unsaved are the segments that the manifest's next entry must carry, and
	// manifestBehind says that the last attempt at an entry failed.
	unsaved        []*segment
	manifestBehind bool
	folderChanged  bool
	// manifestStale says that it lists dropped segments that no entry can take back.
	manifestStale bool
	// blank says that the log has never had a file, and createdLogged that a replay
	// of the commit log may make its first ones.
	blank, createdLogged bool
	// allocated is the size of the active segment's file, with its padding.
	allocated int64
	// unpadded says that the active segment gets no more padding; see DropPadding.
	unpadded bool

	mu sync.Mutex
	// These change under both locks, and can be read under either.
	segments     []*segment // oldest first
	active       *segment   // the last of them, or nil if all are sealed
	start, next  int64
	count, bytes int64
	saved        int64 // of bytes, by compression
	droppedGaps  []gap // the latest gaps below start
	closed       bool
	// reshapes counts the changes other than to the last segment, or after it.
	reshapes int64
	// These belong to mu alone.
	recordsBefore []int64 // for the first segments, how many records precede each
	synced        summary // the durable part of the active segment
	visibleNext   int64   // readers see offsets below this,
	visibleSize   int64   // which in the active segment are the bytes below this
	waiting       []*Reader
	commit        *Commit // covers the writes that no sync has begun on
	syncing       *Commit
	held          []*Commit // synced, and waiting for the copier
	syncEnded     sync.Cond
	failure       error // of a sync; set until the active segment is abandoned
	failedCommits []*Commit
}

// Open opens the log in dir and recovers it if it was not closed. It reads only
// the manifest and the newest segment. A missing folder is an empty log, and is
// made by the first append. A folder must not be open twice.
func (s *Store) Open(dir string, options LogOptions) (*Log, error) {
	if options.SegmentBytes < 0 || options.SegmentBytes > maxSegmentBytes {
		return nil, fmt.Errorf("segstore: a segment size of %d is not within 0 to %d", options.SegmentBytes, maxSegmentBytes)
	}
	l, err := s.newLog(dir)
	if err != nil {
		return nil, fmt.Errorf("seglog: %w", err)
	}
	l.segmentBytes, l.retention = cmp.Or(options.SegmentBytes, defaultSegmentBytes), options.Retention
	l.readUnsynced, l.inPlace = options.ReadUnsynced || s.options.ReadUnsynced, options.InPlace
	l.onDamage, l.copier = options.OnDamage, options.Copier
	if err := l.recover(); err != nil {
		l.leaveStore()
		return nil, fmt.Errorf("segstore: %w", err)
	}
	s.options.CommitLog.Hold(dir, holder{l})
	return l, nil
}

// Close syncs the log and marks it as cleanly stopped, so that it reopens with
// no gap. Waiting readers are woken, and get [ErrClosed].
func (l *Log) Close() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.closed {
		return ErrClosed
	}
	err := l.flush()
	// Its folder may be removed next, and its name be used again.
	err = cmp.Or(err, l.forgetLogged())
	if !l.logged.deleted.Load() {
		err = cmp.Or(err, l.saveAsClosed())
	}
	l.mu.Lock()
	l.closed = true
	l.wakeReaders()
	l.mu.Unlock()
	l.leaveStore()
	return err
}

// saveAsClosed needs writeMu.
func (l *Log) saveAsClosed() error {
	l.storeWaitingIndexes()
	if l.reserved == 0 && len(l.unsaved) == 0 && !l.manifestBehind {
		return nil
	}
	l.reserved = 0
	if l.active != nil {
		l.markUnsaved(l.active)
	}
	err := l.saveManifest()
	if err == nil && l.active != nil {
		l.cutToSize(l.active)
	}
	return err
}

func (l *Log) leaveStore() {
	for _, seg := range l.segments {
		l.store.files.evict(seg, true)
	}
	l.store.bytes.Add(l.saved - l.bytes)
	l.countProducers(0)
}

// newestWithRecords returns nil if no segment has a record. The caller holds either lock.
func (l *Log) newestWithRecords() *segment {
	for _, seg := range slices.Backward(l.segments) {
		if seg.count > 0 {
			return seg
		}
	}
	return nil
}

// segmentFrom returns the first segment with a record at or after offset, or
// nil. The caller holds either lock.
func (l *Log) segmentFrom(offset int64) *segment {
	first := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].next > offset })
	for _, seg := range l.segments[first:] {
		if seg.count > 0 {
			return seg
		}
	}
	return nil
}

// holds reports whether seg is still part of the log. The caller holds either lock.
func (l *Log) holds(seg *segment) bool {
	return !l.closed && !seg.dropped
}

// setSummary changes a segment's summary, but for its identity, and the totals
// with it. The caller holds both locks.
func (l *Log) setSummary(seg *segment, s summary) {
	compressedBytes := seg.compressedBytes.Load()
	if compressedBytes != 0 {
		l.noteCompressed(seg, 0)
		defer l.noteCompressed(seg, compressedBytes)
	}
	if n := len(l.segments); n == 0 || seg != l.segments[n-1] {
		l.noteReshaped()
	}
	l.addToTotals(s.count-seg.count, s.size-seg.size)
	seg.size, seg.next, seg.count, seg.maxTime, seg.stamp = s.size, s.next, s.count, s.maxTime, s.stamp
}

// noteReshaped voids what was worked out about the older segments. The caller holds both locks.
func (l *Log) noteReshaped() {
	l.reshapes++
	l.recordsBefore = l.recordsBefore[:0]
}

func (l *Log) addToTotals(records, bytes int64) {
	l.count += records
	l.bytes += bytes
	l.store.bytes.Add(bytes)
}

// setVisible lets readers see up to the given offset and size. The caller holds mu.
func (l *Log) setVisible(next, size int64) {
	l.visibleNext, l.visibleSize = next, size
	l.wakeReaders()
}

func (l *Log) wakeReaders() {
	for _, r := range l.waiting {
		r.waker.Wake()
		r.waker = nil
	}
	clear(l.waiting)
	l.waiting = l.waiting[:0]
}
