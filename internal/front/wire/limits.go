package wire

import (
	"sync"

	"runnel/internal/config"
	"runnel/internal/units"
)

// maxRefusing bounds the connections past the limit that are being told so.
// Any more are closed without a word.
const maxRefusing = 16

// minSocketBufferBytes holds a whole packet of the loopback device, below which TCP crawls.
const minSocketBufferBytes = 64 << 10

// Limits hold for the clients of all protocols together.
type Limits struct {
	Incoming Incoming
	// Reading and Writing are for buffers beyond the smallest, State for what a client
	// keeps open on its connection, and Unacked for deliveries that it has not acknowledged.
	Reading, Writing, State, Unacked Budget
	Oversized                        Oversized
	memory                           int64
	maxConnections                   int

	mu             sync.Mutex
	open, refusing int
}

// NewLimits returns limits of which nothing is used.
func NewLimits(settings config.Limits) *Limits {
	return &Limits{
		Incoming:  Incoming{Budget: Budget{limit: settings.MaxIncomingBytes}, Turn: make(chan struct{}, 1), Freed: make(chan struct{}, 1)},
		Reading:   Budget{limit: settings.ReadBufferBytes()},
		Writing:   Budget{limit: settings.WriteBufferBytes()},
		Unacked:   Budget{limit: settings.UnackedBytes()},
		State:     Budget{limit: settings.ClientStateBytes()},
		Oversized: Oversized{limit: settings.OversizedWriteBytes()},
		memory:    settings.Memory, maxConnections: settings.MaxConnections,
	}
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

// socketBufferBytes returns the size for a new socket's buffers, or 0 to leave them to the
// kernel. It lets each grow to megabytes, and a control group counts those too.
func (l *Limits) socketBufferBytes() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	share := l.memory / 16 / int64(max(l.open, 1))
	if l.memory >= units.GiB || share >= 2*units.MiB {
		return 0
	}
	return int(max(share, minSocketBufferBytes))
}
