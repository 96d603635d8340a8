package wire

import "runnel/internal/storage/seglog"

const (
	// MinBorrowBytes is the size from which a body is written from where it was
	// verified, rather than copied into the output.
	MinBorrowBytes = 16 << 10
	// MaxBorrowedBytes bounds such bodies in one write. They are bound by the
	// kernel's copying, which a long write makes cheaper.
	MaxBorrowedBytes = 896 << 10
)

// Borrowed holds bodies that belong in an output buffer and are not copied into it:
// writev puts them in their places.
type Borrowed struct {
	parts []borrowedPart
	held  []seglog.Held
	bytes int
}

type borrowedPart struct {
	at      int
	payload []byte
}

// Hold keeps a log's memory until the write is done.
func (b *Borrowed) Hold(held seglog.Held) { b.held = append(b.held, held) }

// Insert notes bytes of that memory, and where in the buffer they belong.
func (b *Borrowed) Insert(at int, payload []byte) {
	b.parts = append(b.parts, borrowedPart{at, payload})
	b.bytes += len(payload)
}

// Len returns the number of bytes inserted.
func (b *Borrowed) Len() int { return b.bytes }

// Flush writes the buffer with the bodies in their places, and gives them back.
func (b *Borrowed) Flush(to *Output, buffer []byte) error {
	pieces := make([][]byte, 0, 2*len(b.parts)+2)
	from := 0
	for _, part := range b.parts {
		if from < part.at {
			pieces = append(pieces, buffer[from:part.at])
		}
		pieces, from = append(pieces, part.payload), part.at
	}
	if from < len(buffer) {
		pieces = append(pieces, buffer[from:])
	}
	err := to.writePieces(pieces)
	for _, held := range b.held {
		held.Release()
	}
	*b = Borrowed{}
	return err
}
