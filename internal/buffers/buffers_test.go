package buffers

import (
	"bytes"
	"testing"
)

func TestGetLendsAnEmptyBufferThatIsLargeEnough(t *testing.T) {
	for _, size := range []int{-1, 0, 1, 511, 512, 513, 1 << 20, 1<<largestShift - 1, 1 << largestShift, 1<<largestShift + 1} {
		for range 2 { // the second one may have been used
			buffer := Get(size)
			if len(buffer.B) != 0 || cap(buffer.B) < size || cap(buffer.B) > max(2*size, 2<<smallestShift) {
				t.Fatalf("Get(%d) has length %d and capacity %d", size, len(buffer.B), cap(buffer.B))
			}
			buffer.B = append(buffer.B, "used"...)
			buffer.Release()
		}
	}
}

func TestBufferOfAnOddSizeIsNotLentForMore(t *testing.T) {
	for _, capacity := range []int{0, 100, 1000, 5000} {
		(&Buffer{B: make([]byte, capacity)}).Release()
		if got := cap(Get(capacity + 1).B); got <= capacity {
			t.Errorf("Get(%d) has capacity %d", capacity+1, got)
		}
	}
}

func TestGrowKeepsTheContentsAndSeldomMovesThem(t *testing.T) {
	piece := bytes.Repeat([]byte("01234567"), 1<<13)
	const pieces = 128
	buffer, moves := Get(0), 0
	for range pieces {
		before := cap(buffer.B)
		buffer.Grow(len(piece))
		if cap(buffer.B) != before {
			moves++
		}
		if room := cap(buffer.B) - len(buffer.B); room < len(piece) {
			t.Fatalf("there is room for %d bytes", room)
		}
		buffer.B = append(buffer.B, piece...)
	}
	if !bytes.Equal(buffer.B, bytes.Repeat(piece, pieces)) {
		t.Error("the contents have changed")
	}
	if moves > 12 {
		t.Errorf("the contents were moved %d times", moves)
	}
}
