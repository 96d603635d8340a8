package stream

import (
	"math"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/queue"
)

// dropLedger accounts for the messages that leave a stream before a reader has had them.
type dropLedger struct {
	// accountedTo is the offset below which every drop is counted. It changes under mu.
	accountedTo atomic.Int64
	// before is what the bookmark furthest behind had missed when the stream was opened.
	before int64

	mu sync.Mutex
	// unlogged is what the next tick logs: a line for each segment could flood the log.
	unlogged droppedUnread
}

type droppedUnread struct {
	count, from, to int64
	// reader is the one that was furthest behind, if the stream has any.
	reader string
}

// untracked is the live consumers that have no bookmark to show where they are.
type untracked struct {
	mu  sync.Mutex
	all map[*consumer]struct{}
}

func (u *untracked) add(c *consumer) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.all == nil {
		u.all = make(map[*consumer]struct{})
	}
	u.all[c] = struct{}{}
}

func (u *untracked) remove(c *consumer) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.all, c)
}

// furthestBehind returns the reader with the lowest position: a bookmark, one
// that retention waits for, or a live consumer that has none.
func (s *store) furthestBehind() (name string, offset int64, found bool) {
	offset = math.MaxInt64
	consider := func(reader string, position int64) {
		if position < offset {
			name, offset, found = reader, position, true
		}
	}
	for bookmark := range s.tracker.file.All() {
		consider(bookmark.Tag, resumeOffset(bookmark))
	}
	for _, awaited := range s.retention().RetainFor {
		if _, exists := s.tracker.file.Get(awaited); !exists {
			consider(awaited, 1)
		}
	}
	s.untracked.mu.Lock()
	defer s.untracked.mu.Unlock()
	for c := range s.untracked.all {
		consider(c.Tag, c.offset.Load())
	}
	return name, offset, found
}

// countEarlierDrops needs no stored count: an overtaken bookmark still says where its reader was.
func (s *store) countEarlierDrops() {
	lowest := s.log.Stats().Start
	for bookmark := range s.tracker.file.All() {
		lowest = min(lowest, resumeOffset(bookmark))
	}
	s.drops.before, _ = s.log.Dropped(lowest)
}

// accountForDrops must follow anything that may drop segments, and come before
// an overtaken reader's position moves.
func (s *store) accountForDrops() {
	if s.log.Stats().Start > s.drops.accountedTo.Load() {
		s.drops.mu.Lock()
		defer s.drops.mu.Unlock()
		s.countDrops(false)
	}
}

// countDrops needs drops.mu. With no reader at all, messages count as unread only
// if they went early, since the stream's own limits would have kept them for one.
func (s *store) countDrops(early bool) {
	d := &s.drops
	reader, from, found := s.furthestBehind()
	if !found && early {
		from = 1
	}
	from = max(from, d.accountedTo.Load())
	count, start := s.log.Dropped(from)
	d.accountedTo.Store(start)
	if count == 0 {
		return
	}
	s.env.AddTraffic(&queue.Traffic{DroppedUnread: count})
	if d.unlogged.count == 0 {
		d.unlogged.from, d.unlogged.reader = from, reader
	}
	d.unlogged.count, d.unlogged.to = d.unlogged.count+count, start
	s.env.TickSoon()
}

func (s *store) logDrops() {
	s.drops.mu.Lock()
	dropped := s.drops.unlogged
	s.drops.unlogged = droppedUnread{}
	s.drops.mu.Unlock()
	if dropped.count > 0 {
		s.env.Logger().Warn("dropped messages that had not been read", "dropped", dropped.count,
			"first_offset", dropped.from, "last_offset", dropped.to-1, "furthest_behind", dropped.reader)
	}
}

// noteSkipped accounts for messages that were dropped before a consumer read them.
func (s *store) noteSkipped(tag string, count int64) {
	total := s.skipped.Add(count)
	s.env.Logger().Warn("retention or a purge overtook a consumer, which goes on from the oldest message",
		"consumer", tag, "skipped", count, "skipped_in_stream", total)
}
