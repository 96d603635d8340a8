package keylog

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"

	"runnel/internal/storage/seglog"
)

// ErrTooManyKeys is from an [Open] that was told to keep within the limit.
var ErrTooManyKeys = errors.New("keylog: too many keys")

// Options configure a [Store].
type Options struct {
	// MaxKeys bounds the keys of all the stores that share the Budget.
	Budget  *Budget
	MaxKeys int64
	// Strict applies MaxKeys also to the keys that are stored already.
	Strict bool
	// MaxBodyBytes is the largest body that may be in memory to be copied.
	MaxBodyBytes int64
	// SlackBytes of stale records are not worth any writing.
	SlackBytes int64
	// ReadUnsynced is as in the options of the main log.
	ReadUnsynced bool
	// Waker is told when followers have what [Store.Maintain] wrote, so that it can go on.
	Waker seglog.Waker
}

// Store is the keys of one log. It is safe for concurrent use.
type Store struct {
	main, copies *seglog.Log
	options      Options
	upkeep       upkeep
	summaries    summaries

	// followMu is held while follower brings the index up to date. It is nil once the store is closed.
	followMu sync.Mutex
	follower *seglog.Reader

	mu    sync.Mutex
	index index
	spans spans
	// indexed is the offset up to which the index knows the main log, and tailBytes the
	// size of the records from the watermark to there.
	watermark, indexed, tailBytes int64
	kept                          Kept
	replaced                      replacements
}

