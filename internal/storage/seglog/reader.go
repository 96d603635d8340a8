package seglog

import (
	"io"
	"slices"
)

// Entry is a record as a [Reader] returns it. It and its bytes are borrowed
// until the reader's next call; copy what must be kept.
type Entry struct {
	// Body is nil if the record is too large to hold in memory; see [Reader.OpenBody].
	Record
	Offset int64
	// Time is when the record was appended, in Unix milliseconds.
	Time int64
	// Stamp is that moment by the other clock of [Options].Now.
	Stamp     int64
	BodyBytes int
	// Repeat says that Exchange, Key and Header are those of the entry before, and
	// that the reader was not released in between. If false, they may still be.
	Repeat bool
}

// Reader is a position in a log. Once released it holds no records in memory.
// It is for one goroutine at a time.
type Reader struct {
	log      *Log
	selector *selector
	// offset is the lowest that has not been returned or passed over.
	offset  int64
	skipped int64
	// waker is set while the reader is in Log.waiting, at waitingAt. Log.mu guards both.
	waker     Waker
	waitingAt int

	// The place of offset, which outlives a release.
	segment *segment
	index   *index
	batch   batch // holds offset or ends at it, if its size is not zero
	cursor  recordCursor

	// Set only while the reader holds a chunk.
	chunk *chunk
	end   int64  // of the chunk's bytes that are visible
	head  []byte // of the batch
	left  int    // records of the batch still to return
	fresh bool   // entry does not hold the cursor's fields yet
	tail  bool   // the chunk is at the end of the log
	entry Entry
}

// NewReader returns a reader at the first record with at least the given
// offset. With a selection it passes over blocks that hold nothing selected.
func (l *Log) NewReader(offset int64, selection *Selection) *Reader {
	return &Reader{log: l, offset: max(offset, 1), selector: newSelector(selection)}
}

// Offset returns the lowest offset that has not been returned or passed over.
func (r *Reader) Offset() int64 { return r.offset }

// Skipped returns how many records were dropped before the reader got to them,
// since the last call.
func (r *Reader) Skipped() int64 {
	skipped := r.skipped
	r.skipped = 0
	return skipped
}

// Next returns the next record, or [io.EOF] if there is none yet. It returns
// nil and no error after passing over a stretch with nothing to return, so that
// no call takes long. Damaged records are reported and passed over; after any
// error but [ErrClosed] the call can be tried again.
func (r *Reader) Next() (*Entry, error) {
	if r.left == 0 {
		if err := r.advance(); err != nil || r.left == 0 {
			return nil, err
		}
	}
	changed, ok := r.cursor.next(r.head, r.batch.size)
	if !ok {
		return nil, r.fault(errMalformed)
	}
	e, head, fields, body := &r.entry, r.head, &r.cursor.fields, &r.cursor.body
	if r.fresh {
		changed, e.Time, e.Stamp, r.fresh = fieldMask, r.batch.time, r.batch.stamp, false
	}
	e.Repeat = changed == 0
	if changed&hasExchange != 0 {
		e.Exchange = fields[0].of(head)
	}
	if changed != 0 {
		e.Key, e.Header = fields[1].of(head), fields[2].of(head)
	}
	e.Offset, e.BodyBytes = r.offset, body.to-body.from
	if body.to <= len(head) {
		e.Body = body.of(head)
	} else {
		e.Body = nil
	}
	r.offset++
	r.left--
	return e, nil
}

// advance enters the batch that holds the next record, unless there is a
// stretch to pass over first.
func (r *Reader) advance() error {
	if r.chunk != nil && r.batch.end() < r.end {
		return r.enter(r.batch.end())
	}
	r.Release()
	b, found, err := r.locate()
	if !found {
		return err
	}
	// Without a place in the block, the offset may lie anywhere in it.
	position, leastEnd := b.position, b.end
	if r.batch.size > 0 && r.batch.position >= b.position && r.batch.position < b.end {
		position = r.batch.position
		if r.offset == r.batch.next() {
			position = r.batch.end()
		}
		leastEnd = position + 1
	}
	if r.chunk, err = r.log.load(r.segment, &b, position, leastEnd); err != nil {
		return r.fault(err)
	}
	r.end = min(r.chunk.end, b.end)
	return r.enter(position)
}

