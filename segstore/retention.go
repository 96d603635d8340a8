package segstore

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"
)

// Retention bounds a log. Whole segments go, oldest first, so a size limit
// keeps at least the amount given and at most one segment more. Zero means no limit.
type Retention struct {
	MaxRecords int64
	MaxBytes   int64
	// SegmentSpan ends a segment once its first record is this old. A segment
	// expires with its newest record, so this bounds how late [Log.Expire] drops
	// the oldest one in a log that fills slowly.
	SegmentSpan time.Duration
}

// SetRetention changes the limits and applies them.
func (l *Log) SetRetention(retention Retention) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.closed {
		return ErrClosed
	}
	l.retention = retention
	return l.trim()
}

// trim applies the size limits. The caller holds writeMu.
func (l *Log) trim() error {
	if l.surplus() == 0 {
		return nil
	}
	// Old records may go only once those that replace them are durable.
	_ = l.flush()
	return l.dropOldest(l.surplus())
}

// surplus returns how many of the oldest segments the size limits can do without.
func (l *Log) surplus() int {
	limit := l.retention
	count, bytes := l.count, l.bytes
	for i, seg := range l.segments {
		count, bytes = count-seg.count, bytes-seg.size
		enough := limit.MaxRecords > 0 && count >= limit.MaxRecords || limit.MaxBytes > 0 && bytes >= limit.MaxBytes
		if !enough || count == 0 {
			return i
		}
	}
	return 0
}

// Expire drops the oldest segments whose records all have a stamp at or below
// the given one, the newest segment included; see [Options].Now.
func (l *Log) Expire(stamp int64) error {
	expired := func(seg *segment) bool { return seg.stamp <= stamp }
	// Most calls find nothing, and need not wait for an append to see that.
	l.mu.Lock()
	due := len(l.segments) > 0 && expired(l.segments[0])
	l.mu.Unlock()
	if !due {
		return nil
	}
	_, err := l.dropWhile(expired)
	return err
}

// Purge drops every record and returns how many there were. Offsets continue.
func (l *Log) Purge() (int64, error) {
	return l.dropWhile(func(*segment) bool { return true })
}

func (l *Log) dropWhile(unwanted func(*segment) bool) (records int64, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.closed {
		return 0, ErrClosed
	}
	n := 0
	for _, seg := range l.segments {
		if !unwanted(seg) || seg == l.active && seg.count == 0 {
			break
		}
		n++
		records += seg.count
	}
	if n == 0 && l.manifestBehind {
		return 0, l.saveManifest() // an earlier drop may not be durable yet
	}
	if n > 0 && n == len(l.segments) {
		l.flushAndSeal()
		// An empty file's name keeps the next offset known should the manifest be
		// lost. It needs no room on the disk, and the manifest alone will do.
		_ = l.writeFile(segmentPath(l.dir, l.next, segmentSuffix), nil)
	}
	return records, l.dropOldest(n)
}

// dropOldest removes n sealed segments. The caller holds writeMu.
func (l *Log) dropOldest(n int) error {
	if n == 0 {
		return nil
	}
	l.mu.Lock()
	dropped := l.segments[:n]
	l.segments = slices.Clone(l.segments[n:])
	for _, seg := range dropped {
		l.tally(-seg.count, -seg.size)
		l.start = max(seg.next, seg.base+1)
	}
	l.mu.Unlock()
	l.unsaved = slices.DeleteFunc(l.unsaved, func(seg *segment) bool { return !l.holds(seg) })

	// The manifest goes first, or a crash would make the files look lost. If the
	// disk is too full for that, the files go first.
	saveErr := l.saveManifest()
	var removeErr error
	for _, seg := range dropped {
		l.store.files.evict(seg, true)
		removeErr = errors.Join(removeErr, l.remove(seg.path()), l.remove(seg.indexPath()))
	}
	if saveErr != nil {
		l.folderChanged = true
		saveErr = l.saveManifest()
	}
	return errors.Join(saveErr, removeErr)
}

func (l *Log) remove(path string) error {
	if err := l.store.fs.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("segstore: %w", err)
	}
	return nil
}
