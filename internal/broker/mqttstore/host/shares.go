package host

import (
	"sync/atomic"

	"runnel/internal/config"
	"runnel/internal/mqtt/packet"
	"runnel/internal/units"
)

// runBytes is what a range of a backlog takes of the memory.
const runBytes, minBacklogRuns, maxBacklogRuns = 32, 8, 4096

// Shares is the memory and the counters that the stores of one broker have in common.
type Shares struct {
	// State is for sessions, subscriptions, wills and packet IDs, and live for QoS 0 that waits for a client.
	State, Live Budget
	Backlogs    atomic.Int64

	Delivered                                  atomic.Int64
	Slow, Expired, TooLarge, Forbidden, NoRoom atomic.Int64
}

// NewShares returns shares of which nothing is used.
func NewShares(limits *config.Limits) *Shares {
	return &Shares{State: Budget{Limit: limits.MQTTStateBytes()}, Live: Budget{Limit: limits.MQTTWaitingBytes()}}
}

// BacklogRuns is how many ranges each backlog may have, so that all take a quarter as much as the state may.
func (s *Shares) BacklogRuns() int {
	return int(min(max(s.State.Limit/4/runBytes/max(s.Backlogs.Load(), 1), minBacklogRuns), maxBacklogRuns))
}

func (s *Shares) TakeState(bytes int64, action string) error {
	if s.State.Take(bytes) {
		return nil
	}
	return packet.QuotaExceeded.Errorf("cannot %s: MQTT sessions, subscriptions and wills have taken their %s of the broker's memory (limits.memory)",
		action, units.FormatBytes(s.State.Limit))
}

// Budget is a share of the memory.
type Budget struct {
	Limit int64
	used  atomic.Int64
}

func (b *Budget) Take(bytes int64) bool {
	if b.used.Add(bytes) > b.Limit && bytes > 0 {
		b.used.Add(-bytes)
		return false
	}
	return true
}

func (b *Budget) Free() int64 { return b.Limit - b.used.Load() }

// Add counts memory whether or not there is room for it, or gives some back.
func (b *Budget) Add(bytes int64) { b.used.Add(bytes) }

func (b *Budget) Used() int64 { return b.used.Load() }
