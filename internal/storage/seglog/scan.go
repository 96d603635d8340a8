package seglog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"

	"runnel/internal/buffers"
	"runnel/internal/storage/vfs"
)

// scanResult is what a pass over every byte of a segment found.
type scanResult struct {
	summary
	index *index
	marks marks
	// path is the file that was read.
	path string
	// holes are the bad stretches that have a good batch after them.
	holes []Damage
	// syncedTo is how far the batches prove that the file was synced.
	syncedTo int64
	// fileBytes is the size of the file, or -1 if it is missing.
	fileBytes  int64
	headerOK   bool
	compressed bool
	// endMark says that the last batch is followed by its end mark, and junkTo is
	// the end of any bytes after that which are not zero.
	endMark bool
	junkTo  int64
	// unreadableTo is the end of the last bytes that the disk could not read.
	unreadableTo int64
}

// scanSegment finds every good batch in the first limit bytes of a segment.
func (l *Log) scanSegment(id identity, limit int64) (*scanResult, error) {
	result := &scanResult{summary: emptySummary(id), index: new(index), fileBytes: -1}
	result.path = segmentPath(l.dir, id.base, segmentSuffix)
	file, size, err := openSized(func() (vfs.File, error) {
		return openSegment(l.store.fs, l.store.files.decompressors, l.dir, id, vfs.Read)
	})
	switch {
	case isShortage(err):
		return nil, err
	case errors.Is(err, fs.ErrNotExist):
		return result, nil
	case err != nil:
		result.fileBytes = 0
		return result, nil // a file that cannot be opened is a damaged one
	}
	defer file.Close()
	_, result.compressed = file.(*compressedFile)
	if result.compressed {
		result.path = segmentPath(l.dir, id.base, compressedSuffix)
	}
	result.fileBytes = size
	size = min(size, limit)
	s := scanner{
		window:       window{file: file, size: size, buffer: buffers.Get(int(min(size, 2*headBytes)))},
		labeler:      newLabeler(l.store.options.Labels),
		result:       result,
		maxProducers: l.store.options.MaxProducers,
	}
	defer s.buffer.Release()
	err = s.run()
	result.unreadableTo = s.unreadableTo
	return result, cmp.Or(s.shortage, err)
}

// openSized opens a file for reading. It tries twice, since a passing fault
// would otherwise cost all that the file holds.
func openSized(open func() (vfs.File, error)) (file vfs.File, size int64, err error) {
	for range 2 {
		file, err = open()
		if err != nil {
			continue
		}
		size, err = file.Size()
		if err == nil {
			return file, size, nil
		}
		file.Close()
	}
	return nil, 0, err
}

type scanner struct {
	window
	labeler      *labeler
	result       *scanResult
	maxProducers int
}

func (s *scanner) run() error {
	r := s.result
	stored, ok := parseHeader(s.read(0, segmentHeaderBytes))
	r.headerOK = ok && stored == r.identity
	for position := r.size; position+frameBytes <= s.size; {
		b, err := s.batchAt(position)
		if errors.Is(err, ErrUnsupported) {
			return fmt.Errorf("%s: byte %d: %w", r.path, position, err)
		}
		labels := s.labeler.take()
		if err != nil {
			position = s.nextFrame(position + 1)
			continue
		}
		if position > r.size {
			r.holes = append(r.holes, Damage{
				Path: r.path, From: r.size, To: position, Cause: errChecksum.Error(),
				FirstOffset: r.next, NextOffset: b.first,
			})
		}
		r.add(&b)
		r.index.add(&b, &labels)
		r.syncedTo = max(r.syncedTo, b.syncedTo)
		position = b.end()
	}
	s.examineTail()
	return nil
}

// batchAt checks the batch at position, and leaves its labels in the labeler.
func (s *scanner) batchAt(position int64) (batch, error) {
	id := &s.result.identity
	f, ok := id.parseFrame(s.read(position, frameBytes), position)
	end := position + int64(f.size)
	if !ok || end > s.size {
		return batch{}, errChecksum
	}
	crc := f.crcSeed
	for at := position + frameBytes; at < end; {
		piece := s.read(at, int(min(end-at, headBytes)))
		crc = crc32.Update(crc, castagnoli, piece)
		at += int64(len(piece))
	}
	if crc != f.crc {
		return batch{}, errChecksum
	}
	head := s.read(position, min(f.size, headBytes))
	b, err := id.parseBatch(head, position)
	if err != nil {
		return batch{}, err
	}
	if b.first < s.result.next || b.size > headBytes && b.count != 1 {
		return batch{}, errMalformed
	}
	cursor := recordCursor{body: span{to: b.recordsAt}}
	for i := range b.count {
		changed, ok := cursor.next(head, b.size)
		if !ok {
			return batch{}, errMalformed
		}
		if i == 0 || changed&hasHeader != 0 {
			s.labeler.add(cursor.header(head))
		}
	}
	if b.producerAt != 0 {
		key, latest := b.producer(head)
		s.result.marks.raise(key, latest)
		if len(s.result.marks) > 2*s.maxProducers {
			s.result.marks.trim(s.maxProducers)
		}
	}
	return b, nil
}

var zeros [256]byte

// nextFrame returns the first position from the given one where a batch might start.
func (s *scanner) nextFrame(position int64) int64 {
	for position+frameBytes <= s.size {
		data := s.read(position, headBytes)
		for ; len(data) >= frameBytes; data, position = data[1:], position+1 {
			// No frame lies within padding, though one may start in its last bytes.
			for len(data) >= len(zeros)+frameBytes && bytes.HasPrefix(data, zeros[:]) {
				data, position = data[len(zeros)-frameBytes:], position+int64(len(zeros)-frameBytes)
			}
			if _, ok := s.result.parseFrame(data, position); ok {
				return position
			}
		}
	}
	return s.size
}

func (s *scanner) examineTail() {
	r := s.result
	position := r.size
	r.endMark = bytes.Equal(s.read(position, frameBytes), r.appendEndMark(nil, position))
	if r.endMark {
		position += frameBytes
	}
	for position < s.size {
		data := s.read(position, headBytes)
		if bytes.Count(data, zeros[:1]) < len(data) {
			r.junkTo = position + int64(len(bytes.TrimRight(data, "\x00")))
		}
		position += int64(len(data))
	}
}
