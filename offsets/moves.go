package offsets

import (
	"cmp"
	"fmt"
	"io/fs"
	"path/filepath"
)

// TakeMoves is the alternative to Sync for a program with a write-ahead log, in
// which one sync can cover many files. It returns the bookmarks that were moved
// since the last TakeMoves or Sync, in the form that [RedoMoves] reads, and gives up
// the file's descriptor. The caller keeps them durable until a later Sync has succeeded.
//
// It reports false, and Sync is needed, if anything but moves has happened.
func (f *File) TakeMoves() (moves []byte, ok bool) {
	// A Sync that is under way may yet fail.
	if !f.syncMu.TryLock() {
		return nil, false
	}
	defer f.syncMu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed || f.behind || f.reshaped || f.dirty && !f.nameDurable {
		return nil, false
	}
	for r := f.moved; r != nil; r = r.nextMoved {
		if r.use > f.takenUse {
			entry := cellAt(f.scratch(), 0)
			r.encodeEntry(entry, r.slot)
			moves = append(append(moves, entry...), r.Tag...)
		}
	}
	f.takenUse = f.lastUse
	f.releaseHandle()
	return moves, true
}

// noteMoved adds a record to those that were moved since the last sync began.
func (f *File) noteMoved(r *record) {
	if !r.listed {
		r.listed, r.nextMoved, f.moved = true, f.moved, r
	}
}

// endMoves empties that list for a sync. It writes again what TakeMoves has taken,
// since a write that failed with no descriptor open may be reported to nobody.
func (f *File) endMoves() (err error) {
	for r := f.moved; r != nil; r = f.moved {
		if r.use <= f.takenUse && !r.deleted {
			err = cmp.Or(err, f.writeEntry(r))
		}
		f.moved, r.listed, r.nextMoved = r.nextMoved, false, nil
	}
	return err
}

// RedoMoves durably applies results of [File.TakeMoves], joined in their order, to
// a file that is not open. It leaves a bookmark alone that has since been changed
// or deleted, and does nothing if the file is missing. Damage is left for [Open] to report.
func RedoMoves(path string, moves []byte, options Options) error {
	options.OnDamage = nil
	f, err := Open(path, options)
	if err != nil || f.cells == 0 || len(f.records) == 0 && f.behind {
		return err
	}
	for len(moves) > 0 {
		if len(moves) < cellBytes || len(moves) < cellBytes+cell(moves).tagLength() {
			return fmt.Errorf("offsets: the moves are cut short: %w", fs.ErrInvalid)
		}
		entry := cellAt(moves, 0)
		tag := moves[cellBytes:][:entry.tagLength()]
		moves = moves[cellBytes+len(tag):]
		r := f.records[string(tag)]
		if r == nil {
			continue
		}
		if entry.use() > r.use {
			// The entry that is on the disk stays, to fall back on.
			if !r.listed {
				r.slot = (r.slot + 1) % entriesPerRecord
			}
			r.decodeEntry(entry)
		}
		f.noteMoved(r)
	}
	// A killed process may have left later changes, or a new file's name, in memory only.
	defer f.releaseHandle()
	f.takenUse = ^uint64(0)
	err = cmp.Or(f.endMoves(), f.writeCells(nil, 0))
	if err == nil {
		err = cmp.Or(f.handle.Sync(), f.fsys.SyncDir(filepath.Dir(path)))
	}
	return wrap(err)
}
