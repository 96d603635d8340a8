package wire

import (
	"sync"
	"sync/atomic"

	"runnel/internal/broker/errs"
	"runnel/internal/config"
	"runnel/internal/units"
)

// maxRefusing bounds the connections past the limit that are being told so.
// Any more are closed without a word.
const maxRefusing = 16

// Limits hold for the clients of all protocols together.
type Limits struct {
	Incoming       Budget
	maxConnections int

	mu             sync.Mutex
	open, refusing int
}

// NewLimits returns limits of which nothing is used.
func NewLimits(settings config.Limits) *Limits {
	return &Limits{Incoming: Budget{limit: settings.MaxIncomingBytes}, maxConnections: settings.MaxConnections}
}

// Admit counts a new connection until Leave, unless ok is false. One that is over
// the limit may stay only to be told so.
func (l *Limits) Admit() (overLimit, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.open < l.maxConnections:
		l.open++
		return false, true
	case l.refusing < min(maxRefusing, l.maxConnections/4+2):
		l.refusing++
		return true, true
	}
	return true, false
}

// Leave takes what Admit returned.
func (l *Limits) Leave(overLimit bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if overLimit {
		l.refusing--
	} else {
		l.open--
	}
}

// Budget bounds the bytes of half-received messages.
type Budget struct {
	limit int64
	used  atomic.Int64
}

// Fit raises the limit to at least that many bytes. Call it before the first client.
func (b *Budget) Fit(bytes int64) { b.limit = max(b.limit, bytes) }

// Take reports whether there was room for the bytes, which must then be released.
func (b *Budget) Take(bytes int64) bool {
	if b.used.Add(bytes) > b.limit {
		b.used.Add(-bytes)
		return false
	}
	return true
}

// Release gives bytes back.
func (b *Budget) Release(bytes int64) { b.used.Add(-bytes) }

// Exhausted is the error for a Take that has failed.
func (b *Budget) Exhausted() *errs.Error {
	return &errs.Error{Kind: errs.Exhausted, Text: "the broker holds " + units.FormatBytes(b.limit) + " of half-received messages (limits.max_incoming_bytes); try again later"}
}
