// Package throttle lets a repeating event be logged once in a while.
package throttle

import (
	"sync/atomic"
	"time"
)

const interval = 10 * time.Second

// Throttle is ready to use, and safe for concurrent use.
type Throttle struct {
	quietUntil atomic.Pointer[time.Time]
}

// Allow reports true at most once in ten seconds.
func (t *Throttle) Allow() bool {
	now, until := time.Now(), t.quietUntil.Load()
	return (until == nil || !now.Before(*until)) && t.quietUntil.CompareAndSwap(until, new(now.Add(interval)))
}
