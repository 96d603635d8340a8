package offsets

import (
	"encoding/binary"
	"hash/crc32"
)

const (
	formatVersion = 1
	headerText    = "runnel bookmarks"

	cellBytes        = 32
	payloadAt        = 12
	tagBytesPerCell  = cellBytes - payloadAt
	maxTagBytes      = 255
	entriesPerRecord = 3
	maxRecordCells   = 2*((maxTagBytes+tagBytesPerCell-1)/tagBytesPerCell) + entriesPerRecord

	kindHeader = 'H'
	kindTag    = 'T'
	kindEntry  = 'E'
	kindBlank  = '-'

	flagPinned       = 1
	flagDeleted      = 2
	flagAcknowledged = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// cell is a view of cellBytes bytes.
type cell []byte

func cellAt(cells []byte, index int) cell { return cells[index*cellBytes:][:cellBytes] }

func (c cell) kind() byte      { return c[4] }
func (c cell) version() int    { return int(c[5]) }
func (c cell) tagLength() int  { return int(c[5]) }
func (c cell) part() int       { return int(c[6]) }
func (c cell) flags() byte     { return c[6] }
func (c cell) payload() []byte { return c[payloadAt:] }
func (c cell) offset() int64   { return int64(binary.LittleEndian.Uint64(c[12:])) }
func (c cell) use() uint64     { return binary.LittleEndian.Uint64(c[20:]) }

func (c cell) provisional() int64 { return int64(c[7])<<32 | int64(binary.LittleEndian.Uint32(c[28:])) }

// reference is a header's count of cells, or the first cell of a record.
func (c cell) reference() int64 { return int64(binary.LittleEndian.Uint32(c[8:])) }

func (c cell) checksum(number int) uint32 { return crc32.Update(uint32(number), castagnoli, c[4:]) }
func (c cell) intact(number int) bool     { return binary.LittleEndian.Uint32(c) == c.checksum(number) }
func (c cell) seal(number int)            { binary.LittleEndian.PutUint32(c, c.checksum(number)) }

func (c cell) begin(kind, first, second byte, reference int) {
	clear(c)
	c[4], c[5], c[6] = kind, first, second
	binary.LittleEndian.PutUint32(c[8:], uint32(reference))
}

// record is a bookmark and its place in the file.
type record struct {
	Bookmark
	use     uint64
	deleted bool

	start int    // number of its first cell, or 0 while it is in memory only
	slot  int    // which of its entries is the newest
	round uint64 // File.round when that entry was written

	listed    bool // it is in the list File.moved
	nextMoved *record
	// older and newer are its neighbours in File.byUse.
	older, newer *record
}

func tagCells(tagLength int) int    { return (tagLength + tagBytesPerCell - 1) / tagBytesPerCell }
func recordCells(tagLength int) int { return 2*tagCells(tagLength) + entriesPerRecord }

// entryNumber is the number of the cell that holds one of the record's entries.
func (r *record) entryNumber(slot int) int { return r.start + tagCells(len(r.Tag)) + slot }

func (r *record) encodeEntry(c cell, slot int) {
	var flags byte
	if r.Pinned {
		flags |= flagPinned
	}
	if r.Acknowledged {
		flags |= flagAcknowledged
	}
	if r.deleted {
		flags |= flagDeleted
	}
	c.begin(kindEntry, byte(len(r.Tag)), flags, r.start)
	binary.LittleEndian.PutUint64(c[12:], uint64(r.Offset))
	binary.LittleEndian.PutUint64(c[20:], r.use)
	binary.LittleEndian.PutUint32(c[28:], uint32(r.Provisional))
	c[7] = byte(r.Provisional >> 32)
	c.seal(r.entryNumber(slot))
}

func (r *record) decodeEntry(c cell) {
	r.use, r.Offset, r.Provisional = c.use(), c.offset(), c.provisional()
	r.Pinned, r.Acknowledged, r.deleted = c.flags()&flagPinned != 0, c.flags()&flagAcknowledged != 0, c.flags()&flagDeleted != 0
}

// encode fills the front of out with the whole record, and returns that part.
func (r *record) encode(out []byte) []byte {
	parts := tagCells(len(r.Tag))
	for part := range parts {
		for _, index := range [...]int{part, parts + entriesPerRecord + part} {
			c := cellAt(out, index)
			c.begin(kindTag, byte(len(r.Tag)), byte(part), r.start)
			copy(c.payload(), r.Tag[part*tagBytesPerCell:])
			c.seal(r.start + index)
		}
	}
	for slot := range entriesPerRecord {
		r.encodeEntry(cellAt(out, parts+slot), slot)
	}
	return out[:recordCells(len(r.Tag))*cellBytes]
}

// blankFile returns a file of that many cells, without records.
func blankFile(cells int) []byte {
	file := make([]byte, cells*cellBytes)
	header := cellAt(file, 0)
	header.begin(kindHeader, formatVersion, 0, cells)
	copy(header.payload(), headerText)
	header.seal(0)
	for number := 1; number < cells; number++ {
		c := cellAt(file, number)
		c.begin(kindBlank, 0, 0, 0)
		c.seal(number)
	}
	return file
}