// enter moves to the reader's offset, starting at the batch at position in the chunk.
func (r *Reader) enter(position int64) error {
	resuming := r.batch.size > 0 && r.batch.position == position
	for !resuming {
		b, err := r.segment.parseBatch(r.chunk.from(position), position)
		if err != nil || b.first > r.offset {
			return r.fault(errMalformed)
		}
		if b.next() > r.offset {
			r.batch, r.cursor = b, recordCursor{body: span{to: b.recordsAt}}
			break
		}
		position = b.end()
		if position >= r.end {
			return r.fault(errMalformed)
		}
	}
	head := r.chunk.from(position)
	r.head = head[:min(len(head), r.batch.size)]
	for passed := r.batch.first; !resuming && passed < r.offset; passed++ {
		if _, ok := r.cursor.next(r.head, r.batch.size); !ok {
			return r.fault(errMalformed)
		}
	}
	r.left, r.fresh = int(r.batch.next()-r.offset), true
	return nil
}

// locate finds the visible part of the block to read next, and moves the offset
// up to it. It finds none if it has only loaded an index or passed over a segment.
func (r *Reader) locate() (b block, found bool, err error) {
	l := r.log
	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return b, false, ErrClosed
	}
	if r.offset < l.start {
		r.skipped += l.droppedFrom(r.offset)
		r.jumpTo(l.start)
	}
	seg := l.segmentFrom(r.offset)
	visible := l.highWaterMark()
	if seg == nil || max(r.offset, seg.base) >= visible.next {
		r.jumpTo(visible.next)
		l.mu.Unlock()
		return b, false, io.EOF
	}
	if seg != r.segment {
		r.segment, r.batch = seg, batch{}
	}
	r.index = seg.currentIndex()
	if r.index == nil {
		l.mu.Unlock()
		r.index, err = l.indexOf(seg)
		return b, false, err
	}
	defer l.mu.Unlock()
	blocks := r.index.from(r.offset)
	for i := range blocks {
		if blocks[i].first >= visible.next {
			break
		}
		if r.selector.mayWant(&blocks[i]) {
			b = blocks[i]
			r.jumpTo(b.first)
			r.tail = b.next >= visible.next
			if seg == visible.segment {
				b.end = min(b.end, visible.position)
			}
			return b, true, nil
		}
	}
	r.jumpTo(min(seg.next, visible.next))
	return b, false, nil
}

// jumpTo moves the offset forward, if it is lower, and forgets its place.
func (r *Reader) jumpTo(offset int64) {
	if offset > r.offset {
		r.offset, r.batch = offset, batch{}
	}
}

// fault deals with a block that could not be read. If that shows damage, the
// reader goes on with an index that leaves it out.
func (r *Reader) fault(cause error) error {
	r.left = 0
	r.Release()
	r.batch = batch{}
	var err error
	r.index, err = r.log.handleReadError(r.segment, r.index, r.offset, cause)
	return err
}

// Release gives back the memory that the last entry points into. The reader
// keeps its place. Call it before any wait.
func (r *Reader) Release() {
	if r.chunk == nil {
		return
	}
	r.log.store.chunks.release(r.chunk, r.isSpent())
	r.chunk, r.head, r.left, r.entry = nil, nil, 0, Entry{}
}

// isSpent reports whether nobody is likely to want the reader's chunk again.
// Several readers usually follow the end of a log; few share an older block.
func (r *Reader) isSpent() bool {
	return !r.tail && r.left == 0 && r.batch.end() >= r.chunk.end
}

// Notify wakes w once, when Next may have something to return. It hurries the
// sync of any records that stand between.
func (r *Reader) Notify(w Waker) {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || r.offset < l.highWaterMark().next {
		w.Wake()
		return
	}
	if r.waker == nil {
		r.waitingAt, l.waiting = len(l.waiting), append(l.waiting, r)
	}
	r.waker = w
	if l.commit != nil && !l.readUnsynced {
		l.store.syncer.hurry(l.commit)
	}
}

// Close releases the reader and ends its wait.
func (r *Reader) Close() {
	r.Release()
	r.index = nil
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.waker != nil {
		last := len(l.waiting) - 1
		moved := l.waiting[last]
		l.waiting[r.waitingAt], moved.waitingAt = moved, r.waitingAt
		r.waker, l.waiting = nil, slices.Delete(l.waiting, last, last+1)
	}
}
