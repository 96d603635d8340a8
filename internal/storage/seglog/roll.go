package seglog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"weak"

	"runnel/internal/storage/vfs"
)

// makeRoom leaves the log with an active segment that can take the record, and
// with offsets reserved for a whole append. The caller holds writeMu.
func (l *Log) makeRoom(first *Record, wall, stamp int64) error {
	if l.active != nil && (l.isFull(first, stamp) || l.logged.failure(l.active.identity) != nil) {
		l.flushAndSeal()
	}
	if l.active != nil && len(l.unsaved) == 0 && l.next+maxAppendRecords <= l.reserved {
		return nil
	}
	// A reservation starts from synced data, so that if the manifest is lost the
	// end of the data plus one reservation is beyond every offset used.
	_ = l.flush()
	if l.next > maxOffset-reservedOffsets {
		return fmt.Errorf("segstore: %s: no offsets are left", l.dir)
	}
	id := identity{base: l.next, salt: rand.Uint64(), baseTime: wall, baseStamp: stamp}
	if l.createLogged(id, l.next+reservedOffsets) {
		return nil
	}
	if l.reserved == 0 {
		// An earlier process may have died before it synced the names it made.
		if err := l.ensureDir(); err != nil {
			return fmt.Errorf("segstore: %w", err)
		}
		l.folderChanged = true
		l.restoreEndMark()
	}
	if l.active == nil {
		if err := l.addSegment(id); err != nil {
			return fmt.Errorf("segstore: %w", err)
		}
	}
	l.storeWaitingIndexes()
	before := l.reserved
	l.reserved = l.next + reservedOffsets
	err := l.saveManifest()
	if err != nil {
		l.reserved = before
	}
	return err
}

func (l *Log) isFull(first *Record, stamp int64) bool {
	seg := l.active
	if seg.count == 0 {
		return false
	}
	span := l.retention.SegmentSpan.Milliseconds()
	return seg.size+int64(maxBatchOverhead+first.maxBytes()+frameBytes) > l.segmentBytes ||
		span > 0 && stamp-seg.baseStamp >= span
}

// restoreEndMark puts back the mark that Close cut off, before the manifest
// shows the log as open. Without it a crash would leave a needless gap.
func (l *Log) restoreEndMark() {
	seg := l.active
	if seg == nil {
		return
	}
	if file, err := l.store.files.acquire(seg, vfs.Write); err == nil {
		_, _ = file.WriteAt(seg.appendEndMark(nil, seg.size), seg.size) // the append meets any fault too
		l.store.files.release(file)
	}
}

// addSegment makes an empty active segment.
func (l *Log) addSegment(id identity) error {
	if err := l.writeFile(segmentPath(l.dir, id.base, segmentSuffix), id.appendEndMark(id.header(), segmentHeaderBytes)); err != nil {
		return err
	}
	l.activateEmpty(id)
	l.markUnsaved(l.active)
	return nil
}

// activateEmpty makes a segment whose file was just written the active one.
func (l *Log) activateEmpty(id identity) {
	seg := &segment{dir: l.dir, summary: emptySummary(id), live: new(index)}
	l.allocated, l.unpadded = segmentHeaderBytes+frameBytes, false
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments, l.active, l.next = append(l.segments, seg), seg, seg.base
	l.addToTotals(0, seg.size)
	l.synced, l.visibleSize = seg.summary, seg.size
}

// writeFile makes a synced file, whose name the next saveManifest makes durable.
func (l *Log) writeFile(path string, contents []byte) error {
	l.blank = false
	if err := l.forgetCreation(); err != nil {
		return err
	}
	file, err := l.store.fs.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	l.folderChanged = true
	if l.inPlace {
		vfs.OverwriteInPlace(file)
	}
	_, err = file.WriteAt(contents, 0)
	if err == nil {
		err = file.Sync()
	}
	// A part of the contents would look like damage, and an empty file does not.
	if vfs.IsFull(err) && file.Truncate(0) == nil {
		_ = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// flushAndSeal ends the active segment, if there is one.
func (l *Log) flushAndSeal() {
	// A failed sync is reported to its commits, and seals the segment too.
	_ = l.flush()
	l.seal()
}

// seal ends the active segment, if any, on which no sync may be pending. The
// caller holds writeMu, and saves the manifest.
func (l *Log) seal() {
	if seg := l.active; seg != nil {
		l.sealAsItIs()
		l.cutToSize(seg)
	}
}

// sealAsItIs is seal, but leaves the bytes after the last batch in the file.
func (l *Log) sealAsItIs() {
	seg := l.active
	x := seg.live
	l.storeIndex(seg, x)

	l.mu.Lock()
	defer l.mu.Unlock()
	seg.sealed, seg.live, seg.loaded = true, nil, weak.Make(x)
	l.active = nil
	// Even an empty segment uses up its name.
	l.next = max(l.next, seg.base+1)
	l.setVisible(l.next, 0)
}

// storeIndex writes the index of a sealed segment, or else keeps it in memory.
// It has the manifest's next entry carry the segment's summary.
func (l *Log) storeIndex(seg *segment, x *index) {
	sealed := seg.summary
	sealed.sealed = true
	if l.writeFile(seg.indexPath(), encodeIndex(&sealed, x)) == nil {
		x = nil
	}
	l.mu.Lock()
	seg.unstored = x
	l.mu.Unlock()
	l.markUnsaved(seg)
}

// storeWaitingIndexes tries again with the indexes that the disk had no room for.
func (l *Log) storeWaitingIndexes() {
	for _, seg := range l.segments {
		if seg.unstored != nil {
			l.storeIndex(seg, seg.unstored)
		}
	}
}

// cutToSize drops what follows the last batch. Nothing depends on it, since
// the manifest or the index has the size.
func (l *Log) cutToSize(seg *segment) {
	file, err := l.store.files.acquire(seg, vfs.Write)
	if err != nil {
		return
	}
	defer l.store.files.release(file)
	if size, err := file.Size(); err == nil && size > seg.size {
		_ = file.Truncate(seg.size)
	}
}

// SkipTo makes offset the next one to be used, if it is beyond the end. It is
// for a caller that knows of offsets in use that the log has lost.
func (l *Log) SkipTo(offset int64) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	switch {
	case l.closed:
		return ErrClosed
	case offset <= l.next && !l.manifestBehind:
		return nil
	case offset > maxOffset:
		return fmt.Errorf("segstore: %s: offset %d is beyond the limit of %d", l.dir, offset, int64(maxOffset))
	}
	if offset > l.next {
		l.flushAndSeal()
		l.mu.Lock()
		l.next = max(l.next, offset)
		l.setVisible(l.next, 0)
		l.mu.Unlock()
	}
	l.manifestBehind = true
	if err := l.ensureDir(); err != nil {
		return fmt.Errorf("segstore: %w", err)
	}
	return l.saveManifest()
}
