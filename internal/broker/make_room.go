package broker

import (
	"cmp"
	"maps"
	"slices"

	"runnel/internal/segstore"
	"runnel/internal/units"
)

// What goes first when storage.when_full is drop-oldest.
const (
	// rankPastLimit is a segment that is still there only for a reader that is behind.
	rankPastLimit = iota
	rankOlder
	// rankNewest is a stream's only segment. Sparing it keeps a small, quiet stream whole.
	rankNewest
)

// victim is a stream's oldest segment.
type victim struct {
	stream *stream
	stats  segstore.Stats
	rank   int
}

func (s *stream) victim() victim {
	v := victim{stream: s, stats: s.log.Stats(), rank: rankOlder}
	if v.stats.Segments <= 1 {
		v.rank = rankNewest
		return v
	}
	l, segments := s.limits.Load(), int64(v.stats.Segments)
	exceeds := func(amount, limit int64) bool { return limit > 0 && amount-amount/segments >= limit }
	if len(l.RetainFor) > 0 && (exceeds(v.stats.Records, l.MaxLength) || exceeds(v.stats.Bytes, l.MaxLengthBytes) ||
		l.MaxAge > 0 && v.stats.OldestStamp <= s.broker.clock.Cutoff(l.MaxAge)) {
		v.rank = rankPastLimit
	}
	return v
}

func (v victim) compare(other victim) int {
	if v.rank == rankNewest && other.rank == rankNewest {
		return cmp.Compare(other.stats.DiskBytes, v.stats.DiskBytes)
	}
	return cmp.Or(cmp.Compare(v.rank, other.rank), cmp.Compare(v.stats.OldestStamp, other.stats.OldestStamp))
}

// makeRoom drops streams' oldest segments until more than the given amount is
// free, and reports whether it dropped any. The caller holds diskGuard.mu.
func (b *Broker) makeRoom(wanted int64) bool {
	var victims []victim
	var droppable int64
	for _, s := range b.allStreams() {
		if v := s.victim(); v.stats.Records > 0 {
			victims, droppable = append(victims, v), droppable+v.stats.DiskBytes
		}
	}
	// Something else has filled the disk, and the streams would be lost for nothing.
	if droppable <= wanted {
		return false
	}
	var freed int64
	for freed <= wanted && len(victims) > 0 {
		s := slices.MinFunc(victims, victim.compare).stream
		at := slices.IndexFunc(victims, func(v victim) bool { return v.stream == s })
		bytes := s.dropOldest()
		if victims[at], freed = s.victim(), freed+bytes; bytes == 0 || victims[at].stats.Records == 0 {
			victims = slices.Delete(victims, at, at+1)
		}
		b.liveness.expiring.progress()
	}
	if freed > 0 && b.disk.dropLog.allow() {
		b.logger.Warn("low on disk: dropping the oldest messages of streams (storage.when_full)", "freed", units.FormatBytes(freed))
	}
	return freed > 0
}

// dropOldest drops one segment, and returns how many bytes that freed.
func (s *stream) dropOldest() int64 {
	// Appends would hide the difference.
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	s.drops.mu.Lock()
	defer s.drops.mu.Unlock()
	before, seen := s.log.Stats().DiskBytes, 0
	s.reportFailure("drop the oldest messages", s.log.DropIf(func(_, _ int64) bool {
		seen++
		return seen == 1
	}))
	s.countDrops(true)
	return before - s.log.Stats().DiskBytes
}

func (b *Broker) allStreams() []*stream {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.streams))
}

// listStream adds or removes a stream among those that allStreams returns.
func (b *Broker) listStream(s *stream, listed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !listed {
		delete(b.streams, s)
		return
	}
	if b.streams == nil {
		b.streams = make(map[*stream]struct{})
	}
	b.streams[s] = struct{}{}
}
