package seglog

import (
	"io"

	"runnel/internal/storage/vfs"
)

// Body is a record's body where it lies in its segment, for sending without
// holding it in memory. Its checksum was verified when the record was read. It
// stays readable until it is closed, even if the segment is dropped.
type Body struct {
	// File holds the body in Size bytes from Position. In a plain segment on the real
	// file system it is also a [syscall.Conn], for use with sendfile.
	File           io.ReaderAt
	Position, Size int64

	cache *fileCache
	open  *openFile
}

// OpenBody returns the body of the entry that Next has just returned. If it
// fails, Next returns that record again or passes over it; see [ErrRecordGone].
func (r *Reader) OpenBody() (Body, error) {
	cache := r.log.store.files
	file, err := cache.acquire(r.segment, vfs.Read)
	if err != nil {
		r.offset--
		if faultErr := r.fault(err); faultErr != nil {
			return Body{}, faultErr
		}
		return Body{}, ErrRecordGone
	}
	var contents io.ReaderAt = file.File
	if compressed, isCompressed := file.File.(*compressedFile); isCompressed {
		contents = compressedBodies{compressed}
	}
	body := r.cursor.body
	return Body{
		File: contents, Position: r.batch.position + int64(body.from), Size: int64(body.to - body.from),
		cache: cache, open: file,
	}, nil
}

// Load returns a copy of the body's first bytes.
func (b *Body) Load(size int) ([]byte, error) {
	data := make([]byte, size)
	if err := readFull(b.File, data, b.Position); err != nil {
		return nil, err
	}
	return data, nil
}

// Close lets go of the file.
func (b *Body) Close() {
	if b.open != nil {
		b.cache.release(b.open)
	}
	*b = Body{}
}

// Hold keeps the bytes of the entry that Next has just returned valid past the
// reader's next call, which spares copying a large Body. The caller releases it.
func (r *Reader) Hold() Held {
	cache := r.log.store.chunks
	cache.share(r.chunk)
	return Held{cache, r.chunk, r.isSpent()}
}

// Held is memory that an entry points into.
type Held struct {
	cache *chunkCache
	chunk *chunk
	spent bool
}

// Release gives the memory back, unless h is the zero value. Call it once.
func (h Held) Release() {
	if h.cache != nil {
		h.cache.release(h.chunk, h.spent)
	}
}
