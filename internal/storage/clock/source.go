package clock

import (
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Source is the machine's clocks. It is safe for concurrent use.
type Source interface {
	// Wall is the date, which may be wrong and may be stepped.
	Wall() time.Time
	// SinceBoot only rises, and includes time asleep.
	SinceBoot() time.Duration
	// BootID differs from one boot to the next.
	BootID() string
	// Synced reports whether Wall can be trusted.
	Synced() bool
}

// No clock that is right shows a year outside these.
const (
	firstPlausibleYear = 2025
	lastPlausibleYear  = 2200
)

// System returns the real clocks.
func System() Source { return sharedSystem() }

var sharedSystem = sync.OnceValue(func() *system {
	s := &system{origin: time.Now(), bootID: kernelBootID()}
	if s.bootID == "" {
		s.bootID = rand.Text() // every restart then counts as a reboot
	}
	s.calibrate(0)
	return s
})

// system derives the time since boot from Go's monotonic clock, which needs no
// system call. That clock stands still during sleep while the wall clock goes
// on, so the kernel is asked again whenever the two have moved apart.
type system struct {
	origin time.Time
	bootID string

	mu           sync.Mutex   // admits one calibration at a time
	bootToOrigin atomic.Int64 // nanoseconds, time asleep since then included
	wallDrift    atomic.Int64 // of the wall clock from the monotonic, at the last calibration
}

func (s *system) Wall() time.Time { return time.Now() }
func (s *system) BootID() string  { return s.bootID }

func (s *system) Synced() bool {
	year := time.Now().Year()
	return year >= firstPlausibleYear && year <= lastPlausibleYear && kernelSynced()
}

func (s *system) SinceBoot() time.Duration {
	now := time.Now()
	elapsed := now.Sub(s.origin)
	drift := time.Duration(now.UnixNano()-s.origin.UnixNano()) - elapsed
	if (drift - time.Duration(s.wallDrift.Load())).Abs() > time.Millisecond {
		s.calibrate(drift)
	}
	return time.Duration(s.bootToOrigin.Load()) + elapsed
}

func (s *system) calibrate(drift time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var sinceBoot unix.Timespec
	if unix.ClockGettime(bootClock, &sinceBoot) == nil {
		// A delay between the two readings makes this too low, never too high.
		measured := sinceBoot.Nano() - int64(time.Since(s.origin))
		s.bootToOrigin.Store(max(measured, s.bootToOrigin.Load()))
	}
	s.wallDrift.Store(int64(drift))
}
