package segstore

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	engine "runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

var (
	// ErrClosed reports the use of a closed log.
	ErrClosed = engine.ErrClosed
	// ErrTooLarge reports a record beyond the limits that [Record] gives.
	ErrTooLarge = engine.ErrTooLarge
)

// Options configure a [Log]. The zero value keeps everything.
type Options struct {
	// SegmentBytes is the most that a segment holds, unless its only record is
	// larger. Zero means 8 MiB; the limit is 1 GiB.
	SegmentBytes int64
	// MaxRecords and MaxBytes bound the log. Whole segments go, oldest first, so
	// it keeps at least that much and at most one segment more. Zero means no limit.
	MaxRecords, MaxBytes int64
	// OnDamage, if set, is told of everything that was found broken, the torn
	// write that a crash leaves included. The error names the file, the bytes and
	// the lost offsets. It must not call into the log.
	OnDamage func(error)
}

// Log is a sequence of records in one folder. It is safe for concurrent use.
type Log struct {
	lock  io.Closer
	store *engine.Store
	log   *engine.Log
}

// Open opens the log in dir, which it makes if need be, and recovers it if it
// was not closed. It reads only the list of segments and the newest of them. It
// fails while the folder is open already, in any process.
func Open(dir string, options Options) (*Log, error) {
	if err := vfs.EnsureDir(vfs.OS{}, dir); err != nil {
		return nil, fmt.Errorf("segstore: %w", err)
	}
	lock, err := vfs.OS{}.Lock(dir)
	if err != nil {
		return nil, fmt.Errorf("segstore: %w", err)
	}
	l := &Log{lock: lock, store: engine.NewStore(engine.Options{})}
	l.log, err = l.store.Open(dir, engine.LogOptions{
		SegmentBytes: options.SegmentBytes,
		Retention:    engine.Retention{MaxRecords: options.MaxRecords, MaxBytes: options.MaxBytes},
		OnDamage: func(damage engine.Damage) {
			if options.OnDamage != nil {
				options.OnDamage(errors.New("segstore: " + damage.String()))
			}
		},
	})
	if err != nil {
		l.store.Close()
		lock.Close()
		return nil, err
	}
	return l, nil
}

// Close marks the log as cleanly stopped, so that it reopens with no gap, and
// unlocks its folder. Waiting readers are woken, and get [ErrClosed].
func (l *Log) Close() error {
	err := l.log.Close()
	if errors.Is(err, ErrClosed) {
		return err
	}
	l.store.Close()
	return cmp.Or(err, l.lock.Close())
}

// Stats describe a log. They count the records of appends that are under way.
type Stats struct {
	// Start is the offset below which everything was dropped, and Next the one
	// that the next record will get.
	Start, Next int64
	// Records leaves out gaps.
	Records int64
	// Bytes is the size of the segments.
	Bytes int64
}

// Stats returns the log's present extent.
func (l *Log) Stats() Stats {
	stats := l.log.Stats()
	return Stats{Start: stats.Start, Next: stats.Next, Records: stats.Records, Bytes: stats.Bytes}
}
