package segstore

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"runnel/internal/journal"
	"runnel/internal/vfs"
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
	// leftovers are files to remove once the manifest is saved.
	leftovers []string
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
	l.manifest, l.start, l.next = manifest, state.start, state.next
	bootID := l.store.options.BootID
	r := &recovery{
		Log: l, state: state,
		powerCut: state.open && (bootID == "" || bootID != state.bootID),
		unsure:   contents.Torn || contents.Damaged || !sound,
	}
	if r.unsure {
		damage := Damage{Path: manifestPath, Cause: "the manifest is damaged"}
		if damage.Torn = sound && !contents.Damaged; damage.Torn {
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

// gatherSegments reconciles the segments that the manifest lists with the files.
func (r *recovery) gatherSegments(listed []summary, entries []vfs.Entry) error {
	known := make(map[int64]*summary)
	for i := range listed {
		known[listed[i].base] = &listed[i]
	}
	present := make(map[int64]bool)
	for _, entry := range entries {
		base, isSegment := baseOf(entry.Name, segmentSuffix)
		indexBase, isIndex := baseOf(entry.Name, indexSuffix)
		switch {
		case isSegment && base >= r.start:
			present[base] = true
		case isSegment, isIndex && indexBase < r.start:
			r.leftovers = append(r.leftovers, filepath.Join(r.dir, entry.Name))
		}
	}
	bases := slices.AppendSeq(slices.Collect(maps.Keys(known)), maps.Keys(present))
	slices.Sort(bases)
	bases = slices.Compact(bases)
	for i, base := range bases {
		var err error
		switch s := known[base]; {
		case s == nil:
			err = r.adopt(base, i == len(bases)-1)
		case !s.sealed:
			err = r.resume(*s)
		case !present[base] && s.count > 0:
			seg := r.keep(*s)
			r.report(Damage{Path: seg.path(), Cause: "the file is missing", FirstOffset: s.base, NextOffset: s.next})
			lost := seg.summary
			lost.count, lost.size = 0, segmentHeaderBytes
			r.resummarize(seg, lost)
			r.markUnsaved(seg)
		default:
			r.keep(*s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// keep adds a segment to the end of the log.
func (r *recovery) keep(s summary) *segment {
	r.seal()
	seg := &segment{dir: r.dir, summary: s}
	r.segments = append(r.segments, seg)
	r.tally(s.count, s.size)
	r.next = max(r.next, s.next)
	if s.sealed {
		r.next = max(r.next, s.base+1)
	}
	return seg
}

// adopt deals with a segment file that the manifest does not list.
func (r *recovery) adopt(base int64, last bool) error {
	path := segmentPath(r.dir, base, segmentSuffix)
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
		if !last {
			r.leftovers = append(r.leftovers, path)
		}
		return nil
	}
	r.unsure = true
	if id.base == base {
		return r.resume(emptySummary(id))
	}
	r.keepAndReport(Damage{Path: path, To: fileBytes, Cause: "the header and the manifest are both damaged", FirstOffset: base}, fileBytes)
	unreadable := emptySummary(identity{base: base})
	unreadable.sealed = true
	r.markUnsaved(r.keep(unreadable))
	return nil
}

// readHeader returns a zero identity if the header is not sound.
func (l *Log) readHeader(path string) (id identity, fileBytes int64, err error) {
	file, err := l.store.files.open(path, vfs.Read)
	if err != nil {
		return identity{}, 0, err
	}
	defer file.Close()
	header := make([]byte, segmentHeaderBytes)
	n, _ := file.ReadAt(header, 0) // an unreadable header is an unsound one
	id, _ = parseHeader(header[:n])
	fileBytes, err = file.Size()
	return id, fileBytes, err
}

// resume reads a segment that the manifest does not show as sealed. All that
// listed describes was synced.
func (r *recovery) resume(listed summary) error {
	if r.state.open || r.unsure {
		// An index is written only when a segment is complete.
		s, x, err := readIndex(r.store.fs, segmentPath(r.dir, listed.base, indexSuffix))
		if err == nil && s.identity == listed.identity {
			s.sealed = true
			seg := r.keep(s)
			r.markUnsaved(seg)
			if r.state.open {
				r.storeIndex(seg, x) // it may not have been synced
			}
			return nil
		}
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
	whole := r.judgeTail(&listed, found) && len(found.holes) == 0

	seg := r.keep(found.summary)
	seg.recovered = true
	seg.live, r.active, r.allocated = found.index, seg, found.fileBytes
	if !found.headerOK && found.fileBytes >= segmentHeaderBytes {
		r.mendHeader(seg)
	}
	// A killed process leaves bytes that readers must not see before they are synced.
	if (r.state.open || r.unsure) && found.fileBytes > 0 {
		if err := r.syncFile(seg.path()); err != nil {
			whole, r.cut = false, true
		}
	}
	if !whole {
		r.seal()
	}
	return nil
}

// judgeTail reports what is wrong after the last good batch, and whether all is well.
func (r *recovery) judgeTail(listed *summary, found *scanResult) bool {
	damage := Damage{
		Path: segmentPath(r.dir, listed.base, segmentSuffix),
		From: found.size, To: max(found.junkTo, listed.size), FirstOffset: found.next,
	}
	ended := found.endMark || !r.state.open && found.size == listed.size
	switch {
	case found.size < listed.size || found.fileBytes < segmentHeaderBytes:
		damage.Cause = "the end of the segment is damaged or missing"
		if found.fileBytes < 0 {
			damage.Cause, damage.To = "the file is missing", 0
		}
		if !r.state.open {
			damage.NextOffset = listed.next
		}
	case ended && found.junkTo == 0:
		return true
	case found.junkTo == 0 && !r.state.open:
		return false // a clean stop, of which the manifest has lost the entry
	default:
		damage.Cause, damage.Torn = "a write was left unfinished, and is cut off", true
	}
	r.cut = true
	r.keepAndReport(damage, found.fileBytes)
	return false
}

func (l *Log) syncFile(path string) error {
	file, err := l.store.files.open(path, vfs.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// settle skips the offsets that may have been used, and records the outcome as
// a clean stop, so that the next start has nothing to do.
func (r *recovery) settle() {
	next := r.next
	if r.unsure {
		next = min(next+reservedOffsets, maxOffset)
	}
	if r.state.open && (r.cut || r.unsure || r.state.readUnsynced) {
		next = max(next, r.state.reserved)
	}
	// Offsets have no gaps within the segment that is being written.
	if r.active != nil && r.active.next != next {
		r.seal()
	}
	r.next = max(r.next, next)
	r.visibleNext = r.next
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
