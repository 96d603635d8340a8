package mqttstore

import (
	"sync/atomic"

	"runnel/internal/config"
	"runnel/internal/mqtt/packet"
	"runnel/internal/units"
)

// What things take of the memory.
const (
	sessionBytes      = 1 << 10
	subscriptionBytes = 512
	// The levels of a filter are nodes of a tree, where the first few are mostly shared.
	levelBytes, sharedLevels = 320, 3
	willBytes                = 256
	receiptBytes             = 48
	deliveryBytes            = 24
	runBytes                 = 32

	minBacklogRuns, maxBacklogRuns = 8, 4096
)

// Shares is the memory and the counters that the stores of one broker have in common.
type Shares struct {
	// state is for sessions, subscriptions, wills and packet IDs, and live for QoS 0 that waits for a client.
	state, live budget
	backlogs    atomic.Int64

	delivered                                  atomic.Int64
	slow, expired, tooLarge, forbidden, noRoom atomic.Int64
}

// NewShares returns shares of which nothing is used.
func NewShares(limits *config.Limits) *Shares {
	return &Shares{state: budget{limit: limits.MQTTStateBytes()}, live: budget{limit: limits.MQTTWaitingBytes()}}
}

// backlogRuns is how many ranges each backlog may have, so that all take a quarter as much as the state may.
func (s *Shares) backlogRuns() int {
	return int(min(max(s.state.limit/4/runBytes/max(s.backlogs.Load(), 1), minBacklogRuns), maxBacklogRuns))
}

func (s *Shares) takeState(bytes int64, action string) error {
	if s.state.take(bytes) {
		return nil
	}
	return packet.QuotaExceeded.Errorf("cannot %s: MQTT sessions, subscriptions and wills have taken their %s of the broker's memory (limits.memory)",
		action, units.FormatBytes(s.state.limit))
}

type budget struct {
	limit int64
	used  atomic.Int64
}

func (b *budget) take(bytes int64) bool {
	if b.used.Add(bytes) > b.limit && bytes > 0 {
		b.used.Add(-bytes)
		return false
	}
	return true
}

func (b *budget) free() int64 { return b.limit - b.used.Load() }

// add counts memory whether or not there is room for it, or gives some back.
func (b *budget) add(bytes int64) { b.used.Add(bytes) }
