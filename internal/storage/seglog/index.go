package seglog

import (
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"sort"

	"runnel/internal/storage/vfs"
)

const (
	indexMagic = "runlidx\x01"
	// maxIndexBytes is several times what the largest segment needs.
	maxIndexBytes = 32 << 20

	blockUnlabelled = 1
	blockLabelled   = 2
)

var (
	errBadIndex = errors.New("the index is damaged")
	// errEmptyIndex is what a full disk leaves of one.
	errEmptyIndex = errors.New("the index is empty")
)

// block is a run of batches with no gap in bytes or offsets: the unit that is
// indexed and read. It holds up to batchTargetBytes, or one larger batch.
type block struct {
	first, next      int64 // offsets
	position, end    int64 // bytes
	minTime, maxTime int64
	unlabelled       bool
	labels           *labelBits // nil if no record has a label
}

// index lists the sound blocks of a segment in order. Readers go by it alone,
// so bytes that it leaves out are never read.
type index struct {
	blocks []block
}

func (x *index) add(b *batch, labels *labelSet) {
	if b.count == 0 {
		return
	}
	if n := len(x.blocks); n == 0 || !x.blocks[n-1].canTake(b) {
		x.blocks = append(x.blocks, block{first: b.first, position: b.position, minTime: b.time, maxTime: b.time})
	}
	last := &x.blocks[len(x.blocks)-1]
	last.next, last.end = b.next(), b.end()
	last.minTime, last.maxTime = min(last.minTime, b.time), max(last.maxTime, b.time)
	last.unlabelled = last.unlabelled || labels.unlabelled
	if labels.labelled {
		if last.labels == nil {
			last.labels = new(labelBits)
		}
		for i, bits := range labels.bits {
			last.labels[i] |= bits
		}
	}
}

func (k *block) canTake(b *batch) bool {
	return k.end == b.position && k.next == b.first && b.end()-k.position <= batchTargetBytes
}

// from returns the blocks that hold offset or a later one.
func (x *index) from(offset int64) []block {
	return x.blocks[sort.Search(len(x.blocks), func(i int) bool { return x.blocks[i].next > offset }):]
}

// runs yields the first and next offset of each gapless run that the index
// holds between two offsets.
func (x *index) runs(from, to int64) iter.Seq2[int64, int64] {
	return func(yield func(first, next int64) bool) {
		for blocks := x.from(from); len(blocks) > 0 && max(blocks[0].first, from) < to; blocks = blocks[1:] {
			first := max(blocks[0].first, from)
			for len(blocks) > 1 && blocks[1].first == blocks[0].next {
				blocks = blocks[1:]
			}
			if !yield(first, min(blocks[0].next, to)) {
				return
			}
		}
	}
}

// sameBlocks reports whether two indexes lead to the same records.
func (x *index) sameBlocks(other *index) bool {
	return slices.EqualFunc(x.blocks, other.blocks, func(a, b block) bool {
		return a.first == b.first && a.next == b.next && a.position == b.position && a.end == b.end
	})
}

// upTo returns the index of the earlier state of its segment that s describes.
func (x *index) upTo(s *summary) *index {
	kept := slices.Clone(x.blocks[:sort.Search(len(x.blocks), func(i int) bool { return x.blocks[i].position >= s.size })])
	if n := len(kept); n > 0 && kept[n-1].end > s.size {
		kept[n-1].next, kept[n-1].end = s.next, s.size
	}
	return &index{blocks: kept}
}

func encodeIndex(s *summary, x *index) []byte {
	dst := s.append([]byte(indexMagic))
	offset, position := s.base, int64(segmentHeaderBytes)
	for i := range x.blocks {
		b := &x.blocks[i]
		dst = appendUvarint(dst, b.first-offset)
		dst = appendUvarint(dst, b.next-b.first)
		dst = appendUvarint(dst, b.position-position)
		dst = appendUvarint(dst, b.end-b.position)
		dst = binary.AppendVarint(dst, b.minTime-s.baseTime)
		dst = binary.AppendVarint(dst, b.maxTime-b.minTime)
		dst = appendUvarint(dst, bitIf(b.unlabelled, blockUnlabelled)|bitIf(b.labels != nil, blockLabelled))
		if b.labels != nil {
			dst = append(dst, b.labels[:]...)
		}
		offset, position = b.next, b.end
	}
	return appendChecksum(dst)
}

// decodeIndex returns an index that aliases data.
func decodeIndex(data []byte) (summary, *index, error) {
	contents, ok := checkedContents(data, indexMagic)
	if !ok {
		return summary{}, nil, errBadIndex
	}
	d := decoder{rest: contents}
	s := d.summary()
	x := new(index)
	offset, position, count := s.base, int64(segmentHeaderBytes), int64(0)
	for len(d.rest) > 0 {
		var b block
		b.first = offset + d.uvarint()
		b.next = b.first + d.uvarint()
		b.position = position + d.uvarint()
		b.end = b.position + d.uvarint()
		b.minTime = s.baseTime + d.varint()
		b.maxTime = b.minTime + d.varint()
		flags := d.uvarint()
		b.unlabelled = flags&blockUnlabelled != 0
		if flags&blockLabelled != 0 {
			bits := d.take(int64(len(labelBits{})))
			if !d.failed {
				b.labels = (*labelBits)(bits)
			}
		}
		if b.first < offset || b.next <= b.first || b.next > s.next ||
			b.position < position || b.end <= b.position || b.end > s.size {
			d.fail()
		}
		x.blocks = append(x.blocks, b)
		offset, position, count = b.next, b.end, count+b.next-b.first
	}
	if d.failed || count != s.count {
		return summary{}, nil, errBadIndex
	}
	return s, x, nil
}

func readIndex(fsys vfs.FS, path string) (summary, *index, error) {
	data, err := vfs.ReadFile(fsys, path, maxIndexBytes)
	switch {
	case err == nil && len(data) == 0:
		return summary{}, nil, errEmptyIndex
	case err == nil:
		return decodeIndex(data)
	case isShortage(err):
		return summary{}, nil, err
	default:
		return summary{}, nil, errors.Join(errBadIndex, err)
	}
}
