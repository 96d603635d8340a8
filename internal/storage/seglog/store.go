package seglog

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/vfs"
)

const (
	defaultSegmentBytes = 8 << 20
	defaultCacheBytes   = 4 << 20
	defaultOpenFiles    = 256
	defaultSyncInterval = time.Second
)

var (
	// ErrClosed reports the use of a closed log.
	ErrClosed = errors.New("segstore: log is closed")
	// ErrRecordGone reports a record that was dropped, or reported as damaged,
	// while it was being read. It is no failure: the reader goes on at once.
	ErrRecordGone = errors.New("segstore: record is gone")
	// ErrTooLarge reports a record beyond [MaxFieldBytes] or [MaxBodyBytes].
	ErrTooLarge = errors.New("segstore: record is too large")
	// ErrUnsupported reports data that only a later version can read.
	ErrUnsupported = errors.New("written by a newer version")
)

// Options configure a [Store]. The zero value is ready to use.
type Options struct {
	// FS is the file system; nil means the real one.
	FS vfs.FS
	// CommitLog, if not nil, lets small writes to many logs share one sync. It must
	// have been opened with [Redo], and outlive the store.
	CommitLog *commitlog.Log
	// SyncInterval is the longest that a write stays unsynced when nobody waits
	// for it. Zero means one second.
	SyncInterval time.Duration
	// ReadUnsynced shows records to readers as soon as they are written. A crash
	// then always leaves a gap in the offsets.
	ReadUnsynced bool
	// CacheBytes bounds the verified bytes kept for readers. Zero means 4 MiB.
	CacheBytes int64
	// MaxOpenFiles bounds the segment files kept open. Zero means 256.
	MaxOpenFiles int
	// MaxProducers bounds the producers that each log remembers; the one that wrote
	// longest ago is forgotten first. Zero means 1,024; the limit is 65,536.
	MaxProducers int
	// MaxProducersInAll bounds those of all logs together, but for a few each. Zero means no bound.
	MaxProducersInAll int
	// OnSync is told how long each sync took that commits waited for. It must return at once.
	OnSync func(took time.Duration)
	// Now returns the wall time in Unix milliseconds, and a stamp in milliseconds
	// from a clock that never steps, by which [Log.Expire] judges age. If nil,
	// the wall time serves as both.
	Now func() (wallMillis, stamp int64)
	// BootID names this boot of the machine. Recovery uses it to tell a killed
	// process from a power cut; if empty, it assumes a power cut.
	BootID string
	// Labels yields the labels in a record's Header. They are indexed, so that a
	// reader with a [Selection] can skip blocks. It must give the same answer for
	// as long as the logs exist. If nil, no record has a label.
	Labels func(header []byte, yield func(label []byte))
}

// Store is what a set of logs on one file system share. It is safe for
// concurrent use.
type Store struct {
	options Options
	fs      vfs.FS
	files   *fileCache
	chunks  *chunkCache
	syncer  *syncer
	// encoders holds *encoder values, bound to this store's Labels. The runtime
	// keeps a pool alive for two collections, so it must not lead back to the store.
	encoders *sync.Pool
	bytes    atomic.Int64
	// producers counts those that the open logs remember.
	producers atomic.Int64
}

// NewStore starts a store. [Store.Close] stops it.
func NewStore(options Options) *Store {
	if options.FS == nil {
		options.FS = vfs.OS{}
	}
	if options.Now == nil {
		options.Now = func() (int64, int64) {
			now := time.Now().UnixMilli()
			return now, now
		}
	}
	options.MaxOpenFiles = cmp.Or(options.MaxOpenFiles, defaultOpenFiles)
	options.MaxProducers = min(cmp.Or(options.MaxProducers, defaultMaxProducers), maxProducers)
	files := &fileCache{fs: options.FS, limit: options.MaxOpenFiles, decompressors: &sync.Pool{New: newDecompressor}}
	s := &Store{
		options: options,
		fs:      retryingFS{options.FS, files},
		files:   files,
		chunks:  newChunkCache(cmp.Or(options.CacheBytes, defaultCacheBytes)),
		syncer:  startSyncer(&options),
	}
	labels := options.Labels
	s.encoders = &sync.Pool{New: func() any { return &encoder{labeler: newLabeler(labels)} }}
	return s
}

// newLog returns a log that knows nothing of its folder yet.
func (s *Store) newLog(dir string) (*Log, error) {
	l := &Log{store: s, dir: dir}
	l.logged.fs, l.logged.commits, l.logged.dir = s.fs, s.options.CommitLog, dir
	l.syncEnded.L = &l.mu
	return l, s.options.CommitLog.Unreplayed(dir)
}

// Bytes returns the room that the segments of all open logs take on disk.
func (s *Store) Bytes() int64 {
	return s.bytes.Load()
}

// Close stops the store. Close its logs first.
func (s *Store) Close() {
	s.syncer.stop()
	s.chunks.empty()
}
