// Package shovels runs the shovels among a broker's parameters. One with a far end is
// a link like any [[forward]], and one within the broker is a [mover].
package shovels

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/policy"
	"runnel/internal/config"
	"runnel/internal/config/shovel"
	"runnel/internal/link"
)

const (
	// One shovel may run for each shovelBytes of the memory, and maxRunning in all.
	shovelBytes, maxRunning = 2 << 20, 256
	// upkeepInterval is how often queues that shovels need, and lack, are declared.
	upkeepInterval = 2 * time.Second
)

// Set is the shovels of one broker. It is safe for concurrent use.
type Set struct {
	broker *broker.Broker
	links  *link.Set
	logger *slog.Logger
	// movers counts their goroutines, which may outlast their entries to delete a parameter.
	movers sync.WaitGroup

	// mu is held through each change, which a reader of entries does not wait for. It comes before all the broker's locks.
	mu      sync.Mutex
	closed  bool
	entries atomic.Pointer[[]*entry]
	// swept says that no queue is left from a shovel that has gone.
	swept  bool
	upkeep *time.Timer
}

// entry is a stored shovel. A change of its parameter makes a new one.
type entry struct {
	shovel.Shovel
	parameter policy.Parameter
	since     time.Time
	// crowdedOut says that it does not run for want of memory.
	crowdedOut bool
	// mover is nil unless it runs within the broker.
	mover *mover
	// problem is why its queues could not be declared or bound, or nil.
	problem atomic.Pointer[string]
	// bound says that its collecting queue has no binding of an earlier version. It needs the set's mu.
	bound bool
}

func (e *entry) runs() bool { return e.Unsupported == "" }

// Start runs the broker's shovels, and follows changes to them. The set must be closed before links is.
func Start(b *broker.Broker, links *link.Set, logger *slog.Logger) *Set {
	s := &Set{broker: b, links: links, logger: logger}
	s.entries.Store(new([]*entry))
	b.WatchParameters(s.refresh)
	s.refresh()
	return s
}

// Close stops the movers. The links end with their own set.
func (s *Set) Close() {
	s.mu.Lock()
	s.closed = true
	if s.upkeep != nil {
		s.upkeep.Stop()
	}
	stopMovers(*s.entries.Load())
	s.mu.Unlock()
	s.movers.Wait()
}

// Restart stops a shovel, and starts it again at once.
func (s *Set) Restart(vhost, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.replace(func(p policy.Parameter) bool { return p.VHost != vhost || p.Name != name })
		s.replace(nil)
	}
}

func (s *Set) refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.replace(nil)
	if !s.swept {
		s.swept = s.sweep()
	}
	if s.upkeep != nil {
		s.upkeep.Stop()
	}
	if len(*s.entries.Load()) > 0 || !s.swept {
		s.upkeep = time.AfterFunc(upkeepInterval, s.refresh)
	}
}

// replace makes the stored shovels run, or those of them that only accepts. It needs mu.
func (s *Set) replace(only func(policy.Parameter) bool) {
	var wanted []policy.Parameter
	for _, p := range s.broker.Policies().Parameters() {
		if p.Component == shovel.Component && (only == nil || only(p)) {
			wanted = append(wanted, p)
		}
	}
	next, added, leaving := s.plan(wanted)
	// A successor must not share its bookmark with the shovel that it replaces, be that a link or a mover.
	stopMovers(leaving)
	for _, e := range leaving {
		if e.mover != nil && e.mover.left == 0 {
			s.dropBookmark(e)
		}
	}
	for _, e := range next {
		s.prepare(e)
	}
	if len(added)+len(leaving) == 0 {
		return // applying would cut the links' back-off short
	}
	var links []config.Forward
	for _, e := range next {
		if e.runs() && !e.IsLocal() {
			links = append(links, e.Link)
		}
	}
	s.links.ApplyShovels(links)
	for _, e := range added {
		s.begin(e)
	}
	s.entries.Store(&next)
	s.swept = false
}

// plan keeps the entries that have not changed, so that no new shovel crowds out one that runs.
func (s *Set) plan(wanted []policy.Parameter) (next, added, leaving []*entry) {
	old := make(map[policy.Parameter]*entry)
	for _, e := range *s.entries.Load() {
		old[e.parameter] = e
	}
	limit := s.broker.Config().Limits.AtOnce(shovelBytes, maxRunning)
	room := limit
	for _, p := range wanted {
		if e := old[p]; e != nil && e.runs() {
			room--
		}
	}
	for _, p := range wanted {
		e := old[p]
		if e != nil && (!e.crowdedOut || room == 0) {
			delete(old, p)
			next = append(next, e)
			continue
		}
		e = s.newEntry(p)
		if e.runs() && room == 0 {
			e.crowdedOut, e.Unsupported = true, fmt.Sprintf("%d shovels run already, which is all that the broker's memory allows (limits.memory)", limit)
		} else if e.runs() {
			room--
		}
		next, added = append(next, e), append(added, e)
	}
	for _, e := range old {
		leaving = append(leaving, e)
	}
	return next, added, leaving
}

func (s *Set) newEntry(p policy.Parameter) *entry {
	parsed, err := shovel.Parse(p.VHost, p.Name, p.Value, s.broker.Config())
	if err != nil {
		parsed = &shovel.Shovel{VHost: p.VHost, Name: p.Name, Link: config.Forward{Name: shovel.LinkName(p.VHost, p.Name)}, Unsupported: err.Error()}
	}
	return &entry{Shovel: *parsed, parameter: p, since: time.Now()}
}

func (s *Set) loggerOf(e *entry) *slog.Logger {
	return s.logger.With("shovel", e.Name, "vhost", e.VHost)
}

// begin starts a new entry's mover, if it needs one.
func (s *Set) begin(e *entry) {
	logger := s.loggerOf(e)
	if !e.runs() {
		logger.Warn("a shovel does not run", "reason", e.Unsupported)
		return
	}
	if len(e.Ignored) > 0 {
		logger.Warn("a shovel runs without some of its settings", "settings", strings.Join(e.Ignored, ", "))
	}
	if e.IsLocal() {
		e.mover = newMover(s.broker, &e.Shovel, logger)
		s.movers.Go(func() {
			if e.mover.run() {
				s.retire(e)
			}
		})
	}
}

// retire deletes a shovel that has moved all that it was to, unless another has taken its name.
func (s *Set) retire(e *entry) {
	for ctx := e.mover.ctx; ctx.Err() == nil; pause(ctx, upkeepInterval) {
		if stored, _ := s.broker.Policies().Parameter(e.VHost, shovel.Component, e.Name); stored != e.parameter {
			return
		}
		err := s.broker.DeleteParameter(e.VHost, shovel.Component, e.Name)
		if err == nil {
			s.loggerOf(e).Info("a shovel has finished, and is deleted", "moved", e.mover.status().Forwarded)
			return
		}
		e.mover.stalled(link.Waiting, fmt.Errorf("it has finished, but cannot be deleted: %w", err))
	}
}

func stopMovers(entries []*entry) {
	for _, e := range entries {
		if e.mover != nil {
			e.mover.cancel()
		}
	}
	for _, e := range entries {
		if e.mover != nil {
			<-e.mover.done
		}
	}
}
