package link

import (
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/broker"
	"runnel/internal/config"
)

// entry is a link's settings, and where they came from.
type entry struct {
	config.Forward
	origin origin
}

type origin int

const (
	fromConfig origin = iota
	fromShovel
	fromShovelWithTakenName
)

// Set is the uplinks of one broker. It is safe for concurrent use.
type Set struct {
	broker *broker.Broker
	logger *slog.Logger
	timing timing

	// mu is held through Apply and Close, which Statuses does not wait for.
	mu                  sync.Mutex
	closed              bool
	configured, shovels []config.Forward
	uplinks             atomic.Pointer[[]*runner]
	// entries is set before their runners start.
	entries atomic.Pointer[[]entry]
}

// NewSet returns an empty set, which must be closed before the broker is.
func NewSet(b *broker.Broker, logger *slog.Logger) *Set {
	return &Set{broker: b, logger: logger, timing: defaultTiming}
}

// Apply makes the set run these entries of the config. One that has not changed keeps
// its connection, and if it is waiting to retry it does so now.
func (s *Set) Apply(entries []config.Forward) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.configured = entries
	s.update(fromConfig)
}

// ApplyShovels is Apply for the entries that are made at run time, which must pass
// [config.Forward.Check]. One whose name is taken does not run, and its status says so.
func (s *Set) ApplyShovels(entries []config.Forward) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shovels = entries
	s.update(fromShovel)
}

// Close stops every uplink, after a short wait for the confirms that are due.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.replace(nil)
}

func (s *Set) update(changed origin) {
	if s.closed {
		return
	}
	var entries []entry
	var running []config.Forward
	taken := make(map[string]bool)
	for i, f := range slices.Concat(s.configured, s.shovels) {
		e := entry{f, fromConfig}
		if i >= len(s.configured) {
			e.origin = fromShovel
		}
		if taken[f.Name] {
			e.origin = fromShovelWithTakenName
		} else {
			running = append(running, f)
		}
		entries, taken[f.Name] = append(entries, e), true
	}
	s.broker.SetUplinks(config.Pushes(running))
	for _, r := range s.replace(entries) {
		if r.origin == changed {
			r.retryNow.Wake()
		}
	}
}

// replace returns the runners that it has left alone.
func (s *Set) replace(entries []entry) (kept []*runner) {
	next := make([]*runner, len(entries))
	var leaving []*runner
	for _, r := range s.current() {
		i := slices.IndexFunc(entries, func(e entry) bool { return e.origin == r.origin && reflect.DeepEqual(e.Forward, r.config) })
		if i >= 0 && next[i] == nil {
			next[i], kept = r, append(kept, r)
		} else {
			r.cancel()
			leaving = append(leaving, r)
		}
	}
	// A successor must not share its bookmark with the uplink that it replaces.
	for _, r := range leaving {
		<-r.done
	}
	s.entries.Store(&entries)
	for i, e := range entries {
		if next[i] == nil {
			next[i] = startRunner(s.broker, e, &s.entries, s.logger, s.timing)
		}
	}
	s.uplinks.Store(&next)
	return kept
}

func (s *Set) current() []*runner {
	if uplinks := s.uplinks.Load(); uplinks != nil {
		return *uplinks
	}
	return nil
}

// Statuses describes the uplinks in the order of the config, and then the shovels. A nil Set has none.
func (s *Set) Statuses() []Status {
	if s == nil {
		return nil
	}
	var statuses []Status
	for _, u := range s.current() {
		statuses = append(statuses, u.report.snapshot())
	}
	return statuses
}
