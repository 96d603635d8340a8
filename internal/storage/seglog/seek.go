package seglog

import (
	"fmt"
	"slices"
	"sort"
)

// The seeks count records that are written but not yet synced. A reader placed
// among them waits for the sync.

// NewestSegment returns the first offset of the newest segment that holds any
// record, or the next offset if none does.
func (l *Log) NewestSegment() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if seg := l.newestWithRecords(); seg != nil {
		return seg.base
	}
	return l.next
}

// CountFrom returns how many records have at least the given offset. It reads
// nothing, so it may count some that the offset's own segment has lost to damage.
func (l *Log) CountFrom(offset int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	first := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].next > offset })
	if first == len(l.segments) {
		return 0
	}
	for i := len(l.recordsBefore); i <= first; i++ {
		var before int64
		if i > 0 {
			before = l.recordsBefore[i-1] + l.segments[i-1].count
		}
		l.recordsBefore = append(l.recordsBefore, before)
	}
	seg := l.segments[first]
	return l.count - l.recordsBefore[first] - seg.count + min(seg.count, seg.next-offset)
}

// Last returns the offset from which the log holds n records, or its start if
// it holds fewer.
func (l *Log) Last(n int64) (int64, error) {
	l.mu.Lock()
	var seg *segment
	for _, candidate := range slices.Backward(l.segments) {
		if n <= candidate.count {
			seg = candidate
			break
		}
		n -= candidate.count
	}
	start, next := l.start, l.next
	if seg == nil || n <= 0 {
		l.mu.Unlock()
		if n <= 0 {
			return next, nil
		}
		return start, nil
	}
	// Counting from the front gives an answer that appends cannot change.
	before, end := seg.count-n, seg.next
	l.mu.Unlock()

	x, err := l.indexOf(seg)
	if x == nil {
		return start, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range x.blocks {
		if before < b.next-b.first {
			return b.first + before, nil
		}
		before -= b.next - b.first
	}
	return end, nil
}

// AtTime returns the offset of the first record appended at or after a time in
// Unix milliseconds, or the next offset if there is none. Times need not rise
// with offsets, since clocks step.
func (l *Log) AtTime(millis int64) (int64, error) {
	for from := int64(1); ; {
		seg, next := l.segmentAtTime(millis, from)
		if seg == nil {
			return next, nil
		}
		b, found, err := l.blockAtTime(seg, millis, from)
		if err != nil {
			return 0, err
		}
		if !found {
			from = next
			continue
		}
		if b.minTime >= millis {
			return b.first, nil
		}
		offset, err := l.batchAtTime(seg, &b, millis)
		if err != nil || offset < b.next {
			return offset, err
		}
		from = b.next
	}
}

// segmentAtTime returns the first segment from an offset on that reaches the
// time, and the offset after it; or nil and the log's next offset.
func (l *Log) segmentAtTime(millis, from int64) (*segment, int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments {
		if seg.count > 0 && seg.next > from && seg.maxTime >= millis {
			return seg, seg.next
		}
	}
	return nil, l.next
}

func (l *Log) blockAtTime(seg *segment, millis, from int64) (b block, found bool, err error) {
	x, err := l.indexOf(seg)
	if x == nil {
		return b, false, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range x.from(from) {
		if b.maxTime >= millis {
			return b, true, nil
		}
	}
	return b, false, nil
}

// batchAtTime returns the first offset in the block at or after the time. In a
// damaged block it errs early, and leaves the repair to the reader.
func (l *Log) batchAtTime(seg *segment, b *block, millis int64) (int64, error) {
	c, err := l.load(seg, b, b.position, b.end)
	if isShortage(err) {
		return 0, fmt.Errorf("segstore: %w", err)
	}
	if err != nil {
		return b.first, nil
	}
	defer l.store.chunks.release(c, false)
	for position := b.position; position < b.end; {
		found, err := seg.parseBatch(c.from(position), position)
		if err != nil {
			return b.first, nil
		}
		if found.count > 0 && found.time >= millis {
			return found.first, nil
		}
		position = found.end()
	}
	return b.next, nil
}

// Extents passes to yield, in order, the runs of offsets that hold records. It
// reads an index only for a segment with a gap in it.
func (l *Log) Extents(yield func(first, next int64)) error {
	l.mu.Lock()
	segments := slices.Clone(l.segments)
	l.mu.Unlock()
	for _, seg := range segments {
		l.mu.Lock()
		s := seg.summary
		l.mu.Unlock()
		if s.count == 0 {
			continue
		}
		if s.count == s.next-s.base {
			yield(s.base, s.next)
			continue
		}
		// Only a sealed segment has gaps, so its index does not change.
		x, err := l.indexOf(seg)
		if err != nil {
			return err
		}
		if x != nil {
			for first, next := range x.runs(s.base, s.next) {
				yield(first, next)
			}
		}
	}
	return nil
}
