package wire

import (
	"container/list"
	"sync"
)

// Oversized bounds the writes under way that are larger than their [WriteSize], as
// those of a message with very large properties are. Such a write cannot be split or put
// off, so past the limit the one that has waited longest for its client is given up.
type Oversized struct {
	limit int64

	mu     sync.Mutex
	used   int64
	writes list.List // of *oversizedWrite, oldest first
}

type oversizedWrite struct {
	bytes  int64
	giveUp func()
}

// Exceeds reports whether deliveries of so many bytes are more than the size allows for.
func (s *WriteSize) Exceeds(bytes int) bool { return bytes > s.Gathered+s.Body+smallWriteBytes/4 }

// Begin counts a write until end is called. giveUp must make the write fail, and return at once.
func (o *Oversized) Begin(bytes int64, giveUp func()) (end func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.writes.Len() > 0 && o.used+bytes > o.limit {
		o.remove(o.writes.Front()).giveUp()
	}
	o.used += bytes
	element := o.writes.PushBack(&oversizedWrite{bytes, giveUp})
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.remove(element)
	}
}

// remove may be called twice for one write.
func (o *Oversized) remove(element *list.Element) *oversizedWrite {
	write := o.writes.Remove(element).(*oversizedWrite)
	o.used -= write.bytes
	write.bytes = 0
	return write
}
