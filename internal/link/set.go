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

// Set is the uplinks of one broker. It is safe for concurrent use.
type Set struct {
	broker *broker.Broker
	logger *slog.Logger
	timing timing

	// mu is held through Apply and Close, which Statuses does not wait for.
	mu      sync.Mutex
	closed  bool
	uplinks atomic.Pointer[[]*runner]
}

// NewSet returns an empty set, which must be closed before the broker is.
func NewSet(b *broker.Broker, logger *slog.Logger) *Set {
	return &Set{broker: b, logger: logger, timing: defaultTiming}
}

// Apply makes the set run these uplinks. One that has not changed keeps its
// connection, and if it is waiting to retry it does so now.
func (s *Set) Apply(entries []config.Forward) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.replace(entries)
	}
}

// Close stops every uplink, after a short wait for the confirms that are due.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.replace(nil)
}

func (s *Set) replace(entries []config.Forward) {
	next := make([]*runner, len(entries))
	var leaving []*runner
	for _, u := range s.current() {
		if i := slices.IndexFunc(entries, func(entry config.Forward) bool { return reflect.DeepEqual(entry, u.config) }); i >= 0 {
			next[i] = u
			u.retryNow.Wake()
		} else {
			u.cancel()
			leaving = append(leaving, u)
		}
	}
	// A successor must not share its bookmark with the uplink that it replaces.
	for _, u := range leaving {
		<-u.done
	}
	for i, entry := range entries {
		if next[i] == nil {
			next[i] = startUplink(s.broker, entry, s.logger, s.timing)
		}
	}
	s.uplinks.Store(&next)
}

func (s *Set) current() []*runner {
	if uplinks := s.uplinks.Load(); uplinks != nil {
		return *uplinks
	}
	return nil
}

// Statuses describes the uplinks in the order of the config. A nil Set has none.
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
