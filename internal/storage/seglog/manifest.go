package seglog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"runnel/internal/order"
)

const (
	manifestName = "manifest"

	manifestOpen     = 1
	manifestUnsynced = 2
	manifestMirrored = 4
	manifestChanges  = 8

	// reservedOffsets is how far ahead offsets are reserved, and so the size of
	// the gap after a crash. It lasts a whole default segment of small records.
	reservedOffsets = 1 << 20
	maxDroppedGaps  = 32
)

// logState is what every manifest entry repeats.
type logState struct {
	// start is the offset below which everything was dropped on purpose.
	start int64
	next  int64
	// While open is set, offsets below reserved may be in use though the
	// manifest does not show them.
	reserved int64
	open     bool
	// readUnsynced and bootID describe the process that wrote the entry.
	readUnsynced bool
	bootID       string
	// mirrored says that the log is a copy of one that may have gone further.
	mirrored bool
	// gaps lie below start. They keep the count of what a reader missed true.
	gaps []gap
	// marks are those of the synced records, dropped ones included.
	marks marks
	// remembered, if not 0, says that marks has only the changes since the entry
	// before, and how many there are in all.
	remembered int
}

// gap is offsets that never named a record that a reader could see.
type gap struct{ from, to int64 }

// encodeManifestEntry returns the state followed by new or changed segments.
func encodeManifestEntry(state *logState, segments []*segment) []byte {
	dst := appendUvarint(nil, state.start)
	dst = appendUvarint(dst, state.next)
	dst = appendUvarint(dst, state.reserved)
	dst = appendUvarint(dst, bitIf(state.open, manifestOpen)|bitIf(state.readUnsynced, manifestUnsynced)|
		bitIf(state.mirrored, manifestMirrored)|bitIf(state.remembered > 0, manifestChanges))
	dst = appendSized(dst, []byte(state.bootID))
	dst = appendUvarint(dst, int64(len(state.gaps)))
	for _, g := range state.gaps {
		dst = appendUvarint(appendUvarint(dst, g.from), g.to)
	}
	dst = state.marks.append(dst)
	if state.remembered > 0 {
		dst = appendUvarint(dst, int64(state.remembered))
	}
	for _, seg := range segments {
		dst = seg.append(dst)
	}
	return dst
}

// replayManifest returns the latest state and the segments that it keeps,
// oldest first. Entries that make no sense are left out, and reported by sound.
func replayManifest(entries [][]byte) (state logState, segments []summary, sound bool) {
	state, sound = logState{start: 1, next: 1}, true
	byBase := make(map[int64]summary)
	for _, entry := range entries {
		d := decoder{rest: entry}
		latest := logState{start: d.uvarint(), next: d.uvarint(), reserved: d.uvarint()}
		flags := d.uvarint()
		latest.open, latest.readUnsynced = flags&manifestOpen != 0, flags&manifestUnsynced != 0
		latest.mirrored = flags&manifestMirrored != 0
		latest.bootID = string(d.sized())
		for range min(d.uvarint(), maxDroppedGaps) {
			latest.gaps = append(latest.gaps, gap{d.uvarint(), d.uvarint()})
		}
		latest.marks = d.marks()
		if flags&manifestChanges != 0 {
			latest.remembered = int(min(d.uvarint(), maxProducers))
		}
		var changed []summary
		for len(d.rest) > 0 {
			changed = append(changed, d.summary())
		}
		if d.failed || latest.start < 1 || latest.start > latest.next || max(latest.next, latest.reserved) > maxOffset {
			sound = false
			continue
		}
		if latest.remembered > 0 && len(state.marks) > 0 {
			maps.Copy(state.marks, latest.marks)
			latest.marks = state.marks
		}
		state = latest
		for _, s := range changed {
			byBase[s.base] = s
		}
	}
	if state.remembered > 0 {
		state.marks.trim(state.remembered)
	}
	maps.DeleteFunc(byBase, func(base int64, _ summary) bool { return base < state.start })
	segments = slices.Collect(maps.Values(byBase))
	order.Sort(segments, func(a, b summary) int { return cmp.Compare(a.base, b.base) })
	return state, segments, sound
}

// saveManifest makes the log's state, and the segments in l.unsaved, durable.
// The caller holds writeMu.
func (l *Log) saveManifest() error {
	l.manifestBehind, l.blank = true, false
	l.noteChange(0)
	if err := l.forgetCreation(); err != nil {
		return fmt.Errorf("seglog: %w", err)
	}
	// A file must be in its folder for good before the manifest names it.
	if l.folderChanged {
		if err := l.store.fs.SyncDir(l.dir); err != nil {
			return fmt.Errorf("segstore: %w", err)
		}
		l.folderChanged = false
	}
	state := l.state()
	snapshot := func() [][]byte { return [][]byte{encodeManifestEntry(&state, l.asSynced(l.segments))} }
	// Damage to an appended last entry looks like a crash, so a log at rest is a snapshot.
	// Nor may damage join later changes to marks that were replaced.
	p := &l.producers
	rewrite := l.manifestStale || !state.open || p.saved < p.replaced && len(state.marks) > fewProducers
	var err error
	if rewrite {
		err = l.manifest.Rewrite(snapshot())
	}
	if !rewrite || err != nil && !l.manifestStale {
		changes := state
		p.keepChanges(&changes, p.saved)
		err = l.manifest.Append(encodeManifestEntry(&changes, l.asSynced(l.unsaved)), snapshot)
	}
	if err != nil {
		return fmt.Errorf("segstore: %w", err)
	}
	l.unsaved, l.manifestBehind, l.manifestStale = nil, false, false
	p.saved = p.syncedVersion()
	return nil
}

// state needs writeMu.
func (l *Log) state() logState {
	return logState{
		start: l.start, next: l.next, reserved: l.reserved, open: l.reserved != 0 || l.mirrored, mirrored: l.mirrored,
		readUnsynced: l.readUnsynced, bootID: l.store.options.BootID, gaps: l.droppedGaps, marks: l.syncedMarks(),
	}
}

// asSynced leaves out what the active segment has not synced, since recovery
// takes the loss of listed bytes for damage. The caller holds writeMu.
func (l *Log) asSynced(segments []*segment) []*segment {
	i := slices.Index(segments, l.active)
	if i < 0 {
		return segments
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	segments = slices.Clone(segments)
	segments[i] = &segment{summary: l.synced}
	return segments
}

// markUnsaved notes that the next manifest entry must carry the segment.
func (l *Log) markUnsaved(seg *segment) {
	if !slices.Contains(l.unsaved, seg) {
		l.unsaved = append(l.unsaved, seg)
	}
}
