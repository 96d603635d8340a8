package keylog

import (
	"errors"
	"io"
	"time"

	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

const (
	// stepBytes bounds what one carry or one step of a compaction reads.
	stepBytes = 8 << 20
	// The main log past the watermark may be tailFactor times the size of the newest records
	// before they are carried early, and the copies copiesFactor times before they are compacted.
	tailFactor, copiesFactor = 4, 2
	// maxCopyWait is longer than a leader waits for a follower.
	maxCopyWait = 5 * time.Second
)

// upkeep belongs to whoever may call Maintain.
type upkeep struct {
	// earlyTo is where an early carry ends.
	earlyTo int64
	// compactFrom is the offset at which a compaction goes on, or 0.
	compactFrom int64
	// awaited are on this disk, and not yet on the followers'. released is the latest that is on all.
	awaited  []release
	released release
}

// release is what may be dropped once a commit is done: the main log below the
// watermark, and the copies below copiesFrom.
type release struct {
	commit                *seglog.Commit
	watermark, copiesFrom int64
}

// Released returns the offset below which the main log may drop records. It is for whoever may call Maintain.
func (s *Store) Released() int64 {
	u := &s.upkeep
	for len(u.awaited) > 0 {
		done, err := u.awaited[0].commit.Result()
		if !done {
			break
		}
		if err == nil {
			u.released = u.awaited[0]
		}
		u.awaited = u.awaited[1:]
	}
	return u.released.watermark
}

// Work says what Maintain is to do.
type Work struct {
	// DropTo is the offset below which the main log would like to drop all.
	DropTo int64
	// NoEarlyCarry is for a disk that has no room for the same records twice.
	NoEarlyCarry bool
	// NoWrites leaves both logs as they are, for somebody who is copying or mending them.
	NoWrites bool
}

// Maintain brings the index up to date, and does one step of carrying and one of compacting,
// if they are due. It reports whether there is more to do at once.
func (s *Store) Maintain(work Work) (more bool, err error) {
	if err := s.catchUp(false); err != nil || work.NoWrites {
		return false, err
	}
	u := &s.upkeep
	s.mu.Lock()
	if s.tailBytes > tailFactor*s.index.bytes+s.options.SlackBytes {
		u.earlyTo = s.indexed
	}
	if work.NoEarlyCarry {
		u.earlyTo = 0
	}
	to, liveBytes := min(max(work.DropTo, u.earlyTo), s.indexed), s.index.bytes
	s.mu.Unlock()
	err = s.dropCopies()
	if u.compactFrom == 0 && len(u.awaited) == 0 && s.copies.Stats().Bytes > copiesFactor*liveBytes+s.options.SlackBytes/4 {
		s.copies.Roll()
		s.mu.Lock()
		u.compactFrom = s.spans.oldest().from
		s.mu.Unlock()
	}
	more, carryErr := s.carry(to)
	err = errors.Join(err, carryErr)
	// A compaction may make the room that the carry lacked.
	if u.compactFrom > 0 {
		err = errors.Join(err, s.compact(), s.dropCopies())
	}
	return err == nil && (more || u.compactFrom > 0), err
}

// CarryNow releases the main log up to an offset, unless that fails or followers take too long.
func (s *Store) CarryNow(to int64) error {
	err := s.refresh()
	s.mu.Lock()
	to = min(to, s.indexed)
	s.mu.Unlock()
	for more := true; more && err == nil; {
		more, err = s.carry(to)
	}
	if awaited := s.upkeep.awaited; len(awaited) > 0 {
		await(awaited[len(awaited)-1].commit, maxCopyWait)
	}
	return err
}

// carry moves the watermark one step towards an offset that is indexed.
func (s *Store) carry(to int64) (more bool, err error) {
	from := s.watermark // only this goroutine changes it
	if to <= from {
		return false, nil
	}
	reader, w := s.main.NewReader(from, nil), s.newWriter(from)
	defer reader.Close()
	defer w.buffer.Release()
	var read int64
	for err == nil && reader.Offset() < to && read < stepBytes {
		var e *seglog.Entry
		e, err = reader.Next()
		if e == nil || e.Offset >= to {
			continue
		}
		read += sizeOf(&e.Record, e.BodyBytes)
		// The end of a key is kept too, as older copies may have values for it.
		if newest := s.OffsetOf(e.Key); newest == e.Offset || newest == 0 && e.BodyBytes == 0 {
			if err := w.copy(reader, e); err != nil {
				return false, err
			}
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	reached := min(reader.Offset(), to)
	nothingKept := w.covered == from
	err = w.coverTo(reached)
	if err == nil {
		err = s.finish(w, reached)
	}
	// Saying so only spares a start some reading, and must not keep a full disk from being freed.
	unsaid := vfs.IsFull(err) && nothingKept && !s.options.ReadUnsynced && len(s.upkeep.awaited) == 0
	if err != nil && !unsaid {
		return false, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if unsaid {
		s.watermark, s.upkeep.released.watermark = reached, reached
	}
	s.tailBytes -= read
	if reached == s.indexed {
		s.tailBytes = 0 // damage may have taken some of it
	}
	return reached < to && reached > from, nil
}

// OffsetOf returns that of a key's newest record, or 0.
func (s *Store) OffsetOf(key []byte) int64 {
	h := hashOf(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.index.get(h).offset()
}

// finish syncs what a writer has, and then makes it count.
func (s *Store) finish(w *writer, watermark int64) error {
	if err := w.sync(); err != nil || len(w.commits) == 0 {
		return err
	}
	s.mu.Lock()
	for _, written := range w.written {
		s.spans.cover(written)
	}
	s.watermark = watermark
	done := release{commit: w.commits[len(w.commits)-1], watermark: watermark, copiesFrom: s.spans.oldest().first}
	s.mu.Unlock()
	s.upkeep.awaited = append(s.upkeep.awaited, done)
	if copied, _ := done.commit.Result(); !copied {
		done.commit.Notify(s.options.Waker)
	}
	return nil
}

// compact writes the next of the copies that are still the newest again. It goes in the
// order of their offsets, which leaves the log in that order, so that the next compaction
// frees its segments one by one.
func (s *Store) compact() error {
	u := &s.upkeep
	cursor, w := copyCursor{store: s}, s.newWriter(u.compactFrom)
	defer cursor.close()
	defer w.buffer.Release()
	offset := u.compactFrom
	for read := int64(0); read < stepBytes; {
		next, found := s.spanAfter(offset)
		if !found {
			break
		}
		// What no copy covers stays so, since a start then looks for it in the main log.
		if next.from > offset {
			if err := w.coverTo(offset); err != nil {
				return err
			}
			offset, w.covered = next.from, next.from
		}
		for offset < next.to {
			e, err := cursor.next(&offset, next.to)
			if e != nil && s.OffsetOf(e.Key) == e.Offset {
				err = w.copy(cursor.reader, e)
			}
			if err != nil {
				return err
			}
		}
		read += next.bytes
	}
	if err := w.coverTo(offset); err != nil {
		return err
	}
	s.mu.Lock()
	s.replaced.noteCompaction()
	s.mu.Unlock()
	if err := s.finish(w, s.watermark); err != nil {
		return err
	}
	u.compactFrom = offset
	if _, found := s.spanAfter(offset); !found {
		u.compactFrom = 0
	}
	return nil
}

// dropCopies drops the segments that no span needs.
func (s *Store) dropCopies() error {
	s.Released()
	from := s.upkeep.released.copiesFrom
	// What is awaited lies at the end, and is needed whatever was released.
	s.mu.Lock()
	from = min(from, s.spans.oldest().first)
	s.mu.Unlock()
	if end := s.copies.OldestSegmentEnd(); end == 0 || end > from {
		return nil
	}
	return s.copies.DropIf(func(_, next int64) bool { return next <= from })
}
