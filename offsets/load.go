package offsets

import (
	"errors"
	"fmt"

	"runnel/internal/storage/vfs"
)

var (
	errBadCell   = errors.New("checksum mismatch")
	errWrongSize = errors.New("the file was cut short or extended")
)

// fragments gathers the intact cells of one record.
type fragments struct {
	record
	tag       []byte
	partsSeen uint // a bit for each part of the tag
	hasEntry  bool
	cellsSeen int
}

// loader reads a file cell by cell.
type loader struct {
	inOrder []*fragments

	badCells     int
	firstBadByte int
}

// load fills an empty File from the bytes on disk, and describes any damage.
func (f *File) load(file vfs.Salvaged) (damage, err error) {
	var l loader
	wantBytes := int64(-1)
	for number := range len(file.Data) / cellBytes {
		c := cellAt(file.Data, number)
		switch {
		case !c.intact(number):
			l.reject(number)
		case number == 0 && c.kind() == kindHeader:
			if c.version() > formatVersion {
				return nil, fmt.Errorf("offsets: %s: format %d is newer than this program's %d", f.path, c.version(), formatVersion)
			}
			wantBytes = c.reference() * cellBytes
		case number == 0:
			l.reject(number)
		case c.kind() != kindBlank:
			l.take(c, number)
		}
	}
	f.adopt(l.inOrder)
	f.cells = max(f.nextCell, (len(file.Data)+cellBytes-1)/cellBytes)

	position, cause := l.firstBadByte, file.Fault
	if l.badCells == 0 {
		position = len(file.Data)
	}
	switch {
	case cause != nil:
	case l.badCells > 0:
		cause = fmt.Errorf("%w in %d of %d cells", errBadCell, l.badCells, len(file.Data)/cellBytes)
	case wantBytes != int64(len(file.Data)):
		cause = errWrongSize
	default:
		return nil, nil
	}
	f.behind, f.damagedBytes = true, int64(len(file.Data))
	return fmt.Errorf("offsets: %s: byte %d: %w", f.path, position, cause), nil
}

func (l *loader) reject(number int) {
	if l.badCells == 0 {
		l.firstBadByte = number * cellBytes
	}
	l.badCells++
}

// take adds a cell to its record, or rejects it if it cannot belong where it is.
func (l *loader) take(c cell, number int) {
	if c.tagLength() == 0 || c.reference() < 1 || c.reference() > int64(number) {
		l.reject(number)
		return
	}
	start, parts := int(c.reference()), tagCells(c.tagLength())
	index := number - start
	isTag := c.kind() == kindTag && c.part() < parts && (index == c.part() || index == parts+entriesPerRecord+c.part())
	isEntry := c.kind() == kindEntry && index >= parts && index < parts+entriesPerRecord
	if !isTag && !isEntry {
		l.reject(number)
		return
	}
	found := l.fragmentsAt(start, c.tagLength())
	if found == nil {
		l.reject(number)
		return
	}
	found.cellsSeen++
	if isTag {
		copy(found.tag[c.part()*tagBytesPerCell:], c.payload())
		found.partsSeen |= 1 << c.part()
	} else if !found.hasEntry || c.use() > found.use {
		found.hasEntry, found.slot = true, index-parts
		found.decodeEntry(c)
	}
}

// fragmentsAt returns nil for a record that would overlap the one before it.
func (l *loader) fragmentsAt(start, tagLength int) *fragments {
	if len(l.inOrder) > 0 {
		last := l.inOrder[len(l.inOrder)-1]
		if last.start == start && len(last.tag) == tagLength {
			return last
		}
		if start < last.start+recordCells(len(last.tag)) {
			return nil
		}
	}
	found := &fragments{record: record{start: start}, tag: make([]byte, tagLength)}
	l.inOrder = append(l.inOrder, found)
	return found
}

// adopt keeps the newest usable record of each tag.
func (f *File) adopt(all []*fragments) {
	for _, found := range all {
		cells := recordCells(len(found.tag))
		f.nextCell = found.start + cells
		f.lastUse = max(f.lastUse, found.use)
		if !found.hasEntry || found.partsSeen != 1<<tagCells(len(found.tag))-1 {
			continue
		}
		found.Tag = string(found.tag)
		rival := f.records[found.Tag]
		// A power cut can leave a record without its spare cells, or undo the
		// deletion of its predecessor. Both are harmless until damage strikes.
		if found.cellsSeen < cells || rival != nil && !rival.deleted {
			f.behind = true
		}
		if rival == nil || found.use > rival.use {
			kept := found.record
			f.records[found.Tag] = &kept
		}
	}
	for tag, r := range f.records {
		if r.deleted {
			delete(f.records, tag)
		} else {
			f.liveCells += recordCells(len(tag))
		}
	}
	f.byUse = sortedByUse(f.records)
}
