package seglog

import (
	"io"

	"runnel/internal/buffers"
)

// window reads a file through one buffer. Pages that cannot be read come back
// as zeros, so that they cost only the batches that lie in them.
type window struct {
	file     io.ReaderAt
	size     int64
	buffer   *buffers.Buffer
	position int64 // of the buffer's first byte

	unreadableTo int64
	// shortage is a read error that says nothing about the file.
	shortage error
}

// read returns n bytes, fewer only at the end of the file. They are borrowed
// until the next read.
func (w *window) read(position int64, n int) []byte {
	n = int(max(min(int64(n), w.size-position), 0))
	if n == 0 {
		return nil
	}
	if position < w.position || position+int64(n) > w.position+int64(len(w.buffer.B)) {
		// Starting a little early keeps a batch's frame in view with its payload.
		w.fill(max(position-frameBytes, 0))
	}
	return w.buffer.B[position-w.position:][:n]
}

func (w *window) fill(position int64) {
	w.position = position
	w.buffer.B = w.buffer.B[:min(int64(cap(w.buffer.B)), w.size-position)]
	data := w.buffer.B
	n, _ := w.file.ReadAt(data, position)
	if n == len(data) {
		return
	}
	for len(data) > 0 {
		page := data[:min(int64(len(data)), pageBytes-position%pageBytes)]
		n, err := w.file.ReadAt(page, position)
		if isShortage(err) {
			w.shortage = err
		} else if n < len(page) {
			w.unreadableTo = max(w.unreadableTo, position+int64(len(page)))
		}
		clear(page[n:])
		data, position = data[len(page):], position+int64(len(page))
	}
}
