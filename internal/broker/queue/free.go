package queue

import (
	"cmp"
	"slices"

	"runnel/internal/storage/diskguard"
	"runnel/internal/storage/seglog"
	"runnel/internal/units"
)

// Free drops all that nobody will read again, for a disk that is full.
func (q *Queue) Free() {
	if !q.Closed() {
		q.Parts.Store.Free()
	}
}

// Padding is the zeros written ahead, without which acknowledgements may not be recorded on a disk that is quite full.
func Padding(queues []*Queue) diskguard.Step {
	var step diskguard.Step
	padded := make(map[*seglog.Log]*Env)
	for _, q := range queues {
		if q.Closed() {
			continue
		}
		for _, log := range q.allLogs() {
			if bytes := log.Padding(); bytes > 0 {
				padded[log], step.Most.Bytes = q.Env, step.Most.Bytes+bytes
			}
		}
	}
	step.Free = func(diskguard.Amount) {
		for log, env := range padded {
			env.ReportFailure("free the room that was written ahead", log.DropPadding())
			env.Disk.NoteFreed()
		}
	}
	return step
}

// Rank says what goes first when storage.when_full is drop-oldest.
type Rank int

const (
	// RankPastLimit is a segment that is still there only for a reader that is behind.
	RankPastLimit Rank = iota
	RankOlder
	// RankNewest is a stream's only segment. Sparing it keeps a small, quiet stream whole.
	RankNewest
)

// Victim is a stream's oldest segment.
type Victim struct {
	Rank Rank
	// Stats are those of the whole log.
	Stats seglog.Stats
}

func (v Victim) compare(other Victim) int {
	if v.Rank == RankNewest && other.Rank == RankNewest {
		return cmp.Compare(other.Stats.DiskBytes, v.Stats.DiskBytes)
	}
	return cmp.Or(cmp.Compare(v.Rank, other.Rank), cmp.Compare(v.Stats.OldestStamp, other.Stats.OldestStamp))
}

// filesPerSegment counts its index.
const filesPerSegment = 2

// LogSize is what dropping the whole log would free. That leaves out one segment's
// files, since an empty one takes the place of the last.
func (v Victim) LogSize() diskguard.Amount {
	return diskguard.Amount{Bytes: v.Stats.DiskBytes, Inodes: filesPerSegment * int64(max(v.Stats.Segments-1, 0))}
}

type candidate struct {
	Victim
	retainer Retainer
}

// OldestMessages is the segments of running streams, read or not. progress is called for each that goes.
func (s *Shared) OldestMessages(streams []Retainer, progress func()) diskguard.Step {
	var candidates []candidate
	step := diskguard.Step{OnlySegments: true, Free: func(left diskguard.Amount) { s.dropOldest(candidates, left, progress) }}
	for _, retainer := range streams {
		if v := retainer.Oldest(); v.Stats.Records > 0 {
			candidates, step.Most = append(candidates, candidate{v, retainer}), step.Most.Plus(v.LogSize())
		}
	}
	return step
}

// dropOldest drops segments until nothing is lacking.
func (s *Shared) dropOldest(candidates []candidate, left diskguard.Amount, progress func()) {
	before := left
	for left.Lacking() && len(candidates) > 0 {
		retainer := slices.MinFunc(candidates, func(a, b candidate) int { return a.compare(b.Victim) }).retainer
		at := slices.IndexFunc(candidates, func(c candidate) bool { return c.retainer == retainer })
		freed := retainer.DropOldest()
		candidates[at].Victim, left = retainer.Oldest(), left.Plus(freed)
		if freed.Bytes == 0 || candidates[at].Stats.Records == 0 {
			candidates = slices.Delete(candidates, at, at+1)
		}
		progress()
	}
	if left != before && s.dropOldestLog.Allow() {
		s.Log.Warn("low on disk: dropping the oldest messages of streams (storage.when_full)", "freed", units.FormatBytes(left.Bytes-before.Bytes))
	}
}
