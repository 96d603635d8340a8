package definitions

import (
	"bytes"
	"maps"
)

// Change is a key and its new value.
type Change struct {
	Key   string
	Value []byte
	// Deleted says that the key has no value any more.
	Deleted bool
}

// PutAll is Put or Delete for many keys at the cost of one snapshot. Each change takes the
// next sequence number. All of them survive a power cut, or none.
func (s *Store) PutAll(changes []Change) error {
	if len(changes) == 0 {
		return nil
	}
	values := maps.Clone(s.values)
	keys := make([]string, len(changes))
	for i, change := range changes {
		keys[i] = change.Key
		if change.Deleted {
			delete(values, change.Key)
		} else {
			values[change.Key] = bytes.Clone(change.Value)
		}
	}
	if err := s.replace(values, s.sequence+uint64(len(changes))); err != nil {
		return err
	}
	return s.announceAndAwait(keys...)
}

// replace durably makes values the whole map, or leaves the map unchanged.
func (s *Store) replace(values map[string][]byte, sequence uint64) error {
	if err := s.ensureDir(); err != nil {
		return wrap(err)
	}
	before := s.values
	s.values, s.sequence = values, sequence
	for i := range s.copies {
		if err := s.rewrite(&s.copies[i]); err != nil {
			// A copy that took the change has to take it back, or a restart would find it.
			s.values, s.sequence = before, s.sequence+1
			if i > 0 {
				s.copies[0].behind = s.rewrite(&s.copies[0]) != nil
			}
			return wrap(err)
		}
	}
	return nil
}
