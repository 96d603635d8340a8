package seglog

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"weak"
)

const (
	segmentSuffix = ".seg"
	indexSuffix   = ".idx"
	nameDigits    = 20

	segmentMagic       = "runlseg\x01"
	segmentHeaderBytes = 44

	summarySealed = 1
	summaryCut    = 2

	// maxOffset leaves room to add to any stored offset without overflow.
	maxOffset = 1 << 62
)

// identity is what a segment's header holds: all that is needed to read its
// batches. The manifest and the index repeat it, so a lost header costs nothing.
type identity struct {
	base      int64
	salt      uint64
	baseTime  int64
	baseStamp int64
}

// summary describes the contents of a segment.
type summary struct {
	identity
	// size is the position after the last batch.
	size int64
	// next is the offset after the last record, and count leaves out gaps.
	next, count int64
	// maxTime is the highest arrival time, and stamp the highest stamp.
	maxTime, stamp int64
	sealed         bool
	// cut says that the segment lost its end, so offsets from next on may have been used.
	cut bool
}

func emptySummary(id identity) summary {
	return summary{identity: id, size: segmentHeaderBytes, next: id.base, stamp: id.baseStamp}
}

func (s *summary) add(b *batch) {
	if s.count == 0 || b.time > s.maxTime {
		s.maxTime = b.time
	}
	s.size, s.next = b.end(), b.next()
	s.count += int64(b.count)
	s.stamp = max(s.stamp, b.stamp)
}

// segment is one file of a log.
type segment struct {
	dir string
	// headerReported keeps a header that could not be repaired from being reported
	// again. Log.writeMu guards it.
	headerReported bool
	// compressedBytes is the size of the compressed file, or 0 while the plain one counts.
	// It changes under both of the log's locks.
	compressedBytes atomic.Int64
	// triedBytes is the size at which compressing was last given up. Log.compressMu guards it.
	triedBytes int64

	// The identity never changes. The rest of the summary, dropped, live and
	// unstored change under both of the log's locks, and can be read under either.
	summary
	dropped bool
	// live is the index of the segment that is being written.
	live *index
	// unstored is the index of a sealed segment that could not be written.
	unstored *index
	// loaded is a sealed segment's index, for as long as some reader uses it.
	// Log.mu guards it.
	loaded weak.Pointer[index]

	// fileCache.mu guards these.
	file    *openFile
	retired bool
}

func segmentPath(dir string, base int64, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%0*d%s", nameDigits, base, suffix))
}

func suffixFor(compressed bool) string {
	if compressed {
		return compressedSuffix
	}
	return segmentSuffix
}

func (s *segment) path() string {
	return segmentPath(s.dir, s.base, suffixFor(s.compressedBytes.Load() != 0))
}

func (s *segment) diskBytes() int64  { return cmp.Or(s.compressedBytes.Load(), s.size) }
func (s *segment) indexPath() string { return segmentPath(s.dir, s.base, indexSuffix) }

// baseOf returns the offset in a file name with the given suffix.
func baseOf(name, suffix string) (int64, bool) {
	digits, ok := strings.CutSuffix(name, suffix)
	base, err := strconv.ParseUint(digits, 10, 64)
	return int64(base), ok && err == nil && len(digits) == nameDigits && base >= 1 && base <= maxOffset
}

func (id *identity) header() []byte {
	dst := []byte(segmentMagic)
	for _, field := range [...]uint64{uint64(id.base), id.salt, uint64(id.baseTime), uint64(id.baseStamp)} {
		dst = binary.LittleEndian.AppendUint64(dst, field)
	}
	return appendChecksum(dst)
}

func parseHeader(header []byte) (identity, bool) {
	fields, ok := checkedContents(header, segmentMagic)
	if !ok || len(header) != segmentHeaderBytes {
		return identity{}, false
	}
	return identity{
		base:      int64(binary.LittleEndian.Uint64(fields)),
		salt:      binary.LittleEndian.Uint64(fields[8:]),
		baseTime:  int64(binary.LittleEndian.Uint64(fields[16:])),
		baseStamp: int64(binary.LittleEndian.Uint64(fields[24:])),
	}, true
}

// appendChecksum appends the CRC of dst.
func appendChecksum(dst []byte) []byte {
	return binary.LittleEndian.AppendUint32(dst, crc32.Checksum(dst, castagnoli))
}

// checkedContents returns what lies between a magic string and a closing CRC.
func checkedContents(data []byte, magic string) ([]byte, bool) {
	end := len(data) - 4
	if end < len(magic) || string(data[:len(magic)]) != magic {
		return nil, false
	}
	return data[len(magic):end], crc32.Checksum(data[:end], castagnoli) == binary.LittleEndian.Uint32(data[end:])
}

func (s *summary) append(dst []byte) []byte {
	dst = appendUvarint(dst, s.base)
	dst = binary.AppendVarint(dst, int64(s.salt))
	dst = binary.AppendVarint(dst, s.baseTime)
	dst = binary.AppendVarint(dst, s.baseStamp)
	dst = appendUvarint(dst, s.size)
	dst = appendUvarint(dst, s.next-s.base)
	dst = appendUvarint(dst, s.count)
	dst = binary.AppendVarint(dst, s.maxTime-s.baseTime)
	dst = binary.AppendVarint(dst, s.stamp-s.baseStamp)
	return appendUvarint(dst, bitIf(s.sealed, summarySealed)|bitIf(s.cut, summaryCut))
}

func (d *decoder) summary() summary {
	var s summary
	s.base = d.uvarint()
	s.salt = uint64(d.varint())
	s.baseTime = d.varint()
	s.baseStamp = d.varint()
	s.size = d.uvarint()
	s.next = s.base + d.uvarint()
	s.count = d.uvarint()
	s.maxTime = s.baseTime + d.varint()
	s.stamp = s.baseStamp + d.varint()
	flags := d.uvarint()
	s.sealed, s.cut = flags&summarySealed != 0, flags&summaryCut != 0
	if s.base < 1 || s.next < s.base || s.next > maxOffset || s.count > s.next-s.base || s.size > maxOffset {
		d.fail()
	}
	return s
}

func bitIf(set bool, bit int64) int64 {
	if set {
		return bit
	}
	return 0
}
