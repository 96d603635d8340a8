package seglog

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"runnel/internal/buffers"
	"runnel/internal/storage/journal"
	"runnel/internal/storage/vfs"
)

// recovery is the state of one Log.recover.
type recovery struct {
	*Log
	state logState
	// powerCut says that unsynced bytes may have been lost or reordered.
	powerCut bool
	// unsure says that the manifest may have lost entries, and a reservation with them.
	unsure bool
	// cut says that the end of the newest segment is missing.
	cut bool
	// compressed has the sizes of the compressed files that count, by base.
	compressed map[int64]int64
	// leftovers are files to remove once the manifest is saved.
	leftovers []string
	// placeholder is the base of a last segment file that never held a record, or 0.
	placeholder int64
}

// recover builds the log from its folder. What it cannot write, as on a full
// disk, stays in l.unsaved, and running it again comes to the same result.
func (l *Log) recover() error {
	entries, err := l.store.fs.List(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	manifestPath := filepath.Join(l.dir, manifestName)
	manifest, contents, err := journal.Open(l.store.fs, manifestPath)
	if err != nil {
		return err
	}
	state, listed, sound := replayManifest(contents.Entries)
	l.manifest, l.start, l.next, l.droppedGaps = manifest, state.start, state.next, state.gaps
	l.producers.marks = state.marks
	l.producers.marks.trim(l.store.options.MaxProducers)
	l.countProducers(len(l.producers.marks))
	l.blank = hasNoFiles(entries)
	bootID := l.store.options.BootID
	r := &recovery{
		Log: l, state: state,
		powerCut: state.open && (bootID == "" || bootID != state.bootID),
		unsure:   contents.Torn || contents.Damaged || !sound,
	}
	if r.unsure {
		damage := Damage{Path: manifestPath, Cause: "the manifest is damaged", Torn: sound && !contents.Damaged}
		if damage.Torn {
			damage.Cause = "the manifest's last entry is unfinished"
		}
		l.keepWholeAndReport(damage)
	}
	if err := r.gatherSegments(listed, entries); err != nil {
		return err
	}
	if contents.Missing && l.next > 1 {
		r.unsure = true
		l.report(Damage{Path: manifestPath, Cause: "the manifest is missing"})
	}
	r.settle()
	return nil
}

// hasNoFiles reports whether a folder holds nothing of a log's.
func hasNoFiles(entries []vfs.Entry) bool {
	return !slices.ContainsFunc(entries, func(entry vfs.Entry) bool {
		return entry.Name == manifestName || slices.Contains([]string{segmentSuffix, compressedSuffix, indexSuffix}, filepath.Ext(entry.Name))
	})
}

// gatherSegments reconciles the segments that the manifest lists with the files.
func (r *recovery) gatherSegments(listed []summary, entries []vfs.Entry) error {
	known := make(map[int64]*summary)
	for i := range listed {
		known[listed[i].base] = &listed[i]
	}
	present, indexed, err := r.sortFiles(entries)
	if err != nil {
		return err
	}
	bases := slices.AppendSeq(slices.Collect(maps.Keys(known)), maps.Keys(present))
	slices.Sort(bases)
	bases = slices.Compact(bases)
	for i, base := range bases {
		var err error
		switch s := known[base]; {
		case s == nil:
			err = r.adopt(base, i == len(bases)-1)
		case r.unsure && !present[base] && len(r.segments) == 0:
			// The manifest has lost the entry that dropped this segment.
			r.start = max(s.next, base+1)
			r.next = max(r.next, r.start)
		case !s.sealed:
			err = r.resume(*s)
		case !present[base] && s.count > 0:
			seg := r.keep(*s)
			r.report(Damage{Path: seg.path(), Cause: "the file is missing", FirstOffset: s.base, NextOffset: s.next})
			lost := seg.summary
			lost.count, lost.size = 0, segmentHeaderBytes
			r.setSummary(seg, lost)
			r.markUnsaved(seg)
		default:
			r.keep(*s)
		}
		if err != nil {
			return err
		}
	}
	for _, base := range indexed {
		if _, kept := slices.BinarySearchFunc(r.segments, base, func(seg *segment, base int64) int { return cmp.Compare(seg.base, base) }); !kept {
			r.leftovers = append(r.leftovers, segmentPath(r.dir, base, indexSuffix))
		}
	}
	return nil
}

// sortFiles returns the bases of the segment files and of the indexes.
func (r *recovery) sortFiles(entries []vfs.Entry) (present map[int64]bool, indexed []int64, err error) {
	present, r.compressed = make(map[int64]bool), make(map[int64]int64)
	for _, entry := range entries {
		path := filepath.Join(r.dir, entry.Name)
		base, isPlain := baseOf(entry.Name, segmentSuffix)
		compressedBase, isCompressed := baseOf(entry.Name, compressedSuffix)
		indexBase, isIndex := baseOf(entry.Name, indexSuffix)
		switch {
		case isPlain && base >= r.start:
			present[base] = true
		case isCompressed && compressedBase >= r.start && !present[compressedBase]: // a plain file sorts first
			size, err := vfs.FileSize(r.store.fs, path)
			if isShortage(err) {
				return nil, nil, err
			}
			present[compressedBase], r.compressed[compressedBase] = true, max(size, 1)
		case isPlain || isCompressed || entry.Name == compressingName:
			r.leftovers = append(r.leftovers, path)
		case isIndex:
			indexed = append(indexed, indexBase)
		}
	}
	return present, indexed, nil
}

// keep adds a segment to the end of the log.
func (r *recovery) keep(s summary) *segment {
	r.seal()
	seg := &segment{dir: r.dir, summary: s}
	r.segments = append(r.segments, seg)
	r.addToTotals(s.count, s.size)
	r.noteCompressed(seg, r.compressed[s.base])
	r.next = max(r.next, s.next)
	if s.sealed {
		r.next = max(r.next, s.base+1)
	}
	return seg
}

// adopt deals with a segment file that the manifest does not list.
func (r *recovery) adopt(base int64, last bool) error {
	path := segmentPath(r.dir, base, suffixFor(r.compressed[base] != 0))
	id, fileBytes, err := r.readHeader(path)
	if err != nil {
		return err
	}
	if fileBytes <= segmentHeaderBytes+frameBytes {
		// It never held a record, but its name is an offset that was reached.
		if base > r.next {
			r.seal()
			r.next = base
		}
		if last {
			r.placeholder = base
		} else {
			r.leftovers = append(r.leftovers, path)
		}
		return nil
	}
	r.unsure = true
	if id.base == base {
		return r.resume(emptySummary(id))
	}
	r.keepWholeAndReport(Damage{Path: path, Cause: "the header and the manifest are both damaged", FirstOffset: base})
	unreadable := emptySummary(identity{base: base})
	unreadable.sealed = true
	r.markUnsaved(r.keep(unreadable))
	return nil
}

// readHeader returns a zero identity if the header is not sound.
func (l *Log) readHeader(path string) (id identity, fileBytes int64, err error) {
	file, fileBytes, err := openSized(func() (vfs.File, error) { return l.store.fs.Open(path, vfs.Read) })
	if vfs.IsDamage(err) {
		return identity{}, math.MaxInt64, nil // it may hold records
	}
	if err != nil {
		return identity{}, 0, err
	}
	defer file.Close()
	header := window{file: file, size: min(fileBytes, segmentHeaderBytes), buffer: buffers.Get(segmentHeaderBytes)}
	defer header.buffer.Release()
	id, _ = parseHeader(header.read(0, segmentHeaderBytes))
	return id, fileBytes, header.shortage
}

// resume reads a segment that the manifest does not show as sealed. All that
// listed describes was synced.
func (r *recovery) resume(listed summary) error {
	// An index is written only when a segment is complete.
	stored, x, indexErr := readIndex(r.store.fs, segmentPath(r.dir, listed.base, indexSuffix))
	if isShortage(indexErr) {
		return indexErr
	}
	if indexErr == nil && stored.identity == listed.identity {
		// The manifest has not heard of this segment's last records, nor of their producers.
		found, err := r.scanSegment(stored.identity, stored.size)
		if err != nil {
			return err
		}
		r.takeInProducers(found.marks)
		stored.sealed = true
		seg := r.keep(stored)
		r.markUnsaved(seg)
		r.cut = r.cut || stored.cut
		if vfs.SyncFile(r.store.fs, seg.indexPath()) != nil {
			r.storeIndex(seg, x)
		}
		return nil
	}
	found, err := r.scanSegment(listed.identity, math.MaxInt64)
	if err != nil {
		return err
	}
	r.unsure = r.unsure || !r.state.open && found.size > listed.size
	syncedTo, junkTo := max(found.syncedTo, listed.size), max(found.junkTo, found.size)
	// After a power cut, a hole in bytes that were never synced is a torn write,
	// and what follows it was never confirmed.
	torn := slices.IndexFunc(found.holes, func(hole Damage) bool { return r.powerCut && hole.From >= syncedTo })
	if torn >= 0 {
		if found, err = r.scanSegment(listed.identity, found.holes[torn].From); err != nil {
			return err
		}
		found.junkTo = junkTo
	}
	for _, hole := range found.holes {
		r.keepAndReport(hole, found.fileBytes)
	}
	// A mirror's batches tell what the original had synced, so this hole may be a torn
	// write too. Its records will be sent again, and must not look like repeats.
	if r.state.mirrored && len(found.holes) > 0 {
		before, err := r.scanSegment(listed.identity, found.holes[0].From)
		if err != nil {
			return err
		}
		found.marks = before.marks
	}
	tail := r.checkTail(&listed, found)
	// An index that is unreadable now could be readable later, and hide what was appended.
	whole := tail == tailWhole && len(found.holes) == 0 && errors.Is(indexErr, fs.ErrNotExist) && !found.compressed

	seg := r.keep(found.summary)
	seg.cut = tail == tailTorn || tail == tailDamaged
	seg.live, r.active, r.allocated = found.index, seg, found.fileBytes
	if !found.headerOK && found.fileBytes >= segmentHeaderBytes {
		r.repairHeader(seg)
		whole = whole && !seg.headerReported && found.unreadableTo == 0
	}
	// A killed process leaves bytes that readers must not see before they are synced.
	if (r.state.open || r.unsure) && found.fileBytes > 0 && vfs.SyncFile(r.store.fs, seg.path()) != nil {
		whole, seg.cut = false, true
	} else {
		r.takeInProducers(found.marks)
	}
	r.cut = r.cut || seg.cut
	switch {
	case tail == tailDamaged:
		r.sealAsItIs() // what cannot be read or copied today may yet be rescued
	case !whole:
		r.seal()
	}
	return nil
}

// tailState is the verdict on what follows a segment's last good batch.
type tailState int

const (
	tailWhole tailState = iota
	// tailUnmarked follows a clean stop of which the manifest has lost the entry.
	tailUnmarked
	tailTorn
	tailDamaged
)

// checkTail reports what is wrong after the last good batch.
func (r *recovery) checkTail(listed *summary, found *scanResult) tailState {
	damage := Damage{
		Path: found.path,
		From: found.size, To: max(found.junkTo, found.unreadableTo, listed.size), FirstOffset: found.next,
	}
	ended := found.endMark || found.compressed || !r.state.open && found.size == listed.size
	switch {
	case found.size < listed.size || found.fileBytes < segmentHeaderBytes:
		damage.Cause = "the end of the segment is damaged or missing"
		if found.fileBytes < 0 {
			damage.Cause, damage.To = "the file is missing", 0
		}
		if !r.state.open {
			damage.NextOffset = listed.next
		}
	case found.unreadableTo > found.size && !ended:
		damage.Cause = "the end of the segment is unreadable"
	case ended && found.junkTo == 0:
		return tailWhole
	case found.junkTo == 0 && !r.state.open:
		return tailUnmarked
	default:
		damage.Cause, damage.Torn = "a write was left unfinished, and is cut off", true
	}
	r.keepAndReport(damage, found.fileBytes)
	if damage.Torn {
		return tailTorn
	}
	return tailDamaged
}

// settle skips the offsets that may have been used, and records the outcome as
// a clean stop, so that the next start has nothing to do.
func (r *recovery) settle() {
	next := r.next
	if r.unsure || r.state.mirrored {
		next = min(next+reservedOffsets, maxOffset)
	}
	if r.state.open && (r.cut || r.unsure || r.powerCut || r.state.readUnsynced) {
		next = max(next, r.state.reserved)
	}
	// Offsets have no gaps within the segment that is being written.
	if r.active != nil && r.active.next != next {
		r.seal()
	}
	r.next = max(r.next, next)
	r.visibleNext = r.next
	if r.placeholder != 0 && (r.placeholder < r.next || r.active != nil) {
		// The next segment will not take this file's name.
		if r.active == nil {
			_ = r.writeFile(segmentPath(r.dir, r.next, segmentSuffix), nil) // as in dropWhere
		}
		r.leftovers = append(r.leftovers, segmentPath(r.dir, r.placeholder, segmentSuffix))
	}
	if r.active != nil {
		r.synced, r.visibleSize = r.active.summary, r.active.size
	}
	if !r.state.open && !r.unsure && len(r.unsaved) == 0 && len(r.leftovers) == 0 {
		return
	}
	if r.active != nil {
		r.markUnsaved(r.active)
	}
	r.folderChanged = true
	_ = r.saveManifest() // a full disk must not stop the start
	for _, path := range r.leftovers {
		_ = r.remove(path) // the next start tries again
	}
}
