package definitions

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"runnel/internal/storage/journal"
	"runnel/internal/storage/vfs"
)

// Store is the map. It holds no descriptor between calls, and is not safe for
// concurrent use, although it writes its two files concurrently.
type Store struct {
	fsys     vfs.FS
	dir      string
	copies   [2]fileCopy
	values   map[string][]byte
	sequence uint64
	// dirDurable is false until we have synced the folder's parent ourselves.
	dirDurable bool
	watcher    Watcher
}

// fileCopy is one of the two copies.
type fileCopy struct {
	path     string
	journal  *journal.Journal
	sequence uint64
	// behind means that the file does not hold the map, and must be rewritten
	// before anything is appended to it.
	behind    bool
	torn      bool
	keepAside bool
}

// All yields every definition in the order of the keys. Values must not be
// modified. The loop may call Put and Delete.
func (s *Store) All() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, key := range slices.Sorted(maps.Keys(s.values)) {
			if value, present := s.values[key]; present && !yield(key, value) {
				return
			}
		}
	}
}

// Get returns nil for a key that is not there. The value must not be modified.
func (s *Store) Get(key string) []byte { return s.values[key] }

// Sequence returns the last number used. The next change takes the one after it.
// Failed changes use up numbers too.
func (s *Store) Sequence() uint64 { return s.sequence }

// SkipTo raises Sequence, if it is lower. The next change or Repair records that.
func (s *Store) SkipTo(sequence uint64) { s.sequence = max(s.sequence, sequence) }

// Put durably sets a key to a copy of value. After an error the map is unchanged.
func (s *Store) Put(key string, value []byte) error {
	if err := s.catchUp(); err != nil {
		return wrap(err)
	}
	undo := s.current(key)
	errs := s.change(entry{kind: kindPut, key: key, value: bytes.Clone(value)}, [2]bool{true, true})
	err := cmp.Or(errs[0], errs[1])
	if err == nil {
		return s.announceAndAwait(key)
	}
	// A copy that took the change has to take it back, or a restart would find it.
	took := [2]bool{errs[0] == nil, errs[1] == nil}
	for i, undoErr := range s.change(undo, took) {
		s.copies[i].behind = undoErr != nil
	}
	return wrap(err)
}

// Delete durably removes a key, if it is present. It succeeds if either copy can
// be written, which normally needs no free space. After an error the map is
// unchanged.
func (s *Store) Delete(key string) error {
	if _, present := s.values[key]; !present {
		return nil
	}
	catchUpErr := s.catchUp()
	undo := s.current(key)
	usable := [2]bool{!s.copies[0].behind, !s.copies[1].behind}
	errs := s.change(entry{kind: kindDelete, key: key}, usable)
	took := [2]bool{usable[0] && errs[0] == nil, usable[1] && errs[1] == nil}
	if !took[0] && !took[1] {
		s.apply(undo)
		return wrap(cmp.Or(errs[0], errs[1], catchUpErr))
	}
	s.copies[0].behind, s.copies[1].behind = !took[0], !took[1]
	return s.announceAndAwait(key)
}

// Forget removes a key from memory only, and so from the files at their next
// snapshot. It is for a definition that the caller can tell is dead if it comes back.
func (s *Store) Forget(key string) {
	delete(s.values, key)
	s.announce(key)
}

// current returns the change that would restore a key to its present state.
func (s *Store) current(key string) entry {
	if value, present := s.values[key]; present {
		return entry{kind: kindPut, key: key, value: value}
	}
	return entry{kind: kindDelete, key: key}
}

func (s *Store) apply(e entry) {
	if e.kind == kindDelete {
		delete(s.values, e.key)
	} else {
		s.values[e.key] = e.value
	}
}

// change numbers an entry, applies it, and appends it to the chosen copies.
func (s *Store) change(e entry, chosen [2]bool) [2]error {
	s.sequence++
	e.sequence = s.sequence
	s.apply(e)
	encoded, snapshot := e.encode(), sync.OnceValue(s.snapshot)

	var errs [2]error
	var appends sync.WaitGroup
	for i := range s.copies {
		m := &s.copies[i]
		if chosen[i] {
			appends.Go(func() {
				errs[i] = m.journal.Append(encoded, snapshot)
				if errs[i] == nil {
					m.sequence, m.torn = e.sequence, false
				}
			})
		}
	}
	appends.Wait()
	return errs
}

func (s *Store) snapshot() [][]byte {
	entries := make([][]byte, 0, 1+len(s.values))
	entries = append(entries, entry{kind: kindSnapshot, sequence: s.sequence, count: uint64(len(s.values))}.encode())
	for key, value := range s.All() {
		entries = append(entries, entry{kind: kindItem, sequence: s.sequence, key: key, value: value}.encode())
	}
	return entries
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("definitions: %w", err)
}
