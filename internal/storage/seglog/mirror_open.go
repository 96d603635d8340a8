package seglog

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"runnel/internal/storage/journal"
	"runnel/internal/storage/vfs"
)

// OpenMirror opens the log in dir to be kept equal to another. It writes
// nothing. What is damaged, and all after it, counts as missing.
func (s *Store) OpenMirror(dir string) (*Mirror, error) {
	l, err := s.newLog(dir)
	if err != nil {
		return nil, fmt.Errorf("seglog: %w", err)
	}
	l.segmentBytes, l.mirrored = maxSegmentBytes, true
	m := &Mirror{log: l, compressedAtBegin: math.MinInt64}
	m.compressedStamp.Store(math.MinInt64)
	if err := m.load(); err != nil {
		l.leaveStore()
		return nil, fmt.Errorf("seglog: %w", err)
	}
	return m, nil
}

func (m *Mirror) load() error {
	l := m.log
	entries, err := l.store.fs.List(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	manifest, contents, err := journal.Open(l.store.fs, filepath.Join(l.dir, manifestName))
	if err != nil {
		return err
	}
	// A killed process may have left it in memory only.
	if err := manifest.Sync(); err != nil {
		return err
	}
	state, listed, sound := replayManifest(contents.Entries)
	l.manifest, l.start, l.next, l.droppedGaps = manifest, state.start, state.next, state.gaps
	l.producers.marks = state.marks
	l.blank = hasNoFiles(entries)
	r := &recovery{Log: l, state: state}
	present, indexed, err := r.sortFiles(entries)
	if err != nil {
		return err
	}
	for base := range present {
		m.newestFile = max(m.newestFile, base)
	}
	m.clean = state.mirrored && sound && !contents.Torn && !contents.Damaged
	for _, s := range listed {
		if !present[s.base] || l.active != nil || !s.sealed && r.compressed[s.base] != 0 || s.sealed && !slices.Contains(indexed, s.base) {
			break
		}
		if s.sealed {
			r.keep(s)
		} else if err := m.loadActive(r, s); err != nil {
			return err
		}
	}
	if len(l.segments) < len(listed) {
		m.clean = false
		l.producers.replace(nil)
	}
	m.clean = m.clean && len(m.orphanFiles(entries)) == 0
	return nil
}

// loadActive keeps a segment that is not sealed up to its first fault.
func (m *Mirror) loadActive(r *recovery, listed summary) error {
	l := m.log
	found, err := l.scanSegment(listed.identity, math.MaxInt64)
	if err != nil || !found.headerOK {
		return err
	}
	m.clean = m.clean && found.endMark && found.junkTo == 0 && len(found.holes) == 0
	if len(found.holes) > 0 {
		if found, err = l.scanSegment(listed.identity, found.holes[0].From); err != nil {
			return err
		}
	}
	if found.size < listed.size {
		l.producers.replace(nil)
	}
	if err := vfs.SyncFile(l.store.fs, found.path); err != nil {
		if isShortage(err) {
			return err
		}
		return nil
	}
	l.takeInProducers(found.marks)
	l.activate(r.keep(found.summary), found)
	return nil
}

// activate makes the last segment, as a scan found it, the one being written.
func (l *Log) activate(seg *segment, found *scanResult) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seg.live, l.active, l.allocated, l.synced = found.index, seg, found.fileBytes, seg.summary
}

// orphanFiles returns the names of the segment files and indexes that the mirror does not count.
func (m *Mirror) orphanFiles(entries []vfs.Entry) (names []string) {
	counted := make(map[string]bool)
	for _, seg := range m.log.segments {
		counted[filepath.Base(seg.path())], counted[filepath.Base(seg.indexPath())] = true, seg.sealed
	}
	for _, entry := range entries {
		ours := entry.Name == compressingName
		for _, suffix := range [...]string{segmentSuffix, compressedSuffix, indexSuffix} {
			_, is := baseOf(entry.Name, suffix)
			ours = ours || is
		}
		if ours && !counted[entry.Name] {
			names = append(names, entry.Name)
		}
	}
	return names
}

// cleanUp makes the folder hold just what the mirror counts, durably, and marks it
// as a mirror's. The caller holds compressMu and writeMu.
func (m *Mirror) cleanUp() error {
	l := m.log
	// A replay must not bring back what is about to be cut off.
	if err := l.forgetLogged(); err != nil {
		return err
	}
	if err := l.ensureDir(); err != nil {
		return err
	}
	entries, err := l.store.fs.List(l.dir)
	if err != nil {
		return err
	}
	// The manifest goes first, or a crash would make files look lost. On a full disk it goes last.
	l.manifestStale = true
	_ = l.saveManifest()
	for _, name := range m.orphanFiles(entries) {
		if err := l.remove(filepath.Join(l.dir, name)); err != nil {
			return err
		}
	}
	if err := l.store.fs.SyncDir(l.dir); err != nil {
		return err
	}
	if l.manifestBehind {
		if err := l.saveManifest(); err != nil {
			return err
		}
	}
	if seg := l.active; seg != nil {
		file, err := l.store.files.acquire(seg, vfs.Write)
		if err != nil {
			return err
		}
		defer l.store.files.release(file)
		l.allocated = seg.size
		if err := file.Truncate(seg.size); err != nil {
			return err
		}
		_, _ = file.WriteAt(seg.appendEndMark(nil, seg.size), seg.size) // without it the end only looks torn
		if err := file.Sync(); err != nil {
			return err
		}
	}
	m.clean = true
	return nil
}
