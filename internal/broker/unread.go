package broker

import (
	"math"
	"sync"
	"sync/atomic"
)

// dropLedger accounts for the messages that leave a stream before a reader has had them.
type dropLedger struct {
	// accountedTo is the offset below which every drop is counted. It changes under mu.
	accountedTo atomic.Int64

	mu sync.Mutex
	// unlogged is what the next tick logs: a line for each segment could flood the log.
	unlogged droppedUnread
}

type droppedUnread struct {
	count, from, to int64
	// reader is the one that was furthest behind, if the stream has any.
	reader string
}

// furthestBehind returns the reader with the lowest position: a bookmark, one
// that retention waits for, or a live consumer that has none.
func (s *stream) furthestBehind() (name string, offset int64, found bool) {
	offset = math.MaxInt64
	consider := func(reader string, position int64) {
		if position < offset {
			name, offset, found = reader, position, true
		}
	}
	for _, bookmark := range s.tracker.file.List() {
		consider(bookmark.Tag, resumeOffset(bookmark))
	}
	for _, awaited := range s.limits.Load().RetainFor {
		if _, exists := s.tracker.file.Get(awaited); !exists {
			consider(awaited, 1)
		}
	}
	s.membersMu.Lock()
	defer s.membersMu.Unlock()
	for m := range s.members {
		if !m.tracked.Load() {
			consider(m.tag, m.offset.Load())
		}
	}
	return name, offset, found
}

// accountForDrops must follow anything that may drop segments, and come before
// an overtaken reader's position moves.
func (s *stream) accountForDrops() {
	if s.log.Stats().Start > s.drops.accountedTo.Load() {
		s.drops.mu.Lock()
		defer s.drops.mu.Unlock()
		s.countDrops(false)
	}
}

// countDrops needs drops.mu. With no reader at all, messages count as unread only
// if they went early, since the stream's own limits would have kept them for one.
func (s *stream) countDrops(early bool) {
	d := &s.drops
	reader, from, found := s.furthestBehind()
	if !found && early {
		from = 1
	}
	from = max(from, d.accountedTo.Load())
	count, start := s.log.Dropped(from)
	if d.accountedTo.Store(start); count == 0 {
		return
	}
	s.addTraffic(&Traffic{DroppedUnread: count})
	if d.unlogged.count == 0 {
		d.unlogged.from, d.unlogged.reader = from, reader
	}
	d.unlogged.count, d.unlogged.to = d.unlogged.count+count, start
	s.tickSoon()
}

func (s *stream) logDrops() {
	s.drops.mu.Lock()
	dropped := s.drops.unlogged
	s.drops.unlogged = droppedUnread{}
	s.drops.mu.Unlock()
	if dropped.count > 0 {
		s.logger().Warn("dropped messages that had not been read", "dropped", dropped.count,
			"first_offset", dropped.from, "last_offset", dropped.to-1, "furthest_behind", dropped.reader)
	}
}

// purge counts nothing as unread: someone asked for it.
func (s *stream) purge() (int64, error) {
	s.drops.mu.Lock()
	defer s.drops.mu.Unlock()
	end := s.log.Stats().Next
	purged, err := s.log.Purge()
	if err == nil && s.broker.replicator != nil {
		err = s.log.DropBelow(end) // a follower may have what is lost here
	}
	s.drops.accountedTo.Store(s.log.Stats().Start)
	return purged, err
}
