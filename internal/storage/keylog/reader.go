package keylog

import (
	"bytes"
	"errors"
	"io"

	"runnel/internal/storage/seglog"
)

// maxPassed is how many records one call of Next looks at.
const maxPassed = 1024

// overtaken is a count of lapses that no store has.
const overtaken = -1

func (s *Store) spanAfter(offset int64) (next span, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := s.spans.after(offset); at < len(s.spans) {
		return s.spans[at], true
	}
	return next, false
}

// copyCursor reads copies, stale ones too, in the order of their originals.
type copyCursor struct {
	store *Store
	// span is the one that reader is in, if it is not empty.
	span   span
	reader *seglog.Reader
	entry  seglog.Entry
}

// next returns the copy at or after *offset and before end, and moves *offset past it. It
// returns nil after some other step. The offset must not go back until the cursor is closed.
func (c *copyCursor) next(offset *int64, end int64) (*seglog.Entry, error) {
	if *offset >= c.span.to {
		next, found := c.store.spanAfter(*offset)
		if !found || next.from >= end {
			*offset = end
			return nil, nil
		}
		if c.reader == nil || c.reader.Offset() != next.first {
			c.close()
			c.reader = c.store.copies.NewReader(next.first, nil)
		}
		c.span, *offset = next, max(*offset, next.from)
	}
	copied, err := c.reader.Next()
	switch {
	case c.reader.Skipped() > 0:
		// A compaction has moved the span, unless it is still listed.
		if moved, found := c.store.spanAfter(*offset); found && moved.first == c.span.first {
			*offset = min(c.span.to, end)
		}
		c.close()
		return nil, nil
	case errors.Is(err, io.EOF), copied != nil && copied.Offset >= c.span.next:
		*offset = min(c.span.to, end) // damage has taken the rest of it
		c.close()
		return nil, nil
	case copied == nil:
		return nil, err
	}
	p, err := restore(copied, &c.entry)
	switch {
	case err != nil || p.to <= *offset:
		return nil, err
	case p.to > min(c.span.to, end):
		*offset = min(c.span.to, end)
		c.close()
		return nil, nil
	}
	*offset = p.to
	if p.kind != kindCopy {
		return nil, nil
	}
	return &c.entry, nil
}

func (c *copyCursor) close() {
	if c.reader != nil {
		c.reader.Close()
	}
	c.span, c.reader, c.entry = span{}, nil, seglog.Entry{}
}

// Selection is the records that a reader wants. The zero value is all.
type Selection struct {
	// Labels is as for a reader of the main log, and Keys may be nil. Both only spare work,
	// and Keys most if it is also a [WordMatcher].
	Labels *seglog.Selection
	Keys   interface{ Match(key []byte) bool }
}

// Reader is a [seglog.Reader] of the main log that also returns, in their places, the newest
// records that the log has dropped. It is for one goroutine at a time.
type Reader struct {
	store     *Store
	selection Selection
	// offset is the lowest that has not been returned or passed over.
	offset int64
	// Offsets below copiesTo are read from the copies.
	copiesTo int64
	copies   copyCursor
	main     *seglog.Reader
	// Below snapshotEnd, only what was the newest of its key at that offset is returned.
	// inSnapshot says that the store notes replacements for it.
	snapshotEnd int64
	inSnapshot  bool
	// lapses is the store's count of them when the snapshot began, or overtaken.
	lapses     int
	completeAt int64
	skipped    int64
	// summaries are those still ahead, of which words has been asked up to wantedTo.
	summaries []*summary
	words     WordMatcher
	wantedTo  int64
	// left counts down the newest records before the rest of the log, once counted is set.
	left    int64
	counted bool

	// source returned the last entry, which had lastOffset, and was at sourceOffset then.
	source                   *seglog.Reader
	lastOffset, sourceOffset int64
}

// NewReader returns a reader at the first record with at least the given offset.
func (s *Store) NewReader(offset int64, selection Selection) *Reader {
	r := s.newReader(offset, selection)
	if r.offset < r.copiesTo {
		_ = s.catchUp(false) // without it, a record that was replaced just now is returned too
	}
	return r
}

