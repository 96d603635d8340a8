package seglog

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/journal"
	"runnel/internal/storage/vfs"
)

// PurgeClosed drops every record of a log that is not open, also those that the commit
// log still holds. It reads no segment, and needs no room on the disk.
func (s *Store) PurgeClosed(dir string) error {
	entries, err := s.fs.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if hasNoFiles(entries) {
		return s.options.CommitLog.Unreplayed(dir)
	}
	path := filepath.Join(dir, manifestName)
	manifest, contents, err := journal.Open(s.fs, path)
	if err != nil {
		return err
	}
	state, _, sound := replayManifest(contents.Entries)
	if !sound || contents.Damaged || len(contents.Entries) == 0 {
		return fmt.Errorf("seglog: %s does not say which offsets were used", path)
	}
	state.next = max(state.next, state.reserved)
	if contents.Torn || state.mirrored {
		state.next = min(state.next+reservedOffsets, maxOffset)
	}
	state = logState{start: state.next, next: state.next, marks: state.marks}
	entry := encodeManifestEntry(&state, nil)
	err = errors.Join(vfs.EnsureDir(s.fs, dir), s.fs.SyncDir(dir))
	if err == nil {
		err = manifest.Append(entry, func() [][]byte { return [][]byte{entry} })
	}
	if err != nil {
		return err
	}
	for _, file := range entries {
		for _, suffix := range [...]string{segmentSuffix, compressedSuffix, indexSuffix} {
			if base, ok := baseOf(file.Name, suffix); ok && base < state.start {
				_ = s.fs.Remove(filepath.Join(dir, file.Name)) // recovery tries again
			}
		}
	}
	s.fs.SettleSpace(dir)
	return nil
}

// LatestStampOfClosed returns the highest stamp that can be read in logs that could not be
// opened, and in what the commit log still holds. It writes nothing.
func (s *Store) LatestStampOfClosed(dirs []string) (latest int64) {
	reading := NewStore(Options{FS: vfs.ReadOnly(s.options.FS), Labels: s.options.Labels})
	defer reading.Close()
	newest := make(map[string]identity)
	for _, dir := range dirs {
		l, err := reading.Open(dir, LogOptions{})
		if err != nil {
			continue
		}
		latest = max(latest, l.Stats().Stamp)
		if n := len(l.segments); n > 0 {
			newest[dir] = l.segments[n-1].identity
		}
		_ = l.Close() // it cannot write what recovery wanted to
	}
	s.options.CommitLog.EachUnreplayed(func(dir string, entries []commitlog.Entry) {
		for _, entry := range entries {
			id, known := newest[dir]
			if entry.Kind == commitlog.Created && !known {
				newest[dir], _ = parseHeader(entry.Data[:min(len(entry.Data), segmentHeaderBytes)])
			}
			if p, ok := parsePiece(entry.Data); ok && entry.Kind == commitlog.Appended && uint32(id.salt) == p.salt {
				latest = max(latest, id.latestStamp(p))
			}
		}
	})
	return latest
}

func (id *identity) latestStamp(p piece) (latest int64) {
	for at := 0; at < len(p.data); {
		b, err := id.parseBatch(p.data[at:], p.position+int64(at))
		if err != nil {
			break
		}
		latest, at = max(latest, b.stamp), at+b.size
	}
	return latest
}

// MarkDeleted says that the log's folder is about to be removed, and that its owner will
// never open what a crash leaves of it. Nothing of it is then synced that nobody waits for.
func (l *Log) MarkDeleted() { l.logged.deleted.Store(true) }

// MarkDeleted is [Log.MarkDeleted].
func (m *Mirror) MarkDeleted() { m.log.MarkDeleted() }
