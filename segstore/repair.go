package segstore

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"weak"

	"runnel/internal/vfs"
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
	if seg == l.active {
		l.flushAndSeal()
	}
	l.store.files.evict(seg, false)
	found, err := l.scanSegment(seg.identity, seg.size)
	if err != nil {
		return nil, fmt.Errorf("segstore: %w", err)
	}
	if !l.reportScan(seg, found) && len(l.unsaved) == 0 {
		return l.install(seg, found.index), nil
	}
	l.mu.Lock()
	sound := seg.summary
	sound.count = found.count
	l.resummarize(seg, sound)
	l.mu.Unlock()
	l.storeIndex(seg, found.index)
	_ = l.saveManifest() // the next entry carries the change
	return l.install(seg, found.index), nil
}

func (l *Log) install(seg *segment, x *index) *index {
	l.mu.Lock()
	defer l.mu.Unlock()
	seg.loaded = weak.Make(x)
	return x
}

// reportScan reports whatever a scan of a sealed segment shows to be newly
// wrong with it or its index, and returns whether there was anything.
func (l *Log) reportScan(seg *segment, found *scanResult) bool {
	stored, known, err := readIndex(l.store.fs, seg.indexPath())
	indexOK := err == nil && stored == seg.summary
	if !indexOK && !isShortage(err) {
		cause := "the index is damaged"
		if errors.Is(err, fs.ErrNotExist) {
			cause = "the index is missing"
		}
		l.keepWholeAndReport(Damage{Path: seg.indexPath(), Cause: cause})
	}
	badHeader := !found.headerOK && found.fileBytes >= segmentHeaderBytes
	if badHeader {
		l.mendHeader(seg)
	}
	if found.count >= seg.count {
		return !indexOK || badHeader
	}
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
		// What the old index left out was reported when it was found.
		if !indexOK || slices.ContainsFunc(known.blocks, func(b block) bool { return b.first < hole.NextOffset && b.next > hole.FirstOffset }) {
			l.keepAndReport(hole, found.fileBytes)
		}
	}
	return true
}

// mendHeader writes a segment's header again, from the manifest's copy.
func (l *Log) mendHeader(seg *segment) {
	l.keepAndReport(Damage{Path: seg.path(), To: segmentHeaderBytes, Cause: "the header is damaged"}, segmentHeaderBytes)
	file, err := l.store.files.open(seg.path(), vfs.Write)
	if err != nil {
		return
	}
	defer file.Close()
	// Readers do not need the header, so a failure only leaves it to be found again.
	if _, err := file.WriteAt(seg.appendHeader(nil), 0); err == nil {
		_ = file.Sync()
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
		l.mu.Lock()
		s, current := seg.summary, seg.currentIndex()
		l.mu.Unlock()
		// A segment that recovery sealed has just been read.
		if s.sealed && s.count > 0 && !seg.recovered {
			if _, err := l.rebuild(seg, current); err != nil {
				return err
			}
		}
		if progress != nil {
			progress(s.size)
		}
	}
	return nil
}
