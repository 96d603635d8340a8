package seglog

import (
	"container/list"
	"sync"
	"time"

	"runnel/internal/buffers"
)

// chunkLifetime is how long verified bytes are trusted and kept. It gives the
// memory back when reading stops, and bounds the time between checking a large
// body and sending it from the file.
const chunkLifetime = 2 * time.Second

// chunk is a verified run of whole batches of one block. Of a batch beyond
// headBytes it holds only the head.
type chunk struct {
	key           chunkKey
	position, end int64
	buffer        *buffers.Buffer

	// chunkCache.mu guards these.
	users   int
	element *list.Element // nil once out of the cache; the last user then frees the buffer
}

type chunkKey struct {
	segment       *segment
	blockPosition int64
}

// chunkCache shares chunks between readers, and keeps one for a reader that
// pauses within it, so that a paused reader holds no memory of its own.
type chunkCache struct {
	limit int64

	mu     sync.Mutex
	byKey  map[chunkKey]*chunk
	recent list.List // of *chunk, most recently used first
	bytes  int64
	sweep  *time.Timer // set while a sweep is due
}

func newChunkCache(limit int64) *chunkCache {
	return &chunkCache{limit: limit, byKey: make(map[chunkKey]*chunk)}
}

// acquire returns the cached chunk that covers a range of bytes, or nil.
func (c *chunkCache) acquire(key chunkKey, from, to int64) *chunk {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.byKey[key]
	if found == nil || from < found.position || to > found.end {
		return nil
	}
	found.users++
	c.recent.MoveToFront(found.element)
	return found
}

// add caches a chunk, which the caller goes on using and must release.
func (c *chunkCache) add(added *chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.byKey[added.key]; old != nil {
		c.remove(old)
	}
	added.users, added.element = 1, c.recent.PushFront(added)
	c.byKey[added.key] = added
	c.bytes += int64(cap(added.buffer.B))
	c.shrink(c.limit)
	if c.sweep == nil {
		c.sweep = time.AfterFunc(chunkLifetime, c.empty)
	}
}

// release ends one use. With spent set the chunk is unlikely to be wanted
// again, and its memory is reused while the processor still has it cached.
func (c *chunkCache) release(used *chunk, spent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	used.users--
	switch {
	case used.users > 0:
	case used.element == nil:
		used.buffer.Release()
	case spent:
		c.remove(used)
	}
}

// share adds a user to a chunk that has one.
func (c *chunkCache) share(used *chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	used.users++
}

// empty drops every chunk.
func (c *chunkCache) empty() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sweep != nil {
		c.sweep.Stop()
		c.sweep = nil
	}
	c.shrink(0)
}

func (c *chunkCache) shrink(limit int64) {
	for c.bytes > limit {
		c.remove(c.recent.Back().Value.(*chunk))
	}
}

func (c *chunkCache) remove(old *chunk) {
	delete(c.byKey, old.key)
	c.recent.Remove(old.element)
	old.element = nil
	c.bytes -= int64(cap(old.buffer.B))
	if old.users == 0 {
		old.buffer.Release()
	}
}
