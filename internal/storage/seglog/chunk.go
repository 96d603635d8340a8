package seglog

import (
	"hash/crc32"
	"io"

	"runnel/internal/buffers"
	"runnel/internal/storage/vfs"
)

// load returns a chunk of the block from the batch at position on, read and
// verified. A cached one may date from when the block was shorter, and serves
// if it reaches leastEnd. The caller releases the chunk.
func (l *Log) load(seg *segment, b *block, position, leastEnd int64) (*chunk, error) {
	if position >= b.end {
		return nil, errMalformed
	}
	key := chunkKey{seg, b.position}
	if cached := l.store.chunks.acquire(key, position, leastEnd); cached != nil {
		return cached, nil
	}
	file, err := l.store.files.acquire(seg, vfs.Read)
	if err != nil {
		return nil, err
	}
	defer l.store.files.release(file)

	size := int(min(b.end-position, headBytes))
	c := &chunk{key: key, position: position, end: b.end, buffer: buffers.Get(size)}
	c.buffer.B = c.buffer.B[:size]
	if err = readFull(file, c.buffer.B, position); err == nil {
		err = c.verify(&seg.identity, file)
	}
	if err != nil {
		c.buffer.Release()
		return nil, err
	}
	l.store.chunks.add(c)
	return c, nil
}

// from returns the chunk's bytes from position on.
func (c *chunk) from(position int64) []byte {
	return c.buffer.B[position-c.position:]
}

func (c *chunk) verify(id *identity, file io.ReaderAt) error {
	for position := c.position; position < c.end; {
		data := c.from(position)
		f, ok := id.parseFrame(data, position)
		end := position + int64(f.size)
		// Only a batch with a block to itself may reach beyond what is held.
		alone := position == c.position && end == c.end
		if !ok || end > c.end || !alone && c.end-c.position > headBytes {
			return errChecksum
		}
		held := min(len(data), f.size)
		crc, err := checksumRange(crc32.Update(f.crcSeed, castagnoli, data[frameBytes:held]), file, position+int64(held), end)
		if err != nil {
			return err
		}
		if crc != f.crc {
			return errChecksum
		}
		position = end
	}
	return nil
}

// checksumRange continues a CRC over a range of a file.
func checksumRange(crc uint32, file io.ReaderAt, from, to int64) (uint32, error) {
	err := readPieces(file, from, to, headBytes, func(piece []byte, _ int64) error {
		crc = crc32.Update(crc, castagnoli, piece)
		return nil
	})
	return crc, err
}

// readPieces passes a range of a file to visit, in pieces that are borrowed for the call.
func readPieces(file io.ReaderAt, from, to, pieceBytes int64, visit func(piece []byte, position int64) error) error {
	if from >= to {
		return nil
	}
	buffer := buffers.Get(int(pieceBytes))
	defer buffer.Release()
	for position := from; position < to; position += pieceBytes {
		piece := buffer.B[:min(to-position, pieceBytes)]
		if err := readFull(file, piece, position); err != nil {
			return err
		}
		if err := visit(piece, position); err != nil {
			return err
		}
	}
	return nil
}

func readFull(file io.ReaderAt, dst []byte, position int64) error {
	if n, err := file.ReadAt(dst, position); n < len(dst) {
		return err
	}
	return nil
}
