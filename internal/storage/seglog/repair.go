package seglog

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"weak"

	"runnel/internal/storage/vfs"
)

// indexOf returns the index of a segment, reading or rebuilding it if no reader
// has it. It returns nil if the segment has been dropped. The caller holds no
// lock, and holds mu when it looks into the index of the active segment.
func (l *Log) indexOf(seg *segment) (*index, error) {
	l.mu.Lock()
	x, wanted, held := seg.currentIndex(), seg.summary, l.holds(seg)
	l.mu.Unlock()
	if x != nil || !held {
		return x, nil
	}
	stored, x, err := readIndex(l.store.fs, seg.indexPath())
	if isShortage(err) {
		return nil, fmt.Errorf("segstore: %w", err)
	}
	if err != nil || stored != wanted || !l.headerMatches(seg) {
		return l.rebuild(seg, nil)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if other := seg.currentIndex(); other != nil {
		return other, nil
	}
	seg.loaded = weak.Make(x)
	return x, nil
}

// currentIndex returns the index if it is in memory. The caller holds Log.mu.
func (s *segment) currentIndex() *index {
	if s.live != nil {
		return s.live
	}
	if s.unstored != nil {
		return s.unstored
	}
	return s.loaded.Value()
}

func (l *Log) headerMatches(seg *segment) bool {
	file, err := l.store.files.acquire(seg, vfs.Read)
	if err != nil {
		return isShortage(err)
	}
	defer l.store.files.release(file)
	header := make([]byte, segmentHeaderBytes)
	n, _ := file.ReadAt(header, 0) // a short header is a wrong one
	id, ok := parseHeader(header[:n])
	return ok && id == seg.identity
}

// handleReadError is for a block that could not be read at offset. It returns the index to
// go on with, and fails unless that leaves something out or the segment is gone.
func (l *Log) handleReadError(seg *segment, stale *index, offset int64, cause error) (*index, error) {
	if isShortage(cause) {
		return stale, fmt.Errorf("segstore: %w", cause)
	}
	rebuilt, err := l.rebuild(seg, stale)
	if err != nil || rebuilt == nil {
		return rebuilt, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !stale.sameBlocks(rebuilt) {
		return rebuilt, nil
	}
	return rebuilt, errors.Join(fmt.Errorf("segstore: %s: offset %d could not be read", seg.path(), offset), cause)
}

// rebuild scans a segment, reports what is lost and gives it an index of what
// is sound. stale is the index that the caller found wanting, if it had one.
func (l *Log) rebuild(seg *segment, stale *index) (*index, error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	current := seg.currentIndex()
	l.mu.Unlock()
	if !l.holds(seg) {
		return nil, nil
	}
	if current != nil && current != stale {
		return current, nil // another reader came first
	}
	return l.repair(seg)
}

// repair is rebuild for a caller that holds writeMu.
func (l *Log) repair(seg *segment) (*index, error) {
	if seg == l.active {
		l.retireActive()
	}
	// What the disk has lost may still be in the commit log.
	_ = l.logged.Checkpoint() // the scan tells
	l.store.files.evict(seg, false)
	known, indexErr := l.knownIndex(seg)
	if isShortage(indexErr) {
		return nil, fmt.Errorf("segstore: %w", indexErr)
	}
	found, err := l.scanSegment(seg.identity, seg.size)
	if err != nil {
		return nil, fmt.Errorf("segstore: %w", err)
	}
	// An index for which the disk had no room is no damage.
	if indexErr != nil && !errors.Is(indexErr, fs.ErrNotExist) && !errors.Is(indexErr, errEmptyIndex) {
		l.keepWholeAndReport(Damage{Path: seg.indexPath(), Cause: errBadIndex.Error()})
	}
	changed := known == nil || !known.sameBlocks(found.index)
	// A header in a page that stays unreadable was reported with that page's batches.
	if !found.headerOK && found.fileBytes >= segmentHeaderBytes && (changed || found.unreadableTo == 0) {
		l.repairHeader(seg)
	}
	if found.count < seg.count {
		l.reportLosses(seg, found, known)
	}
	l.mu.Lock()
	sound := seg.summary
	sound.count = found.count
	l.setSummary(seg, sound)
	seg.loaded = weak.Make(found.index)
	if seg.unstored != nil {
		seg.unstored = found.index
	}
	l.mu.Unlock()
	if changed {
		l.storeIndex(seg, found.index)
		_ = l.saveManifest() // the next entry carries the change
	}
	return found.index, nil
}

// knownIndex returns the index that a sealed segment was last given.
func (l *Log) knownIndex(seg *segment) (*index, error) {
	if seg.unstored != nil {
		return seg.unstored, nil
	}
	stored, x, err := readIndex(l.store.fs, seg.indexPath())
	if err == nil && stored != seg.summary {
		return nil, errBadIndex
	}
	return x, err
}

// reportLosses reports the records that a scan did not find. What the known
// index, if any, leaves out was reported when it was lost.
func (l *Log) reportLosses(seg *segment, found *scanResult, known *index) {
	holes := found.holes
	if found.size < seg.size {
		tail := Damage{
			Path: seg.path(), From: found.size, To: seg.size, FirstOffset: found.next, NextOffset: seg.next,
			Cause: "the end of the segment is damaged or missing",
		}
		if found.fileBytes < 0 {
			tail.Cause, tail.To = "the file is missing", 0
		}
		holes = append(holes, tail)
	}
	for _, hole := range holes {
		if known == nil {
			l.keepAndReport(hole, found.fileBytes)
			continue
		}
		for first, next := range known.runs(hole.FirstOffset, hole.NextOffset) {
			hole.FirstOffset, hole.NextOffset = first, next
			l.keepAndReport(hole, found.fileBytes)
		}
	}
}

// repairHeader writes a segment's header again, from the manifest's copy.
func (l *Log) repairHeader(seg *segment) {
	if !seg.headerReported {
		l.keepAndReport(Damage{Path: seg.path(), To: segmentHeaderBytes, Cause: "the header is damaged"}, segmentHeaderBytes)
	}
	// Readers do not need the header, so a failure only leaves it to be found again.
	seg.headerReported = true
	file, err := l.store.fs.Open(seg.path(), vfs.Write)
	if err != nil {
		return
	}
	defer file.Close()
	if _, err := file.WriteAt(seg.header(), 0); err == nil && file.Sync() == nil {
		seg.headerReported = false
	}
}

// Verify reads every sealed segment and its index, which [Store.Open] does not,
// and deals with damage as a reader would. After each segment it calls
// progress, if not nil, with that segment's size.
func (l *Log) Verify(progress func(bytes int64)) error {
	l.mu.Lock()
	segments := slices.Clone(l.segments)
	l.mu.Unlock()
	for _, seg := range segments {
		size, err := l.verifySegment(seg)
		if err != nil {
			return err
		}
		if progress != nil {
			progress(size)
		}
	}
	return nil
}

func (l *Log) verifySegment(seg *segment) (size int64, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.closed {
		return 0, ErrClosed
	}
	if l.holds(seg) && seg.sealed && seg.count > 0 {
		_, err = l.repair(seg)
	}
	return seg.size, err
}