// Open reads the copies, and the main log from the watermark on. It writes nothing. The log of
// copies must show its readers what is not synced, since it would otherwise hide what followers lack.
// From then on the main log may drop only what lies below [Store.Released].
func Open(main, copies *seglog.Log, options Options) (*Store, error) {
	s := &Store{main: main, copies: copies, options: options, index: index{budget: options.Budget}}
	err := s.load()
	if err == nil {
		err = s.catchUp(options.Strict)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// load reads the copies into an empty store. The caller holds both locks, or is alone.
func (s *Store) load() (err error) {
	reader := s.copies.NewReader(1, nil)
	defer reader.Close()
	var original seglog.Entry
	for err == nil {
		var copied *seglog.Entry
		copied, err = reader.Next()
		if copied == nil {
			continue
		}
		var p prefix
		p, err = restore(copied, &original)
		switch {
		case err != nil:
			continue
		case p.kind == kindUncover:
			s.spans.uncover(p.from, p.to)
			continue
		case p.kind == kindCopy:
			s.apply(updateFor(&original))
		}
		size := sizeOf(&original.Record, original.BodyBytes)
		s.spans.cover(span{from: p.from, to: p.to, first: copied.Offset, next: copied.Offset + 1, bytes: size, times: p.times()})
	}
	s.watermark = s.spans.firstUncovered(s.main.Stats().Start)
	s.indexed, s.follower = s.watermark, s.main.NewReader(s.watermark, nil)
	s.upkeep = upkeep{released: release{watermark: s.watermark, copiesFrom: s.spans.oldest().first}}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// End returns the offset after all that the copies cover. The main log must not use a lower one again.
func (s *Store) End() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.spans) == 0 {
		return 0
	}
	return s.spans[len(s.spans)-1].to
}

// update is what one record does to the index.
type update struct {
	hash  hash
	place place
	ends  bool
}

func updateFor(e *seglog.Entry) update {
	return update{hashOf(e.Key), placeOf(e.Offset, sizeOf(&e.Record, e.BodyBytes)), e.BodyBytes == 0}
}

// apply needs mu.
func (s *Store) apply(u update) {
	old := s.index.get(u.hash)
	if old.offset() >= u.place.offset() || u.ends && old == 0 {
		return
	}
	if old.offset() > 0 {
		s.replaced.note(old.offset(), u.place.offset())
		if old.offset() < s.kept.below {
			s.kept.Count--
		}
	}
	if u.ends {
		u.place = 0
	}
	s.index.set(u.hash, old, u.place)
}

// catchUp indexes what readers of the main log can see by now.
func (s *Store) catchUp(strict bool) (err error) {
	s.followMu.Lock()
	defer s.followMu.Unlock()
	reader := s.follower
	if reader == nil {
		return seglog.ErrClosed
	}
	defer reader.Release()
	// They are gathered so that no read happens under mu, which appends wait for.
	var gathered [256]update
	for end := s.main.Stats().Next; err == nil && reader.Offset() < end; {
		updates := gathered[:0]
		var size int64
		for err == nil && len(updates) < len(gathered) {
			var e *seglog.Entry
			e, err = reader.Next()
			if e != nil {
				updates, size = append(updates, updateFor(e)), size+sizeOf(&e.Record, e.BodyBytes)
			}
		}
		s.mu.Lock()
		for _, u := range updates {
			s.apply(u)
		}
		s.indexed, s.tailBytes = reader.Offset(), s.tailBytes+size
		s.mu.Unlock()
		if strict && s.options.Budget.Keys() > s.options.MaxKeys {
			return ErrTooManyKeys
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// maxSyncWait bounds how long a look at the keys waits for records that are not yet visible.
const maxSyncWait = time.Second

// refresh is catchUp for a reader, who expects to find what was appended just before.
func (s *Store) refresh() error {
	await(s.main.LastCommit(), maxSyncWait)
	return s.catchUp(false)
}

// Settle is refresh, and reports whether [Store.OffsetOf] knows every record now. No append may be under way.
func (s *Store) Settle() bool {
	err := s.refresh()
	next := s.main.Stats().Next
	s.mu.Lock()
	defer s.mu.Unlock()
	return err == nil && s.indexed >= next
}

type signal chan struct{}

func (s signal) Wake() { close(s) }

// await takes a commit that may be nil.
func await(commit *seglog.Commit, patience time.Duration) {
	if commit == nil {
		return
	}
	done := make(signal)
	commit.Notify(done)
	select {
	case <-done:
	case <-time.After(patience):
	}
}

// Admit makes room for the keys of records that are about to be appended. It returns how
// many from the front have room, and their size.
func (s *Store) Admit(records []seglog.Record) (count int, size int64) {
	count, size = s.admit(records)
	// The index may not know yet that keys have ended.
	if count == 0 && s.catchUp(false) == nil {
		return s.admit(records)
	}
	return count, size
}

func (s *Store) admit(records []seglog.Record) (count int, size int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range records {
		r := &records[i]
		known := i > 0 && len(records[i-1].Body) > 0 && bytes.Equal(r.Key, records[i-1].Key)
		if len(r.Body) > 0 && !known {
			if h := hashOf(r.Key); s.index.get(h) == 0 {
				if s.options.Budget.Keys() >= s.options.MaxKeys {
					return i, size
				}
				s.index.set(h, 0, admitted)
			}
		}
		size += sizeOf(r, len(r.Body))
	}
	return len(records), size
}

// ForgetUnwritten gives back the room of keys that were admitted and then not stored. No
// append may be under way. It reports false if it must be called again once more is visible.
func (s *Store) ForgetUnwritten() (done bool) {
	next := s.main.Stats().Next
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.indexed < next || s.index.admitted == 0 {
		return s.indexed >= next
	}
	var unwritten []hash
	for h, p := range s.index.all() {
		if p == admitted {
			unwritten = append(unwritten, h)
		}
	}
	for _, h := range unwritten {
		s.index.set(h, admitted, 0)
	}
	return true
}

// Stats are as of the last look at the main log, but for new keys, which count at once.
type Stats struct {
	// Bytes is no less than what copies of all the keys' records would take.
	Keys, Bytes int64
}

// Stats reads nothing.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{Keys: s.index.keys, Bytes: s.index.bytes}
}

// Kept describes the newest records that the main log has dropped.
type Kept struct {
	Count int64
	// First is no higher than their offsets, or the main log's start if there are none.
	First int64
	// OldestTime and NewestTime enclose theirs, in Unix milliseconds.
	OldestTime, NewestTime int64
	// below is that start.
	below int64
}

// Kept reads nothing, and goes through the index only if the main log has dropped more.
func (s *Store) Kept() Kept {
	start := s.main.Stats().Start
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept.below != start {
		s.kept.below = start
		s.kept.Count, s.kept.First = s.countBetween(1, start)
		s.kept.OldestTime, s.kept.NewestTime = s.spans.times(s.kept.First, start)
	}
	if s.kept.Count == 0 {
		s.kept.First = start
	}
	return s.kept
}

// countBetween returns how many keys' records lie in a range, and the lowest of their offsets. It needs mu.
func (s *Store) countBetween(from, to int64) (count, lowest int64) {
	lowest = to
	for _, p := range s.index.all() {
		if offset := p.offset(); offset >= from && offset < to {
			count, lowest = count+1, min(lowest, offset)
		}
	}
	return count, lowest
}

// Purge calls drop, which is to empty the copies and then the main log, and goes on
// from whatever that leaves. No append may be under way.
func (s *Store) Purge(drop func() error) error {
	s.followMu.Lock()
	defer s.followMu.Unlock()
	if s.follower == nil {
		return seglog.ErrClosed
	}
	err := drop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reset()
	return errors.Join(err, s.load())
}

// reset needs both locks.
func (s *Store) reset() {
	if s.follower != nil {
		s.follower.Close()
	}
	s.index.clear()
	s.replaced.forget()
	s.follower, s.spans, s.tailBytes, s.kept = nil, nil, 0, Kept{}
}

// Close gives back the memory, and leaves both logs open. Readers go on with what the main log has.
func (s *Store) Close() {
	s.followMu.Lock()
	defer s.followMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reset()
}
