package broker

import (
	"cmp"
	"maps"
	"slices"

	"runnel/internal/storage/seglog"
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
	stats  seglog.Stats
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

// filesPerSegment counts its index.
const filesPerSegment = 2

// size leaves out one segment's files, since an empty one takes the place of the last.
func (v victim) size() amount {
	return amount{v.stats.DiskBytes, filesPerSegment * int64(max(v.stats.Segments-1, 0))}
}

// oldestMessages is the streams' segments, read or not.
func (b *Broker) oldestMessages() freeingStep {
	var victims []victim
	step := freeingStep{onlySegments: true, free: func(left amount) { b.makeRoom(victims, left) }}
	for _, s := range b.allStreams() {
		if v := s.victim(); v.stats.Records > 0 {
			victims, step.most = append(victims, v), step.most.plus(v.size())
		}
	}
	return step
}

// makeRoom drops streams' oldest segments until nothing is lacking. The caller holds diskGuard.mu.
func (b *Broker) makeRoom(victims []victim, left amount) {
	before := left
	for left.lacking() && len(victims) > 0 {
		s := slices.MinFunc(victims, victim.compare).stream
		at := slices.IndexFunc(victims, func(v victim) bool { return v.stream == s })
		freed := s.dropOldest()
		victims[at], left = s.victim(), left.plus(freed)
		if freed.bytes == 0 || victims[at].stats.Records == 0 {
			victims = slices.Delete(victims, at, at+1)
		}
		b.liveness.expiring.progress()
	}
	if left != before && b.disk.dropLog.allow() {
		b.logger.Warn("low on disk: dropping the oldest messages of streams (storage.when_full)", "freed", units.FormatBytes(left.bytes-before.bytes))
	}
}

// dropOldest drops one segment, and returns what that freed.
func (s *stream) dropOldest() amount {
	// Appends would hide the difference.
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	s.drops.mu.Lock()
	defer s.drops.mu.Unlock()
	before, seen := s.victim().size(), 0
	s.reportFailure("drop the oldest messages", s.log.DropIf(func(_, _ int64) bool {
		seen++
		return seen == 1
	}))
	s.countDrops(true)
	after := s.victim().size()
	return amount{before.bytes - after.bytes, before.inodes - after.inodes}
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
