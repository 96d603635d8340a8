package definitions

// Watcher keeps copies of the map elsewhere.
type Watcher interface {
	// Redefined is told of changes that have been made, and of the sequence number
	// after them. It may keep the values, and must not modify them.
	Redefined(changes []Change, sequence uint64)
	// AwaitAll returns once the copies hold every change, or with an error if they never will.
	AwaitAll() error
}

// Watch tells w of the whole map, and then of each change. If AwaitAll fails,
// so does the change, although it has been made here.
func (s *Store) Watch(w Watcher) {
	s.watcher = w
	w.Redefined(s.Snapshot(), s.sequence)
}

// Snapshot returns the whole map. Its values must not be modified.
func (s *Store) Snapshot() []Change {
	all := make([]Change, 0, len(s.values))
	for key, value := range s.All() {
		all = append(all, Change{Key: key, Value: value})
	}
	return all
}

// announce tells the watcher, if there is one, what some keys hold now.
func (s *Store) announce(keys ...string) {
	if s.watcher == nil {
		return
	}
	changes := make([]Change, len(keys))
	for i, key := range keys {
		value, present := s.values[key]
		changes[i] = Change{Key: key, Value: value, Deleted: !present}
	}
	s.watcher.Redefined(changes, s.sequence)
}

func (s *Store) announceAndAwait(keys ...string) error {
	s.announce(keys...)
	if s.watcher == nil {
		return nil
	}
	return s.watcher.AwaitAll()
}