func (s *Store) newReader(offset int64, selection Selection) *Reader {
	return &Reader{store: s, selection: selection, offset: max(offset, 1), copiesTo: s.main.Stats().Start, copies: copyCursor{store: s}}
}

// NewSnapshot returns a reader of the newest record of each key, from an offset on,
// which then goes on with all records from [Reader.SnapshotEnd].
func (s *Store) NewSnapshot(offset int64, selection Selection) (*Reader, error) {
	if err := s.refresh(); err != nil {
		return nil, err
	}
	words, canPass := selection.Keys.(WordMatcher)
	var summaries []*summary
	if canPass {
		var err error
		if summaries, err = s.summarize(); err != nil {
			return nil, err
		}
	}
	// It must begin after them, since they leave out what had been replaced by then.
	r := s.beginSnapshot(offset, selection)
	r.words, r.summaries = words, summaries
	return r, nil
}

func (s *Store) beginSnapshot(offset int64, selection Selection) *Reader {
	r := s.newReader(offset, selection)
	s.mu.Lock()
	defer s.mu.Unlock()
	r.copiesTo, r.snapshotEnd, r.inSnapshot = s.watermark, s.indexed, true
	r.offset = min(r.offset, r.snapshotEnd)
	s.replaced.join(r.snapshotEnd)
	r.lapses = s.replaced.lapses
	return r
}

// SnapshotEnd is 0 for a reader that began with none.
func (r *Reader) SnapshotEnd() int64 { return r.snapshotEnd }

// CompleteAt is for a reader that has reached SnapshotEnd. It returns the offset up to which that must
// go on to have had every key, which is further if it may have left out records that were replaced.
func (r *Reader) CompleteAt() int64 {
	r.leaveSnapshot()
	return max(r.snapshotEnd, r.completeAt)
}

// Source is the reader to ask for the body of the last entry.
func (r *Reader) Source() *seglog.Reader { return r.source }

// Offset returns the lowest offset that has not been returned or passed over.
func (r *Reader) Offset() int64 {
	if r.wasPutBack() {
		return r.lastOffset
	}
	return r.offset
}

// wasPutBack reports whether [seglog.Reader.OpenBody] has failed.
func (r *Reader) wasPutBack() bool { return r.source != nil && r.source.Offset() < r.sourceOffset }

// Next is [seglog.Reader.Next].
func (r *Reader) Next() (*seglog.Entry, error) {
	if r.wasPutBack() {
		r.offset = r.lastOffset
		r.closeSources()
	}
	previous := r.source
	r.source = nil
	for passed := range maxPassed {
		if r.offset >= r.snapshotEnd {
			r.leaveSnapshot()
		}
		if len(r.summaries) > 0 && r.offset >= r.wantedTo && r.passUnwanted() {
			continue
		}
		e, source, err := r.read()
		if e == nil && (err != nil || source == r.main) {
			return nil, err
		}
		if e == nil || r.selection.Keys != nil && !r.selection.Keys.Match(e.Key) {
			continue
		}
		if source != r.main || e.Offset < r.snapshotEnd {
			if !r.isNewest(e) {
				continue
			}
			r.left--
		}
		e.Repeat = e.Repeat && passed == 0 && source == previous
		r.source, r.lastOffset, r.sourceOffset = source, e.Offset, source.Offset()
		return e, nil
	}
	return nil, nil
}

// read takes one step in the copies or in the main log.
func (r *Reader) read() (e *seglog.Entry, source *seglog.Reader, err error) {
	if r.offset < r.copiesTo {
		e, err = r.copies.next(&r.offset, r.copiesTo)
		return e, r.copies.reader, err
	}
	if r.main == nil {
		r.copies.close()
		r.main = r.store.main.NewReader(r.offset, r.selection.Labels)
	}
	e, err = r.main.Next()
	if r.main.Skipped() == 0 {
		r.offset = r.main.Offset()
		return e, r.main, err
	}
	// Retention has overtaken it, and what is left of that stretch is among the copies.
	skipped, start := r.store.main.Dropped(max(r.offset, r.snapshotEnd))
	r.skipped, r.copiesTo, r.counted, r.lapses = r.skipped+skipped, start, false, overtaken
	r.closeSources()
	return nil, nil, nil
}

