package seglog

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"runnel/internal/ranges"
	"runnel/internal/storage/journal"
)

// A log that has lost records gets them back from a mirror in three steps. The
// mirror lends the files that hold them, someone copies those into a spare folder,
// and [Log.Restore] takes from there what the log lacks.

// Lend returns the paths of the manifest and of the segments that have a sound
// record among the wanted offsets, also those behind the mirror's own damage. If no
// segment has one it returns nothing, unless always is set. It calls progress after
// each segment that it reads.
func (m *Mirror) Lend(wanted *ranges.Set, always bool, progress func() error) (paths []string, err error) {
	l := m.log
	mayHold := func(seg *segment) bool { return overlaps(wanted, seg.base, seg.next) }
	if m.clean && !always && !slices.ContainsFunc(l.segments, mayHold) {
		return nil, nil
	}
	_, segments, err := l.listSegments()
	if err != nil {
		return nil, fmt.Errorf("seglog: %w", err)
	}
	for _, s := range segments {
		if s.sealed && !overlaps(wanted, s.base, s.next) {
			continue
		}
		found, err := l.scanSegment(s.identity, math.MaxInt64)
		err = errors.Join(err, progress())
		if err != nil {
			return nil, fmt.Errorf("seglog: %w", err)
		}
		if slices.ContainsFunc(found.index.blocks, func(b block) bool { return overlaps(wanted, b.first, b.next) }) {
			paths = append(paths, found.path)
		}
	}
	if len(paths) > 0 || always {
		paths = append(paths, filepath.Join(l.dir, manifestName))
	}
	return paths, nil
}

func overlaps(offsets *ranges.Set, first, next int64) bool {
	return offsets.HasAny(ranges.Range{From: first, To: next})
}

// listSegments describes the segment files in the log's folder, oldest first, without
// recovering them. Only a sealed summary says more than its identity.
func (l *Log) listSegments() (state logState, segments []summary, err error) {
	entries, err := l.store.fs.List(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state, nil, err
	}
	_, contents, err := journal.Open(l.store.fs, filepath.Join(l.dir, manifestName))
	if err != nil {
		return state, nil, err
	}
	state, listed, _ := replayManifest(contents.Entries)
	known := make(map[int64]summary)
	for _, s := range listed {
		known[s.base] = s
	}
	r := &recovery{Log: &Log{store: l.store, dir: l.dir, start: state.start}}
	present, _, err := r.sortFiles(entries)
	if err != nil {
		return state, nil, err
	}
	for _, base := range slices.Sorted(maps.Keys(present)) {
		s, isListed := known[base]
		if !isListed {
			if s.identity, _, err = l.readHeader(segmentPath(l.dir, base, suffixFor(r.compressed[base] != 0))); err != nil {
				return state, nil, err
			}
		}
		if s.base == base {
			segments = append(segments, s)
		}
	}
	return state, segments, nil
}

// Bounds returns the start and the next offset of the mirror that [Mirror.Have] described so.
func Bounds(have []byte) (start, next int64) {
	d := decoder{rest: have}
	return d.uvarint(), min(d.uvarint(), maxOffset)
}

// Covers reports whether the log has, or has dropped, all that [Mirror.Have] described.
func (l *Log) Covers(have []byte) (bool, error) {
	f, err := l.NewFeed(have)
	if err != nil {
		return false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return !slices.ContainsFunc(f.held, func(h heldSegment) bool {
		return h.base >= l.start && !slices.ContainsFunc(l.segments, func(seg *segment) bool {
			return seg.salt == h.salt && seg.size >= h.size && seg.count == seg.next-seg.base
		})
	}), nil
}

// Gaps returns the offsets from the log's start on that have no record, with all that are not used yet.
func (l *Log) Gaps() (ranges.Set, error) {
	gaps := ranges.Of(ranges.Range{From: l.Stats().Start, To: maxOffset})
	err := l.Extents(func(first, next int64) { gaps.Remove(ranges.Range{From: first, To: next}) })
	gaps.Remove(ranges.Range{To: l.Stats().Start}) // retention may have acted meanwhile
	return *gaps, err
}

// Holes returns the gaps within segments, which only damage leaves.
func (l *Log) Holes() (ranges.Set, error) {
	var spans ranges.Set
	l.mu.Lock()
	for _, seg := range l.segments {
		if seg.count < seg.next-seg.base {
			spans.Add(ranges.Range{From: seg.base, To: seg.next})
		}
	}
	l.mu.Unlock()
	if spans.Len() == 0 {
		return spans, nil
	}
	gaps, err := l.Gaps()
	return gaps.Common(&spans), err
}

// VerifyReplaced reads what a feed would have a mirror drop and copy anew, and deals
// with damage as a reader would: the mirror's copy of that may be the only good one.
// It calls progress after each segment that it reads in full.
func (l *Log) VerifyReplaced(have []byte, progress func() error) error {
	f, err := l.NewFeed(have)
	if err != nil {
		return err
	}
	f.Capture()
	if seg := f.plan.boundary; seg != nil {
		// A difference here makes the mirror drop the whole segment.
		if err := f.readThrough(seg, f.plan.boundarySize-resumeCheckBytes, f.plan.boundarySize); err != nil {
			return err
		}
	}
	for _, s := range f.plan.steps {
		if s.from == 0 && s.to.base <= f.newestFile {
			if err := errors.Join(f.readThrough(s.segment, 0, s.to.size), progress()); err != nil {
				return err
			}
		}
	}
	return nil
}

// readThrough reads the blocks between two positions.
func (f *Feed) readThrough(seg *segment, from, to int64) error {
	l := f.log
	x, err := l.indexOf(seg)
	if x == nil {
		return err
	}
	l.mu.Lock()
	if i := slices.IndexFunc(x.blocks, func(b block) bool { return b.end > from }); i >= 0 {
		from = x.blocks[i].position
	}
	to = min(seg.size, to)
	l.mu.Unlock()
	for from < to && err == nil {
		from, err = f.sendBlock(seg, from, to, func(_, _ []byte) error { return nil })
	}
	return err
}
