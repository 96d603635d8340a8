package offsets

import (
	"path/filepath"
	"slices"

	"runnel/internal/storage/vfs"
)

const (
	blockCells = 4096 / cellBytes
	// A compaction leaves as much room as the records take, up to this.
	maxSpareCells = 512 << 10 / cellBytes
	// A file with more than this beyond its records is compacted.
	maxUnusedCells = 1 << 20 / cellBytes
	maxLiveCells   = 128 << 20 / cellBytes
	// maxFileBytes bounds what a damaged file size can make Open allocate.
	maxFileBytes = (maxLiveCells + maxUnusedCells) * cellBytes

	// After this many failures a Put that can do without a rewrite leaves it to
	// Sync, so that a full disk does not slow every call.
	maxEagerRewrites = 2
)

// store writes a record that has just changed.
func (f *File) store(r *record) error {
	f.lastUse++
	r.use = f.lastUse
	if !r.deleted {
		f.byUse.moveToEnd(r)
	}
	f.dirty = true
	f.reshaped = f.reshaped || r.start == 0 || r.deleted || f.behind

	fits := r.start != 0 || f.hasRoomFor(r)
	othersWaiting := f.behind || f.unplaced > 0 && r.start != 0
	if !fits || othersWaiting && f.failedRewrites < maxEagerRewrites {
		if err := f.rewrite(); err == nil || !fits {
			return err
		}
	}
	switch {
	case r.start == 0:
		f.place(r)
		return f.writeCells(r.encode(f.scratch()), r.start)
	case f.behind:
		// The rest of the record may be what the file lacks.
		return f.writeCells(r.encode(f.scratch()), r.start)
	case r.deleted:
		// All three entries, so that no damage brings the bookmark back.
		for slot := range entriesPerRecord {
			r.encodeEntry(cellAt(f.scratch(), slot), slot)
		}
		return f.writeCells(f.scratch()[:entriesPerRecord*cellBytes], r.entryNumber(0))
	case r.round != f.round:
		r.slot, r.round = (r.slot+1)%entriesPerRecord, f.round
	}
	f.noteMoved(r)
	return f.writeEntry(r)
}

func (f *File) writeEntry(r *record) error {
	entry := cellAt(f.scratch(), 0)
	r.encodeEntry(entry, r.slot)
	return f.writeCells(entry, r.entryNumber(r.slot))
}

// scratch returns room for one record. It needs mu.
func (f *File) scratch() []byte {
	if f.cellBuffer == nil {
		f.cellBuffer = make([]byte, maxRecordCells*cellBytes)
	}
	return f.cellBuffer
}

func (f *File) hasRoomFor(r *record) bool { return f.nextCell+recordCells(len(r.Tag)) <= f.cells }

func (f *File) place(r *record) {
	r.start = f.nextCell
	f.nextCell += recordCells(len(r.Tag))
	f.unplaced--
}

func (f *File) writeCells(cells []byte, number int) (err error) {
	if f.handle == nil {
		f.handle, err = f.fsys.Open(f.path, vfs.Write)
	}
	if err == nil {
		_, err = f.handle.WriteAt(cells, int64(number)*cellBytes)
	}
	if err != nil {
		f.behind = true
	}
	return err
}

// fittingCells is the size of a freshly compacted file.
func (f *File) fittingCells() int {
	return (f.liveCells + min(f.liveCells, maxSpareCells) + blockCells) / blockCells * blockCells
}

func (f *File) oversized() bool {
	return f.cells > min(4*f.fittingCells(), f.liveCells+maxUnusedCells)
}

// rewrite replaces the file with a compact one, whose name Sync makes durable.
// After an error the old file is still in use.
func (f *File) rewrite() error {
	f.keepAside()
	records := slices.Collect(f.byUse.all)
	file := blankFile(f.fittingCells())
	next := 1
	for _, r := range records {
		moved := *r
		moved.start = next
		next += len(moved.encode(file[next*cellBytes:])) / cellBytes
	}
	var err error
	if f.cells == 0 {
		err = vfs.EnsureDir(f.fsys, filepath.Dir(f.path))
	}
	if err == nil {
		err = vfs.Replace(f.fsys, f.path, file)
	}
	if err != nil {
		f.failedRewrites = min(f.failedRewrites+1, maxEagerRewrites)
		return err
	}

	f.releaseHandle()
	f.cells, f.nextCell, f.unplaced = len(file)/cellBytes, 1, len(records)
	for _, r := range records {
		f.place(r)
	}
	f.behind, f.nameDurable, f.reshaped, f.failedRewrites = false, false, true, 0
	return nil
}

// overwrite brings the file up to date where it is, for when there is no space
// for a new one.
func (f *File) overwrite() error {
	file := blankFile(f.cells)
	for _, r := range f.records {
		if r.start != 0 {
			r.encode(file[r.start*cellBytes:])
		}
	}
	f.behind = false
	return f.writeCells(file, 0)
}

// keepAside tries only once: the bookmarks matter more than the evidence.
func (f *File) keepAside() {
	if f.damagedBytes > 0 {
		_, _ = vfs.KeepAside(f.fsys, f.path, 0, f.damagedBytes)
		f.damagedBytes = 0
	}
}

func (f *File) releaseHandle() {
	if f.handle != nil && f.handle != f.syncing {
		_ = f.handle.Close() // its writes are in the file that replaced it
	}
	f.handle = nil
}