func (r *Reader) isNewest(e *seglog.Entry) bool {
	s, h := r.store, hashOf(e.Key)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.index.get(h).offset() == e.Offset || e.Offset < r.snapshotEnd && s.replaced.by(e.Offset) >= r.snapshotEnd
}

// Lag returns about how many records come after the last entry.
func (r *Reader) Lag() int64 {
	s, rest := r.store, max(r.copiesTo, r.snapshotEnd)
	if r.offset >= rest {
		return s.main.CountFrom(r.offset)
	}
	if !r.counted {
		s.mu.Lock()
		r.left, _ = s.countBetween(r.offset, rest)
		s.mu.Unlock()
		r.counted = true
	}
	return max(r.left, 0) + s.main.CountFrom(rest)
}

// Skipped is [seglog.Reader.Skipped]. It includes the records that had copies.
func (r *Reader) Skipped() int64 {
	skipped := r.skipped
	r.skipped = 0
	return skipped
}

// Notify is for after [io.EOF].
func (r *Reader) Notify(w seglog.Waker) { r.main.Notify(w) }

// Release is [seglog.Reader.Release].
func (r *Reader) Release() {
	r.copies.entry = seglog.Entry{}
	for _, source := range [...]*seglog.Reader{r.main, r.copies.reader} {
		if source != nil {
			source.Release()
		}
	}
}

// Close leaves only Offset and Release of use.
func (r *Reader) Close() {
	r.offset = r.Offset()
	r.closeSources()
	r.leaveSnapshot()
}

func (r *Reader) closeSources() {
	r.copies.close()
	if r.main != nil {
		r.main.Close()
	}
	r.main, r.source = nil, nil
}

func (r *Reader) leaveSnapshot() {
	if r.inSnapshot {
		r.inSnapshot, r.summaries = false, nil
		r.store.mu.Lock()
		defer r.store.mu.Unlock()
		if r.lapses != r.store.replaced.lapses {
			r.completeAt = r.store.indexed
		}
		r.store.replaced.leave()
	}
}

// NextBefore is Next for a caller that may block. It returns nil only at an error, or if nothing is left before end.
func (r *Reader) NextBefore(end int64) (*seglog.Entry, error) {
	for r.Offset() < end {
		e, err := r.Next()
		switch {
		case errors.Is(err, io.EOF), e != nil && e.Offset >= end:
			return nil, nil
		case e != nil || err != nil:
			return e, err
		}
	}
	return nil, nil
}

// Get passes the newest record of a key to found, if there is one. It reads a block or
// two. found is called again if it returns [seglog.ErrRecordGone].
func (s *Store) Get(key []byte, found func(source *seglog.Reader, e *seglog.Entry) error) error {
	if err := s.refresh(); err != nil {
		return err
	}
	for offset, tried := s.OffsetOf(key), int64(0); offset != 0 && offset != tried; offset = s.OffsetOf(key) {
		r := s.newReader(offset, Selection{})
		e, err := r.NextBefore(offset + 1)
		hit := e != nil && bytes.Equal(e.Key, key)
		if hit {
			err = found(r.Source(), e)
		}
		r.Close()
		switch {
		case errors.Is(err, seglog.ErrRecordGone):
		case hit || err != nil:
			return err
		default:
			tried = offset // it was replaced just now, or is lost to damage
		}
	}
	return nil
}

// AtTime returns the offset of the first record before end that is the newest of its key
// and came at or after a time in Unix milliseconds, or else end. The main log has dropped all before end.
func (s *Store) AtTime(millis, end int64) (int64, error) {
	from := end
	s.mu.Lock()
	for _, candidate := range s.spans {
		if candidate.latest >= millis {
			from = candidate.from
			break
		}
	}
	s.mu.Unlock()
	r := s.NewReader(from, Selection{})
	defer r.Close()
	for {
		e, err := r.NextBefore(end)
		if e == nil {
			return end, err
		}
		if e.Time >= millis {
			return e.Offset, nil
		}
	}
}
