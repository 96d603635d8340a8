// Package buffers lends byte slices, so that a connection or a log holds
// memory only while it has data in hand.
package buffers

import (
	"math/bits"
	"sync"
)

const (
	smallestShift = 9
	// Larger buffers are rare, and not worth keeping on a small box.
	largestShift = 22
)

var pools [largestShift - smallestShift + 1]sync.Pool

// Buffer is a borrowed slice. Its holder may change the length of B.
type Buffer struct {
	B []byte
}

// Get lends an empty buffer with room for at least size bytes.
func Get(size int) *Buffer {
	shift := max(bits.Len(uint(max(size, 1)-1)), smallestShift)
	if shift > largestShift {
		return &Buffer{B: make([]byte, 0, size)}
	}
	if buffer, ok := pools[shift-smallestShift].Get().(*Buffer); ok {
		return buffer
	}
	return &Buffer{B: make([]byte, 0, 1<<shift)}
}

// Capacity returns that of the buffer that Get lends for a size.
func Capacity(size int) int {
	shift := max(bits.Len(uint(max(size, 1)-1)), smallestShift)
	if shift > largestShift {
		return size
	}
	return 1 << shift
}

// Release gives the buffer back. No slice of it may be used afterwards.
func (b *Buffer) Release() {
	shift := bits.Len(uint(cap(b.B))) - 1
	if shift < smallestShift || shift > largestShift {
		return
	}
	b.B = b.B[:0]
	pools[shift-smallestShift].Put(b)
}

// Grow makes room for extra more bytes. It may move B, and gives the old
// memory back, so earlier slices of B go stale.
func (b *Buffer) Grow(extra int) {
	if cap(b.B)-len(b.B) >= extra {
		return
	}
	// Beyond the pools Get does not round up, and small steps would copy too often.
	larger := Get(len(b.B) + max(extra, len(b.B)/4))
	larger.B, b.B = b.B, append(larger.B, b.B...)
	larger.Release()
}
