// Package host is what the parts of an MQTT store have from the broker: its services, its clock, and
// the memory and the counters that they share.
package host

import (
	"errors"
	"log/slog"
	"time"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/packet"
	"runnel/internal/storage/seglog"
)

// Exchange is where MQTT's messages are published, and what its permissions are about.
const Exchange = "amq.topic"

// MaxTimerWait lets the timers notice what the run clock has learnt of the time that the machine was off.
const MaxTimerWait = time.Second

// Env is all that a store knows of the broker.
type Env struct {
	*queue.Shared
	Shares *Shares
	VHost  string
	Access *access.Directory
	// FindQueue returns one that clients can see, or nil.
	FindQueue func(name string) *queue.Queue
	// Publish writes a will within its client's permissions.
	Publish func(user, clientID string, m *message.Message, confirms *queue.Confirms) error

	// StartedAt is the run clock when the store was loaded.
	StartedAt int64
}

func (e *Env) Logger() *slog.Logger { return e.Log.With("vhost", e.VHost) }

// Now reads the run clock.
func (e *Env) Now() int64 {
	_, stamp := e.Clock.Now()
	return max(stamp, 1)
}

// Left returns the milliseconds that remain of a time that began at a stamp.
func (e *Env) Left(stamp, millis int64) int64 {
	left := millis - max(e.Now()-stamp, 0)
	if stamp < e.StartedAt {
		// The machine may have been off meanwhile.
		left = min(left, stamp-e.Clock.Cutoff(time.Duration(millis)*time.Millisecond))
	}
	return left
}

// Signal is a waker that never blocks.
type Signal chan struct{}

func (s Signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// ErrStopped ends the work in the background.
var ErrStopped = errors.New("the broker is stopping")

// StorageFault describes a failure to a client, without the path. It passes on nil, and what is for a client already.
func StorageFault(action string, err error) error {
	if _, told := errors.AsType[*packet.Error](err); told || err == nil {
		return err
	}
	return packet.ServerUnavailable.Errorf("could not %s: %v", action, errs.Cause(err))
}

// SizeOf is about what a record takes in a log.
func SizeOf(r *seglog.Record) int { return len(r.Key) + len(r.Header) + len(r.Body) }
