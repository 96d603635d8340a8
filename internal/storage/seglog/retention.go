package seglog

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

// Keep spares the records from offset on from the size limits and from
// [Log.Expire], until the next call. Zero spares none. It is not stored, and what
// it lets go is dropped by the next append, [Log.SetRetention] or [Log.Expire].
func (l *Log) Keep(offset int64) {
	l.keepFrom.Store(offset)
}

func (l *Log) isKept(seg *segment) bool {
	from := l.keepFrom.Load()
	return from > 0 && seg.next > from
}

// trim applies the size limits. The caller holds writeMu.
func (l *Log) trim() error {
	if l.surplus() == 0 {
		return nil
	}
	// Old records may go only once those that replace them are durable.
	_ = l.flush()
	return l.drop(slices.Clone(l.segments[:l.surplus()]))
}

// surplus returns how many of the oldest segments the size limits can do without.
func (l *Log) surplus() int {
	limit := l.retention
	count, bytes := l.count, l.bytes
	for i, seg := range l.segments {
		count, bytes = count-seg.count, bytes-seg.size
		enough := limit.MaxRecords > 0 && count >= limit.MaxRecords || limit.MaxBytes > 0 && bytes >= limit.MaxBytes
		if !enough || count == 0 || l.isKept(seg) {
			return i
		}
	}
	return 0
}

// Expire drops the oldest segments whose records all have a stamp at or below
// the given one, the newest segment included; see [Options].Now.
func (l *Log) Expire(stamp int64) error {
	expired := func(seg *segment) bool { return seg.stamp <= stamp && !l.isKept(seg) }
	// Most calls find nothing, and need not wait for an append to see that.
	l.mu.Lock()
	due := len(l.segments) > 0 && expired(l.segments[0])
	l.mu.Unlock()
	if !due {
		return nil
	}
	older := true
	_, err := l.dropWhere(func(seg *segment) bool {
		older = older && expired(seg)
		return older
	})
	return err
}

// Purge drops every record and returns how many there were. Offsets continue.
func (l *Log) Purge() (int64, error) {
	return l.dropWhere(func(*segment) bool { return true })
}

// DropIf drops every segment, wherever it lies, for whose offsets unwanted is
// true. Appends wait meanwhile, and unwanted must not call into the log. A
// segment dropped from behind an older one may be back after a crash.
func (l *Log) DropIf(unwanted func(first, next int64) bool) error {
	_, err := l.dropWhere(func(seg *segment) bool { return unwanted(seg.base, seg.next) })
	return err
}

func (l *Log) dropWhere(unwanted func(*segment) bool) (records int64, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.closed {
		return 0, ErrClosed
	}
	var dropped []*segment
	for _, seg := range l.segments {
		if unwanted(seg) && (seg != l.active || seg.count > 0) {
			dropped, records = append(dropped, seg), records+seg.count
		}
	}
	if len(dropped) == 0 && l.manifestBehind {
		return 0, l.saveManifest() // an earlier drop may not be durable yet
	}
	if n := len(dropped); n > 0 && dropped[n-1] == l.segments[len(l.segments)-1] {
		l.flushAndSeal()
		// An empty file's name keeps the next offset known should the manifest be
		// lost. It needs no room on the disk, and the manifest alone will do.
		_ = l.writeFile(segmentPath(l.dir, l.next, segmentSuffix), nil)
	}
	return records, l.drop(dropped)
}

// drop removes sealed segments, given oldest first. The caller holds writeMu.
func (l *Log) drop(dropped []*segment) error {
	if len(dropped) == 0 {
		return nil
	}
	l.mu.Lock()
	for i, seg := range dropped {
		if seg != l.segments[i] {
			l.manifestStale = true
			continue
		}
		if seg.base > l.start {
			l.droppedGaps = append(l.droppedGaps[max(len(l.droppedGaps)-maxDroppedGaps+1, 0):], gap{l.start, seg.base})
		}
		l.start = max(seg.next, seg.base+1)
	}
	l.unlist(dropped)
	l.mu.Unlock()
	return l.discard(dropped)
}

// unlist takes segments with no pending sync out of the log. The caller holds both locks.
func (l *Log) unlist(dropped []*segment) {
	for _, seg := range dropped {
		l.noteCompressed(seg, 0)
		l.addToTotals(-seg.count, -seg.size)
		seg.dropped = true
		if seg == l.active {
			l.active = nil
		}
	}
	l.noteReshaped()
	isDropped := func(seg *segment) bool { return seg.dropped }
	l.segments, l.unsaved = slices.DeleteFunc(l.segments, isDropped), slices.DeleteFunc(l.unsaved, isDropped)
}

// discard saves the manifest and removes the files of unlisted segments.
func (l *Log) discard(dropped []*segment) error {
	// The manifest goes first, or a crash would make the files look lost. If the
	// disk is too full for that, the files go first.
	saveErr := l.saveManifest()
	var removeErr error
	for _, seg := range dropped {
		l.store.files.evict(seg, true)
		removeErr = errors.Join(removeErr, l.removeFiles(seg.base))
	}
	if saveErr != nil {
		l.folderChanged = true
		saveErr = l.saveManifest()
	}
	return errors.Join(saveErr, removeErr)
}

// droppedFrom counts the records that were dropped from an offset below start.
// The caller holds either lock.
func (l *Log) droppedFrom(offset int64) int64 {
	count := l.start - offset
	for _, g := range l.droppedGaps {
		count -= max(min(g.to, l.start)-max(g.from, offset), 0)
	}
	return max(count, 0)
}

func (l *Log) removeFiles(base int64) error {
	var err error
	for _, suffix := range [...]string{compressedSuffix, segmentSuffix, indexSuffix} {
		err = errors.Join(err, l.remove(segmentPath(l.dir, base, suffix)))
	}
	return err
}

func (l *Log) remove(path string) error {
	if err := l.store.fs.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("segstore: %w", err)
	}
	return nil
}

// Dropped returns how many records from an offset on have been dropped from the
// front of the log, and the offset up to which it counted, which is [Stats].Start.
func (l *Log) Dropped(from int64) (records, start int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.droppedFrom(from), l.start
}
