// Package clocktest has a clock.Source that tests move by hand.
package clocktest

import (
	"strconv"
	"sync"
	"time"
)

// Source is a machine's clocks. It is safe for concurrent use.
type Source struct {
	mu        sync.Mutex
	wall      time.Time
	sinceBoot time.Duration
	boots     int
	synced    bool
}

// New returns a machine that has just booted, with a trusted wall clock at noon
// UTC on 1 January 2026.
func New() *Source {
	return &Source{wall: time.Date(2026, time.January, 1, 12, 0, 0, 0, time.UTC), synced: true}
}

// Advance lets time pass.
func (s *Source) Advance(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wall = s.wall.Add(d)
	s.sinceBoot += d
}

// StepWall moves only the wall clock, either way. It stays as trusted as it was.
func (s *Source) StepWall(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wall = s.wall.Add(d)
}

// SetWall is StepWall to a given date.
func (s *Source) SetWall(wall time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wall = wall
}

// SetSynced says whether the wall clock is trusted.
func (s *Source) SetSynced(synced bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = synced
}

// Reboot switches the machine off for a while. The wall clock keeps time and
// stays as trusted as it was; for a box without a battery, follow with
// SetSynced and SetWall.
func (s *Source) Reboot(off time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wall = s.wall.Add(off)
	s.sinceBoot = 0
	s.boots++
}

// Wall implements clock.Source.
func (s *Source) Wall() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wall
}

// SinceBoot implements clock.Source.
func (s *Source) SinceBoot() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sinceBoot
}

// BootID implements clock.Source.
func (s *Source) BootID() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return "boot-" + strconv.Itoa(s.boots+1)
}

// Synced implements clock.Source.
func (s *Source) Synced() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.synced
}
