// Package live delivers QoS 0 without the disk. It encodes a message once for all the clients that take it
// as it is, and keeps it for each within a share of the memory.
package live

import (
	"sync"
	"sync/atomic"

	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/buffers"
	"runnel/internal/ranges"
)

const (
	// Any client may have freeBytes waiting, and up to maxBytes while the share lasts.
	freeBytes, maxBytes = 16 << 10, 8 << 20
	// maxItemBytes is the size to which an item's buffer grows.
	maxItemBytes = 64 << 10
	// minSharedBodyBytes is the size from which all clients share one copy of a body.
	minSharedBodyBytes = 16 << 10
)

// Queue is the QoS 0 messages that wait for one client, as packets.
type Queue struct {
	mu    sync.Mutex
	items []Item
	// bytes counts the buffers, and bodyBytes the shared bodies.
	bytes, bodyBytes int64
	closed           bool
}

// Item is some packets that leave together.
type Item struct {
	Packets *buffers.Buffer
	Tally
	// body, if not nil, is the rest of the only packet.
	body *sharedBody
	// after is the ID below which the session's stored messages came earlier.
	after int64
}

// Tally counts some deliveries and the bytes of their bodies.
type Tally struct{ Count, Bytes int64 }

func (t *Tally) Add(more Tally) { t.Count, t.Bytes = t.Count+more.Count, t.Bytes+more.Bytes }

type sharedBody struct {
	data  []byte
	users atomic.Int32
	share *host.Budget
}

func (b *sharedBody) release() {
	if b.users.Add(-1) == 0 {
		b.share.Add(-int64(len(b.data)))
	}
}

// resize counts a change of the buffers, and reports whether there is room for it. It needs mu.
func (q *Queue) resize(share *host.Budget, change int64) bool {
	beyond := max(q.bytes+change-freeBytes, 0) - max(q.bytes-freeBytes, 0)
	// None holds more than it leaves free, or one that has stopped reading would make all others lose messages.
	most := max(min(share.Free(), maxBytes), freeBytes)
	if change > 0 && q.bytes+q.bodyBytes >= most || beyond != 0 && !share.Take(beyond) {
		return false
	}
	q.bytes += change
	return true
}

// push reports whether there was room. It needs mu.
func (q *Queue) push(share *host.Budget, packets []byte, sum Tally, after int64, body *sharedBody) bool {
	size := len(packets)
	if n := len(q.items); n > 0 && body == nil {
		last := &q.items[n-1]
		if last.body == nil && last.after == after {
			if len(last.Packets.B)+len(packets) <= cap(last.Packets.B) {
				last.Packets.B = append(last.Packets.B, packets...)
				last.Add(sum)
				return true
			}
			size = max(size, min(2*cap(last.Packets.B), maxItemBytes))
		}
	}
	if !q.resize(share, int64(buffers.Capacity(size))) {
		return false
	}
	buffer := buffers.Get(size)
	buffer.B = append(buffer.B, packets...)
	if body != nil {
		body.users.Add(1)
		q.bodyBytes += int64(len(body.data))
	}
	q.items = append(q.items, Item{buffer, sum, body, after})
	return true
}

// NextAfter returns the after of the first item.
func (q *Queue) NextAfter() (after int64, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) == 0 {
		return 0, false
	}
	return q.items[0].after, true
}

// Pop returns the first item, whose buffer and body the caller must release.
func (q *Queue) Pop(share *host.Budget) Item {
	q.mu.Lock()
	defer q.mu.Unlock()
	first := q.items[0]
	q.items = ranges.Splice(q.items, 0, 1, nil)
	q.resize(share, -int64(cap(first.Packets.B)))
	if first.body != nil {
		q.bodyBytes -= int64(len(first.body.data))
	}
	return first
}

func (q *Queue) Close(share *host.Budget) {
	q.mu.Lock()
	q.closed = true
	count := len(q.items)
	q.mu.Unlock()
	for range count {
		item := q.Pop(share)
		item.Packets.Release()
		if item.body != nil {
			item.body.release()
		}
	}
}
