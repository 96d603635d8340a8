package broker

import (
	"sync/atomic"
	"time"
)

// throttle lets a repeating event be logged once in a while.
type throttle struct {
	quietUntil atomic.Int64
}

const throttleInterval = 10 * time.Second

var processStart = time.Now()

func (t *throttle) allow() bool {
	now, until := int64(time.Since(processStart)), t.quietUntil.Load()
	return now >= until && t.quietUntil.CompareAndSwap(until, now+int64(throttleInterval))
}
