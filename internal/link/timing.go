package link

import (
	"math/rand/v2"
	"time"
)

// timing is how long an uplink waits for things. Tests shorten it.
type timing struct {
	// heartbeat is asked of the far side, and silence is how long it may say nothing.
	heartbeat, silence time.Duration
	// connect covers TCP, TLS and the login: about nine round trips.
	connect time.Duration
	// answer is the wait for a reply, or for the confirm of a small message.
	answer time.Duration
	// firstRetry doubles with each failure, up to lastRetry.
	firstRetry, lastRetry time.Duration
	// lastLoginRetry takes the place of lastRetry while logins are refused.
	lastLoginRetry time.Duration
	// stopGrace is what a stop allows the last confirms, and then the goodbye.
	stopGrace time.Duration
	// poll is how often an uplink looks for its queue, and checks its progress.
	poll time.Duration
}

var defaultTiming = timing{
	heartbeat: 15 * time.Second, silence: 30 * time.Second,
	connect: 20 * time.Second, answer: 30 * time.Second,
	firstRetry: 250 * time.Millisecond, lastRetry: 10 * time.Second, lastLoginRetry: 20 * time.Minute,
	stopGrace: 2 * time.Second, poll: 500 * time.Millisecond,
}

const (
	// A written message may still lie in buffers along the way. They are taken to
	// hold up to bufferedBytes, and to drain at slowBytesPerSecond or faster.
	bufferedBytes      = 4 << 20
	slowBytesPerSecond = 1000
	maxDoublings       = 6

	// Retries of a refused message average about retryBytesPerSecond, so that a
	// large one does not use up a metered link.
	retryBytesPerSecond = 10_000
	longestRetry        = 10 * time.Minute
)

// confirmTimeout is how long a message of this size may go unconfirmed once no
// more of it can be written. Each timeout in a row doubles it, so even a slower
// link gets through in the end.
func (t timing) confirmTimeout(bytes int64, timeouts int) time.Duration {
	draining := time.Duration(min(bytes, bufferedBytes)) * time.Second / slowBytesPerSecond
	return (t.answer + draining) << min(timeouts, maxDoublings)
}

// retryDelay is the wait after so many failures in a row, the last of which
// wasted so many bytes. Its jitter spreads out the sites that lost one centre.
func (t timing) retryDelay(failures int, wastedBytes int64) time.Duration {
	longest := max(t.lastRetry, min(time.Duration(wastedBytes/retryBytesPerSecond)*time.Second, longestRetry))
	return t.doubled(failures, longest)
}

// loginDelay is the wait after so many refused logins in a row, each of which costs some kB over TLS.
func (t timing) loginDelay(refusals int) time.Duration {
	return t.doubled(refusals, max(t.lastRetry, t.lastLoginRetry))
}

func (t timing) doubled(times int, longest time.Duration) time.Duration {
	delay := min(t.firstRetry<<min(times, 20), longest)
	return delay - rand.N(delay/4)
}
